"""Layers that rearrange, pick or make elements."""

from __future__ import annotations

from nnconv.errors import UnsupportedError
from nnconv.formats.barracuda.file.codes import LONG_AXES
from nnconv.formats.barracuda.lift.registry import (
    BarracudaLayer,
    barracuda_layer,
    known_sizes,
    per_axis,
)
from nnconv.ir import FLOAT32, INT64, Shape, Size, Value
from nnconv.ir.types import broadcast
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library import indexing
from nnconv.sizes import at_most, fixed

_RANDOM_NOTE = "its random layers keep their distributions, but not Unity's seeds or numbers"


def _positive(sizes: Shape) -> Shape:
    require(
        not any(at_most(size, 0) for size in sizes), f"its sizes {list(sizes)} are not positive"
    )
    return sizes


def _onnx_shape(tensor: Value) -> Shape:
    """Shapes that a layer reads from a tensor are in ONNX's order, channels second."""
    sizes = known_sizes(tensor)
    if len(sizes) > 4:
        raise UnsupportedError("its shape has more axes than N, H, W and C")
    sizes += [1] * (2 - len(sizes))
    batch, channels, *space = sizes
    return _positive((batch, *[1] * (2 - len(space)), *space, channels))


@barracuda_layer("Concat")
def concat(layer: BarracudaLayer, build: Builder, *parts: Value) -> Value:
    return build.concat(parts, layer.axis)


@barracuda_layer("Flatten")
def flatten(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    return build.reshape(x, (x.shape[0], 1, 1, -1))


@barracuda_layer("Reshape")
def reshape(layer: BarracudaLayer, build: Builder, x: Value, given: Value | None = None) -> Value:
    if layer.fields.pool or given is None:
        sizes = per_axis(layer.fields.pool)
    elif layer.fields.axis == -1:
        sizes = given.shape
    else:
        require(layer.fields.axis == 1, f"its mode {layer.fields.axis} is unknown")
        listed = known_sizes(given)
        sizes = per_axis([*listed, *[1] * (4 - len(listed))])
    kept = [
        old if new == 0 else -1 if at_most(new, -1) else new for new, old in zip(sizes, x.shape)
    ]
    return build.reshape(x, kept)


@barracuda_layer("Transpose")
def transpose(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    perm = layer.fields.pool
    require(sorted(perm) == list(range(len(perm))), f"{list(perm)} is not an order of axes")
    order = per_axis(perm, lambda axis: axis not in LONG_AXES)
    return build.transpose(x, map(LONG_AXES.index, order) if len(perm) == 8 else perm)


@barracuda_layer("StridedSlice")
def strided_slice(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    # Any slice that leaves something of an axis of size 1 leaves all of it.
    fields = layer.fields
    lists = [
        per_axis(numbers, lambda _: True) for numbers in (fields.pad, fields.pool, fields.stride)
    ]
    return indexing.index(build, x, list(map(_slice, x.shape, *lists)))


def _slice(size: Size, start: Size, end: Size, step: Size) -> slice:
    if at_most(start, -size - 1) or (at_most(end, -size - 1) and not at_most(step, -1)):
        raise UnsupportedError("it starts or ends before its axis does, and Barracuda wraps round")
    if step == 0:
        return slice(start, start + 1 or None)
    if at_most(end, -size - 1):  # backwards, it wraps round and includes the cell that it names
        last = end % size
        return slice(start, last - 1 if last else None, step)
    is_whole = end == 0 and start in (0, -size) and not at_most(step, -1)
    return slice(start, None if is_whole else end, step)


@barracuda_layer("Tile")
def tile(layer: BarracudaLayer, build: Builder, x: Value, given: Value | None = None) -> Value:
    pool = layer.fields.pool
    repeats = _positive(per_axis(pool)) if pool or given is None else _onnx_shape(given)
    return build.Tile(x, repeats=tuple(fixed(count, "its number of copies") for count in repeats))


@barracuda_layer("Expand")
def expand(layer: BarracudaLayer, build: Builder, x: Value, given: Value | None = None) -> Value:
    sizes = _onnx_shape(given) if given else per_axis([max(n, 1) for n in layer.fields.pool])
    return build.broadcast_to(x, broadcast([x.shape, sizes]))


@barracuda_layer("Shape")
def shape(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    if layer.fields.axis > 0:
        return build.reshape(build.size(x.shape[layer.axis], FLOAT32), (1, 1, 1, 1))
    long = build.reshape(x, (1, 1, x.shape[0], 1, 1, *x.shape[1:]))
    return build.reshape(build.shape_of(long, FLOAT32), (8, 1, 1, 1))


@barracuda_layer("ConstantOfShape")
def constant_of_shape(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    return build.full(x.shape if layer.fields.axis == 1 else _onnx_shape(x), layer.fields.alpha)


@barracuda_layer("Gather")
def gather(layer: BarracudaLayer, build: Builder, x: Value, indices: Value) -> Value:
    ranks = layer.fields.pool
    if len(ranks) == 2 and ranks[1] > 1:
        raise UnsupportedError("its indices have several axes, whose places are not documented")
    return indexing.take(build, x, build.cast(build.reshape(indices, [-1]), INT64), layer.axis)


@barracuda_layer("OneHot")
def one_hot(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    fields, rank = layer.fields, layer.fields.axis
    if rank < 0 and x.shape[1:] == (1, 1, 1):
        rank = 1
    if rank not in (1, 2, 3):
        raise UnsupportedError("the layout of its result differs between Barracuda's releases")
    (depth,) = _positive(fields.pool[:1])
    batch, _, width, channels = x.shape
    cells = build.reshape(x, (batch, width if rank == 3 else 1, channels if rank > 1 else 1))
    is_hot = indexing.one_hot(build, cells, depth, 3 if rank == 1 else 2)
    return build.Where(is_hot, fields.alpha, fields.beta)


@barracuda_layer("RandomNormal", "RandomUniform")
def noise(layer: BarracudaLayer, build: Builder, *like: Value) -> Value:
    build.graph.info.note(_RANDOM_NOTE)
    fields = layer.fields
    shape = per_axis([max(size, 1) for size in fields.pool]) if fields.pool else like[0].shape
    return build.Add(build.Mul(getattr(build, layer.kind)(shape=shape), fields.alpha), fields.beta)


@barracuda_layer("Multinomial")
def multinomial(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    build.graph.info.note(_RANDOM_NOTE)
    drawn = build.Multinomial(build.reshape(x, (x.shape[0], -1)), count=layer.fields.pool[0])
    return build.unsqueeze(drawn, [1, 2])
