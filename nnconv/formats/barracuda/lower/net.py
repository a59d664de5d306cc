"""The Barracuda graph under construction."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnconv import ops
from nnconv.errors import UnsupportedError, within
from nnconv.formats.backend.frames import Frame, Kinds, fit, framed
from nnconv.formats.backend.lowering import Lowerings
from nnconv.formats.backend.nets import LazyNet
from nnconv.formats.barracuda.file.codes import layer_op
from nnconv.formats.barracuda.file.records import Fields, Ints
from nnconv.ir import FLOAT32, Graph, Port, Shape, Type, Value
from nnconv.sizes import is_fixed, static
from nnconv.tensor import Strided, Tensor

LARGEST = float(np.finfo(np.float32).max)
_INT32 = range(-(2**31), 2**31)

LOWERINGS = Lowerings("Barracuda")
lowers, decomposes, expands_if = LOWERINGS.lowers, LOWERINGS.decomposes, LOWERINGS.expands_if


def frame_of(shape: Shape, alone: Collection[int] = (), kinds: Kinds = None) -> Frame:
    """The first axis goes to N and the last ones to H, W and C."""
    frame = [[axis] for axis in range(len(shape))]
    if len(shape) > 4:
        frame = fit(shape, None, alone, kinds)
    first = frame[:1] if len(frame) > 1 else []
    return [*first, *[[]] * (4 - len(frame)), *frame[len(first) :]]


def _check_fields(fields: Fields) -> None:
    too_large: list[float] = [
        n for n in (*fields.pad, *fields.stride, *fields.pool) if int(n) not in _INT32
    ]
    too_large += [n for n in (fields.alpha, fields.beta) if LARGEST < abs(n) < inf]
    if too_large:
        raise UnsupportedError(f"the number {too_large[0]} does not fit Barracuda's 32 bits")


def dataset_of(value: Value, *shape: int) -> Tensor:
    if value.const is None:
        raise UnsupportedError("Barracuda needs its weights to be constant")
    tensor = value.const if value.dtype == FLOAT32 else value.const.as_float32()
    return tensor.reshape(*shape) if shape else tensor


def _unit_axes_moved(old: Shape, new: Shape) -> Ints | None:
    """The transpose that does a reshape which only moves axes of size 1."""
    sized = [axis for axis, size in enumerate(old) if size != 1]
    if [old[axis] for axis in sized] != [size for size in new if size != 1]:
        return None
    units = [axis for axis, size in enumerate(old) if size == 1]
    return tuple((units if size == 1 else sized).pop(0) for size in new)


class BarracudaNet(LazyNet):
    lowerings = LOWERINGS

    def __init__(self, core: Graph) -> None:
        super().__init__(Graph(core.info, core.target))
        self._memories = {port.feeds for port in core.output_ports}
        self._outputs: set[Value] = set()

    def add_input(self, value: Value, port: Port) -> None:
        with within(f"input {port.source_name!r}"):
            port, shape = self._as_tensor(port, value)
        tensor = self.graph.add_input(port, Type(FLOAT32, shape), self.origins)
        # The planner may not be told a memory's shape. It then assumes that of the layer before,
        # except in a layer that broadcasts, which it leaves unplanned.
        is_memory = port.source_name in self._memories
        self.bind(value, self.layer("Max", [tensor, tensor]) if is_memory else tensor)

    def add_output(self, value: Value, port: Port) -> tuple[Value, Port]:
        with within(f"output {port.source_name!r}"):
            port, shape = self._as_tensor(port, value)
            tensor = self.tensor(value, shape)
        if tensor.op is ops.Input or tensor in self._outputs:  # it has the one name of its layer
            tensor = self.layer("Activation", [tensor])
        self._outputs.add(tensor)
        return tensor, port

    def _as_tensor(self, port: Port, value: Value) -> tuple[Port, Shape]:
        self.check_shape(value.shape)
        frame = self.frame(value, kinds=range(value.rank))
        if value.rank == 1 and port.has_batch:
            frame = frame[::-1]
        axes = tuple((port.axes or ())[group[0]] if group else None for group in frame)
        return port._replace(axes=axes), framed(value.shape, frame)

    def frame(self, value: Value, alone: Collection[int] = (), kinds: Kinds = None) -> Frame:
        return frame_of(value.shape, alone, kinds)

    def _add_constant(self, value: Value, shape: Shape) -> Value:
        tensor = dataset_of(value, *static(shape, "the shape of a constant"))
        load = self.layer("Load", [], shape, [tensor], is_whole=value.dtype.kind != "f")
        load.label = value.label
        return load

    def _add_reshape(self, tensor: Value, shape: Shape) -> Value:
        """0 keeps the size of an axis, and one -1 is inferred."""
        sizes = [0 if not is_fixed(n) and n == old else n for n, old in zip(shape, tensor.shape)]
        if free := [axis for axis, size in enumerate(sizes) if not is_fixed(size)]:
            sizes[free[0]] = -1
        if len(free) > 1 and (order := _unit_axes_moved(tensor.shape, shape)):
            return self.transpose(tensor, order)
        pool = static(sizes, "all but one of the sizes that it reshapes to")
        return self.layer("Reshape", [tensor], shape, pool=pool)

    def transpose(self, tensor: Value, order: Ints) -> Value:
        if order == (0, 1, 2, 3):
            return tensor
        shape = tuple(tensor.shape[axis] for axis in order)
        return self.layer("Transpose", [tensor], shape, pool=order)

    def whole_numbers(self, numbers: ArrayLike) -> Value:
        """A constant that is no core value, along the channels."""
        tensor = Strided(np.asarray(numbers, FLOAT32).reshape(1, 1, 1, -1))
        return self.layer("Load", [], tensor.shape, [tensor], is_whole=True)

    def layer(
        self,
        kind: str,
        inputs: Sequence[Value],
        shape: Shape | None = None,
        datasets: Sequence[Tensor] = (),
        is_whole: bool = False,
        **fields: Any,
    ) -> Value:
        """Add a layer, by default of the shape of its first input. `axis` counts N, H, W, C as
        -4 to -1 wherever it is an axis. `is_whole` marks datasets that must not be rounded."""
        shape = shape or inputs[0].shape
        filled = Fields(**fields)
        if kind != "Missing":  # a stand-in, for a layer that has been refused
            self.check_shape(shape)
            _check_fields(filled)
        attrs = {**filled._asdict(), "datasets": tuple(datasets), "is_whole": is_whole}
        return self.graph.add(
            layer_op(kind), inputs, attrs, [Type(FLOAT32, shape)], self.origins
        ).output
