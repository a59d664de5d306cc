"""What targets whose tensors have few axes share while they build their graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from math import prod

from nnconv.errors import UnsupportedError
from nnconv.ir import Graph, Node, Origin, Shape, Value
from nnconv.ir.sizes import is_fixed

MAX_COUNT = 2**31 - 1


def check_holds(runtime: str, shape: Shape) -> None:
    if 0 in shape:
        raise UnsupportedError(f"{runtime} has no empty tensors")
    if prod([size for size in shape if is_fixed(size)]) > MAX_COUNT:
        raise UnsupportedError(f"{runtime} cannot count the elements of {list(shape)} in 32 bits")


class LazyNet(ABC):
    """Keeps one tensor for each core value, and reshapes it only when a layer asks for that."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.origins: tuple[Origin, ...] = ()
        self._tensors: dict[Value, Value] = {}
        self._reshaped: dict[tuple[Value, Shape], Value] = {}

    @abstractmethod
    def _usual_shape(self, shape: Shape) -> Shape: ...

    @abstractmethod
    def _add_constant(self, value: Value, shape: Shape) -> Value: ...

    @abstractmethod
    def _add_reshape(self, tensor: Value, shape: Shape) -> Value: ...

    @abstractmethod
    def layer(self, kind: str, inputs: list[Value], shape: Shape) -> Value: ...

    def bind(self, value: Value, tensor: Value) -> None:
        self._tensors[value] = tensor
        tensor.label = tensor.label or value.label

    def held(self, value: Value) -> Shape | None:
        """The shape of the value's tensor; None for a constant, which comes in any shape."""
        return self._tensors[value].shape if value in self._tensors else None

    def tensor(self, value: Value, shape: Shape | None = None) -> Value:
        """The tensor that holds a core value, in the given shape or else in any."""
        if value in self._tensors:
            held = self._tensors[value]
            return held if shape is None else self.reshape(held, shape)
        shape = shape or self._usual_shape(value.shape)
        if (value, shape) not in self._reshaped:
            self._reshaped[value, shape] = self._add_constant(value, shape)
        return self._reshaped[value, shape]

    def reshape(self, tensor: Value, shape: Shape) -> Value:
        if tensor.shape == shape:
            return tensor
        if (tensor, shape) not in self._reshaped:
            self._reshaped[tensor, shape] = self._add_reshape(tensor, shape)
        return self._reshaped[tensor, shape]

    def stand_in(self, node: Node) -> None:
        for value in node.outputs:
            if (shape := value.type.shape) is not None and 0 not in shape:
                self.bind(value, self.layer("Missing", [], self._usual_shape(shape)))
