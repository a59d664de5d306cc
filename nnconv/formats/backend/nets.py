"""What targets whose tensors have few axes share while they build their graph."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection
from math import prod
from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.backend.frames import MAX_RANK, Frame, Kinds, broadcast_kinds, fit, framed
from nnconv.formats.backend.lowering import TargetNet
from nnconv.ir import Graph, Node, Port, Shape, Value
from nnconv.ir.types import with_rank
from nnconv.sizes import is_fixed

MAX_COUNT = 2**31 - 1


class LazyNet(TargetNet):
    """Keeps one tensor for each core value, and reshapes it only when a layer asks for that.

    So a lowering's result may have any shape that holds the output's elements in order.
    """

    max_rank = MAX_RANK

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._reshaped: dict[tuple[Value, Shape], Value] = {}

    @abstractmethod
    def _add_constant(self, value: Value, shape: Shape) -> Value: ...

    @abstractmethod
    def _add_reshape(self, tensor: Value, shape: Shape) -> Value: ...

    @abstractmethod
    def layer(self, kind: str, inputs: list[Value], shape: Shape) -> Value: ...

    @classmethod
    def check_shape(cls, shape: Shape) -> None:
        runtime = cls.lowerings.runtime
        if 0 in shape:
            raise UnsupportedError(f"{runtime} has no empty tensors")
        if prod([size for size in shape if is_fixed(size)]) > MAX_COUNT:
            raise UnsupportedError(
                f"{runtime} cannot count the elements of {list(shape)} in 32 bits"
            )

    def frame(self, value: Value, alone: Collection[int] = (), kinds: Kinds = None) -> Frame:
        """How the runtime's axes should cover the value's; see `fit`."""
        return fit(value.shape, self.held(value), alone, kinds, self.max_rank)

    def held(self, value: Value) -> Shape | None:
        """The shape of the value's tensor; None for a constant, which comes in any shape."""
        return self._tensors[value].shape if value in self._tensors else None

    def tensor(self, value: Value, shape: Shape | None = None) -> Value:
        """The tensor that holds a core value, in the given shape or else in any."""
        if value in self._tensors:
            held = self._tensors[value]
            return held if shape is None else self.reshape(held, shape)
        shape = shape or framed(value.shape, self.frame(value))
        if (value, shape) not in self._reshaped:
            self._reshaped[value, shape] = self._add_constant(value, shape)
        return self._reshaped[value, shape]

    def fitted(
        self, value: Value, alone: Collection[int] = (), kinds: Kinds = None
    ) -> tuple[Value, Frame]:
        """The value's tensor in such a frame, and the frame."""
        frame = self.frame(value, alone, kinds)
        return self.tensor(value, framed(value.shape, frame)), frame

    def aligned(self, node: Node, alone: Collection[int] = ()) -> tuple[list[Value], Shape]:
        """A node's operands as tensors that broadcast as they do, and the shape of its result."""
        shapes = [with_rank(operand.shape, node.output.rank) for operand in node.inputs]
        frame = self.frame(node.output, alone, broadcast_kinds(shapes))
        tensors = [self.tensor(x, framed(own, frame)) for x, own in zip(node.inputs, shapes)]
        return tensors, framed(node.output.shape, frame)

    def reshape(self, tensor: Value, shape: Shape) -> Value:
        if tensor.shape == shape:
            return tensor
        if (tensor, shape) not in self._reshaped:
            self._reshaped[tensor, shape] = self._add_reshape(tensor, shape)
        return self._reshaped[tensor, shape]

    def add_output(self, value: Value, port: Port) -> tuple[Value, Port]:
        return self.tensor(value, value.shape), port

    def stand_in(self, node: Node) -> None:
        for value in node.outputs:
            if (shape := value.type.shape) is not None and 0 not in shape:
                self.bind(value, self.layer("Missing", [], framed(shape, self.frame(value))))


def same_elements(net: LazyNet, node: Node, x: Value, **attrs: Any) -> Value:
    """The lowering of an op that keeps the elements and their order."""
    return net.tensor(x)
