"""Nodes and the values between them. Only `Graph` methods change operands or the use index."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from nnconv.errors import ModelError, NnconvError
from nnconv.ir.op import Op
from nnconv.ir.types import DType, Type

if TYPE_CHECKING:
    from nnconv.sizes import Shape
    from nnconv.tensor import Tensor

INPUT = Op("Input")
CONSTANT = Op("Constant")
OUTPUT = Op("Output")
"""The one sink. Its operands are the model's outputs, so they count as uses like any other."""

Use: TypeAlias = "tuple[Node, int]"
"""A user of a value, and the position of that operand."""

_USES = attrgetter("uses")


class Origin(NamedTuple):
    """A layer of the source model."""

    position: int
    name: str
    kind: str


class Label(NamedTuple):
    """The source tensor that a value holds; `axes[i]` is the source axis on its axis i."""

    name: str
    axes: tuple[int, ...] | None = None

    def transposed(self, perm: Sequence[int]) -> Label:
        axes = self.axes
        return Label(self.name, tuple(perm if axes is None else [axes[axis] for axis in perm]))


class Value:
    """One output of one node."""

    __slots__ = ("index", "label", "producer", "type", "uses")

    def __init__(self, producer: Node, index: int, type: Type) -> None:
        self.producer = producer
        self.index = index
        self.type = type
        self.label: Label | None = None
        self.uses: dict[Use, None] = {}
        """In the order in which they were made."""

    @property
    def op(self) -> Op:
        return self.producer.op

    @property
    def shape(self) -> Shape:
        """The shape. It is known for every operand and result of a core op."""
        shape = self.type.shape
        if shape is None:
            raise ModelError("the rank of a tensor that it uses is unknown")
        return shape

    @property
    def dtype(self) -> DType:
        dtype = self.type.dtype
        if dtype is None:
            raise ModelError("the element type of a tensor that it uses is unknown")
        return dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def has_one_use(self) -> bool:
        return len(self.uses) == 1

    @property
    def users(self) -> list[Node]:
        return list({user: None for user, _ in self.uses})

    @property
    def const(self) -> Tensor | None:
        return self.producer.attrs["value"] if self.producer.op is CONSTANT else None

    @property
    def scalar(self) -> float | None:
        """The number, if this is a constant with one element."""
        const = self.const
        return const.numpy().item() if const is not None and const.size == 1 else None

    def __deepcopy__(self, memo: object) -> Value:
        return self  # a copy of `Graph.nx` refers to the same values and nodes

    def __repr__(self) -> str:
        return f"<{self.label.name if self.label else self.op}: {self.type}>"


class Node:
    __slots__ = ("attrs", "detail", "inputs", "op", "origins", "outputs", "position", "refusal")

    def __init__(
        self,
        op: Op,
        inputs: tuple[Value, ...],
        attrs: dict[str, Any],
        types: Iterable[Type],
        origins: tuple[Origin, ...],
        detail: Any,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        """Read-only."""
        self.outputs = tuple([Value(self, index, type) for index, type in enumerate(types)])
        self.origins = origins
        """The source layers that it computes; the first gives it its name."""
        self.position = origins[0].position if origins else 0
        self.detail = detail
        """Whatever a format keeps about one of its own nodes."""
        self.refusal: NnconvError | None = None
        """Why it could not be lifted or made legal. It is reported only if the node survives."""

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def name(self) -> str:
        return self.origins[0].name if self.origins else self.op.name

    @property
    def is_used(self) -> bool:
        outputs = self.outputs
        return bool(outputs[0].uses) if len(outputs) == 1 else any(map(_USES, outputs))

    @property
    def is_port(self) -> bool:
        """Whether it is an input of the model, or the sink that reads its outputs."""
        return self.op is INPUT or self.op is OUTPUT

    def __lt__(self, other: Node) -> bool:
        return self.position < other.position

    def __deepcopy__(self, memo: object) -> Node:
        return self

    def _exchange(self, position: int, new: Value) -> Value:
        inputs = self.inputs
        self.inputs = (*inputs[:position], new, *inputs[position + 1 :])
        return inputs[position]

    def __repr__(self) -> str:
        return f"<{self.op} {self.name!r}>"


class WideNode(Node):
    """One with so many operands that rebuilding their tuple for each change would be quadratic."""

    __slots__ = ("_operands", "_tuple")

    @property
    def inputs(self) -> tuple[Value, ...]:
        if self._tuple is None:
            self._tuple: tuple[Value, ...] | None = tuple(self._operands)
        return self._tuple

    @inputs.setter
    def inputs(self, values: tuple[Value, ...]) -> None:
        self._tuple, self._operands = values, list(values)

    def _exchange(self, position: int, new: Value) -> Value:
        old, self._operands[position], self._tuple = self._operands[position], new, None
        return old
