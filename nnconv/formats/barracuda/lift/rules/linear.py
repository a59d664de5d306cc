"""Matrix products."""

from __future__ import annotations

from nnconv.errors import UnsupportedError
from nnconv.formats.barracuda.lift.registry import BarracudaLayer, barracuda_layer
from nnconv.ir import Value
from nnconv.ops import Builder

# Where a tensor that was imported from ONNX keeps its axes, by its rank there.
_AXES_BY_RANK = {2: (0, 3), 3: (0, 3, 2), 4: (0, 3, 1, 2)}


def _rows(build: Builder, x: Value) -> Value:
    return build.reshape(x, (x.shape[0], -1))


@barracuda_layer("Dense")
def dense(layer: BarracudaLayer, build: Builder, x: Value, kernel: Value, bias: Value) -> Value:
    weight = build.transpose(_rows(build, kernel), (1, 0))
    return build.unsqueeze(build.Dense(_rows(build, x), weight, build.reshape(bias, [-1])), [1, 2])


@barracuda_layer("Dense3")
def dense3(layer: BarracudaLayer, build: Builder, x: Value, kernel: Value, bias: Value) -> Value:
    weight = build.transpose(_rows(build, kernel), (1, 0))
    return _stored(build, build.Dense(_matrices(build, x, 3), weight, build.reshape(bias, [-1])))


@barracuda_layer("MatMul")
def matmul(layer: BarracudaLayer, build: Builder, a: Value, b: Value) -> Value:
    ranks = layer.fields.pool
    if not ranks or min(ranks) < 0:
        ranks = _evident_rank(a), _evident_rank(b)
    if max(ranks) <= 2:
        return _stored(build, build.MatMul(_rows(build, a), _rows(build, b)))
    operands = [_matrices(build, x, rank) for x, rank in zip((a, b), ranks, strict=True)]
    return _stored(build, build.MatMul(*operands))


def _evident_rank(x: Value) -> int:
    """Barracuda leaves out the axes of size 1 at the end of (N, C, H, W)."""
    _, height, width, channels = x.shape
    if height == width == 1:
        return 1 if channels == 1 else 2
    return 3 if 1 in (height, width) else 4


def _matrices(build: Builder, x: Value, rank: int) -> Value:
    axes = _AXES_BY_RANK.get(rank, ())
    unused = [axis for axis in range(4) if axis not in axes]
    if not axes or any(x.shape[axis] != 1 for axis in unused):
        raise UnsupportedError(f"it reads a tensor of shape {list(x.shape)} as one of rank {rank}")
    return build.move_axis(build.squeeze(x, unused), -1, 1)


def _stored(build: Builder, y: Value) -> Value:
    return build.unsqueeze(build.move_axis(y, 1, -1), range(1, 5 - y.rank))
