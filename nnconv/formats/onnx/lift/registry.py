"""The table of rules for ONNX ops, and what a rule is told of its node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.rules import LiftRule, RuleTable
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.types import dtype_of
from nnconv.formats.onnx.lift.context import LARGEST_INT, computed_dtype
from nnconv.ir import Value
from nnconv.ir.types import DType
from nnconv.tensor import Tensor

_WORDS: dict[type, str] = {
    int: "a whole number",
    float: "a number",
    str: "text",
    Tensor: "a tensor",
    pb.GraphProto: "a graph",
}
_WORDS_FOR_LISTS = {int: "whole numbers", float: "numbers", str: "names"}
_FLAG_NAMES = (
    "align_corners allowzero antialias ceil_mode count_include_pad exclude_outside exclusive fmod "
    "input_forget interleaved inverse is_causal keepdims largest layout new_axis "
    "noop_with_empty_axes onesided periodic reverse select_last_index sorted"
)
_FLAGS = frozenset(_FLAG_NAMES.split())


class OnnxNode(NamedTuple):
    op_type: str
    opset: int
    """The model's version of the node's domain."""
    wanted: tuple[bool, ...]
    """For each output, whether anything reads it."""
    float32_only: bool
    """Whether the target computes every float type as float32, as all but ONNX itself do."""
    run_graph: Callable[[pb.GraphProto, Sequence[Value]], list[Value]]
    """Lifts one of the node's subgraphs in place, on the given inputs."""
    attributes: Mapping[str, Any]
    dispute_shape: Callable[[], None]
    """Says that ONNX's shape inference and the runtimes give the node different shapes."""

    def dtype(self, code: int) -> DType:
        return self.computed(dtype_of(code))

    def keep_in_onnx(self) -> None:
        """For a rule whose core form would be a worse ONNX model than the node as it is."""
        if not self.float32_only:
            raise UnsupportedError("it is written back as it is")

    def computed(self, dtype: DType) -> DType:
        return computed_dtype(dtype, self.float32_only)


@dataclass
class OnnxRule(LiftRule):
    """An omitted input is None, and so is a result that the rule cannot give.

    The defaults of its options are ONNX's. An op outside ONNX's own domain is `domain.OpType`.
    """

    converts: bool = True
    """False for a rule that is there to say why it refuses."""
    decomposes: bool = False
    """Whether its core ops are no gain to ONNX itself, where it then only folds constants."""
    takes_quantised_weights: bool = False
    """Whether it is given such a weight as a Dequantize, and not as a constant of floats."""

    option_word = "attribute"

    def has_no_effect(self, option: str) -> bool:
        is_private = option.startswith("__") or option == "consumed_inputs"
        return is_private or option in self.ignores or not self.converts

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    def check_types(self, attributes: Mapping[str, Any]) -> None:
        """Hold them against the types of the function's parameters."""
        for name, value in self.read(attributes).items():
            if self._hints[name] is not Any:
                _check_type(name, value, _first_choice(self._hints[name]))


OP_RULES = RuleTable(OnnxRule, takes_plugins=True)
onnx_op = OP_RULES.rule


def _first_choice(hint: Any) -> Any:
    """A file cannot hold the others: None, or a free size."""
    return get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint


def _check_type(name: str, value: Any, hint: Any) -> None:
    is_list = get_origin(hint) in (Sequence, tuple)
    wanted = _first_choice(get_args(hint)[0]) if is_list else hint
    items = value if isinstance(value, tuple) else (value,)
    allowed = (int, float) if wanted is float else wanted
    if isinstance(value, tuple) != is_list or not all(isinstance(item, allowed) for item in items):
        words = f"a list of {_WORDS_FOR_LISTS[wanted]}" if is_list else _WORDS[wanted]
        raise ModelError(f"its attribute {name!r} must be {words}")
    if wanted is int and name not in ("starts", "ends"):  # a slice's go as far out as they can
        largest = max(items, key=abs, default=0)
        if abs(largest) > LARGEST_INT:
            raise UnsupportedError(f"its attribute {name!r} is too large, at {largest:,}")


def odd_flag(attributes: Mapping[str, Any]) -> str | None:
    """One that is neither 0 nor 1. Runtimes take it for true in some ops, and false in others."""
    for name, value in attributes.items():
        if name in _FLAGS and isinstance(value, int) and value not in (0, 1):
            return name
    return None
