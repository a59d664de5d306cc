"""The Barracuda graph under construction."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.barracuda.file import Fields
from nnconv.formats.frames import Frame, fit, framed
from nnconv.ir import FLOAT32, Graph, Op, Origin, Shape, Type, Value
from nnconv.ir.sizes import fixed, is_fixed
from nnconv.tensor import Tensor

_OPS: dict[str, Op] = {}


def layer_op(kind: str) -> Op:
    return _OPS.get(kind) or _OPS.setdefault(kind, Op(kind, "barracuda"))


def frame_of(
    shape: Shape, alone: Collection[int] = (), kinds: Sequence[Hashable] | None = None
) -> Frame:
    """The first axis goes to N and the last ones to H, W and C."""
    frame = (
        [[axis] for axis in range(len(shape))]
        if len(shape) <= 4
        else fit(shape, None, alone, kinds)
    )
    first = frame[:1] if len(frame) > 1 else []
    return [*first, *[[]] * (4 - len(frame)), *frame[len(first) :]]


def dataset_of(value: Value, *shape: int) -> Tensor:
    if value.const is None:
        raise UnsupportedError("Barracuda needs its weights to be constant")
    tensor = value.const if value.dtype == FLOAT32 else value.const.as_float32()
    return tensor.reshape(*shape) if shape else tensor


class Net:
    """Keeps one tensor for each core value, and reshapes it only when a layer asks for that."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.origins: tuple[Origin, ...] = ()
        self._tensors: dict[Value, Value] = {}
        self._reshaped: dict[tuple[Value, Shape], Value] = {}

    def bind(self, value: Value, tensor: Value) -> None:
        self._tensors[value] = tensor
        tensor.label = tensor.label or value.label

    def tensor(self, value: Value, shape: Shape | None = None) -> Value:
        """The tensor that holds a core value, in the given shape or else in any."""
        if value in self._tensors:
            held = self._tensors[value]
            return held if shape is None else self.reshape(held, shape)
        sizes: Any = shape or framed(value.shape, frame_of(value.shape))
        if (value, sizes) not in self._reshaped:
            load = self.layer("Load", [], sizes, [dataset_of(value, *sizes)])
            load.label = value.label
            self._reshaped[value, sizes] = load
        return self._reshaped[value, sizes]

    def reshape(self, tensor: Value, shape: Shape) -> Value:
        if tensor.shape == shape:
            return tensor
        if (tensor, shape) not in self._reshaped:
            sizes = [
                0 if not is_fixed(n) and n == old else n for n, old in zip(shape, tensor.shape)
            ]
            if free := [axis for axis, size in enumerate(sizes) if not is_fixed(size)]:
                sizes[free[0]] = -1
            pool = tuple(
                fixed(size, "all but one of the sizes that it reshapes to") for size in sizes
            )
            self._reshaped[tensor, shape] = self.layer("Reshape", [tensor], shape, pool=pool)
        return self._reshaped[tensor, shape]

    def layer(
        self,
        kind: str,
        inputs: Sequence[Value],
        shape: Shape | None = None,
        datasets: Sequence[Tensor] = (),
        **fields: Any,
    ) -> Value:
        """Add a layer, by default of the shape of its first input. `axis` counts N, H, W, C as
        -4 to -1 wherever it is an axis."""
        shape = shape or inputs[0].shape
        if 0 in shape:
            raise UnsupportedError("Barracuda has no empty tensors")
        attrs = {**Fields(**fields)._asdict(), "datasets": tuple(datasets)}
        return self.graph.add(
            layer_op(kind), inputs, attrs, [Type(FLOAT32, shape)], self.origins
        ).output

    def needs_release(self, release: str, feature: str) -> None:
        self.graph.info.note(f"the model needs Barracuda {release} or later, for {feature}")
