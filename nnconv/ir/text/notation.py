"""What the writer and the parser of the text agree on, and what a format may add to it."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnconv.errors import ModelError
from nnconv.ir.model import PLAIN_TYPES
from nnconv.ir.op import Op, Trait
from nnconv.ir.types import BOOL, FLOAT32, DType
from nnconv.tensor import Deferred, Strided, Tensor

if TYPE_CHECKING:
    from nnconv.ir.graph import Graph
    from nnconv.ir.node import Node, Value

FORMAT_NAME = "text"
VERSION = 1
DTYPES = {name: np.dtype(name) for name in sorted(PLAIN_TYPES | {"float16", "float64"})}
WORDS: dict[str, Any] = {**DTYPES, "inf": np.inf, "nan": np.nan}
"""The names that no value or size can have."""


class Call(NamedTuple):
    """How an object is written: `name(*arguments, **keywords)`."""

    name: str
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = {}


class Original(NamedTuple):
    """A source node that is written back in place of the core ops that it was lifted to."""

    node: Node
    operands: Sequence[Value]
    results: Sequence[Value | None]


class Random(Strided):
    """What `random(...)` gives."""

    __slots__ = ("seed",)
    seed: int


class Absent(Deferred):
    """A weight of a text that came without its file of weights."""

    __slots__ = ()


class Notation:
    """The text of what a target keeps of a source in its own format. This one keeps nothing."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def call_for(self, thing: Any) -> Call | None:
        """For an object of the format's own."""
        return None

    def functions(self) -> Mapping[str, Callable[..., Any]]:
        """What reads those calls back."""
        return {}

    def model_detail(self) -> Any:
        return None

    def set_model_detail(self, detail: Any) -> None:
        """`detail` is None if the text gives none."""

    def attributes_of(self, node: Node) -> Mapping[str, Any] | None:
        """All that there is to say of a node of the format's own, or None if that is too much."""
        return None

    def node_from(
        self, kind: str, operands: int, results: int, attributes: Mapping[str, Any]
    ) -> tuple[Op, Mapping[str, Any], Any]:
        """The inverse: the node's op, attributes and detail."""
        raise ModelError("this target keeps no nodes of its own")

    def originals(self) -> Iterable[Original]:
        return ()

    def add_original(self, original: Original) -> None:
        raise ModelError("this target writes no node back as it was")


def notation_of(graph: Graph) -> Notation:
    target = graph.target
    if target and target.notation and target.keeps_nodes_of(graph.info.source_format):
        return target.notation(graph)
    return Notation(graph)


def tensor_of(numbers: Any, dtype: DType | None = None) -> Tensor:
    """Numbers are float32 unless `dtype` says otherwise."""
    if isinstance(numbers, Tensor) and dtype is None:
        return numbers
    items = np.array(numbers, object)
    kinds = {type(item) for item in items.flat}
    if not kinds <= {bool, int, float}:
        raise ModelError("a constant must be a number, or lists of numbers of equal length")
    if dtype is None:
        dtype = BOOL if kinds == {bool} else FLOAT32
    if dtype.kind != "f" and float in kinds:
        raise ModelError(f"a constant of {dtype} needs whole numbers")
    with np.errstate(over="ignore"):
        return Strided(np.array(numbers, dtype))


def is_plain_name(name: str) -> bool:
    is_taken = keyword.iskeyword(name) or name in WORDS
    return name.isascii() and name.isidentifier() and not is_taken


def is_anonymous(name: str) -> bool:
    """Such a name, like `_3`, is not given to the value's tensor or layer."""
    return bool(re.fullmatch(r"_\d*", name))


def usual_attributes(op: Op, rank: int) -> dict[str, Any]:
    """Those that the text may leave out, for a first operand of this rank."""
    usual = dict(op.defaults)
    if Trait.IMAGE in op.traits and "strides" in op.hints:
        ones = (1,) * (rank - 2)
        usual |= {"strides": ones, "dilations": ones, "pads": ((0, 0),) * len(ones)}
    return usual
