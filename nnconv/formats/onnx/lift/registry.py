"""The rules that turn ONNX nodes into core ops, and the attributes that they accept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any, NamedTuple, TypeVar, cast

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.rules import keyword_names
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.lift.context import LARGEST_INT
from nnconv.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class OpRule(NamedTuple):
    function: Callable[..., Any]
    attributes: frozenset[str]
    converts: bool = True
    is_plugin: bool = False


OP_RULES: dict[str, OpRule] = {}

# By a parameter's annotation: whether it is a list, the class of its items, and its name in errors.
_Kind = tuple[bool, Any, str]
_KINDS: dict[str, _Kind] = {
    "int": (False, int, "a whole number"),
    "float": (False, int | float, "a number"),
    "str": (False, str, "text"),
    "Tensor": (False, Tensor, "a tensor"),
    "pb.GraphProto": (False, pb.GraphProto, "a graph"),
    "Sequence[float]": (True, int | float, "a list of numbers"),
    "Sequence[str]": (True, str, "a list of names"),
}
_KINDS |= dict.fromkeys(
    ("Steps", "Sequence[int]", "Sequence[Size]"), (True, int, "a list of whole numbers")
)

_FLAG_NAMES = (
    "align_corners allowzero antialias ceil_mode count_include_pad exclude_outside exclusive fmod "
    "input_forget interleaved inverse is_causal keepdims largest layout new_axis "
    "noop_with_empty_axes onesided periodic reverse select_last_index sorted"
)
_FLAGS = frozenset(_FLAG_NAMES.split())


def onnx_op(
    *op_types: str, ignores: tuple[str, ...] = (), converts: bool = True
) -> Callable[[Function], Function]:
    """Declare `function(node, build, *inputs, **attributes)` as the rule for some op types.

    An omitted input is None. The keyword-only parameters are the attributes that it reads, with
    ONNX's defaults; any other attribute, unless it `ignores` it, refuses the node. It returns a
    value for each output, or None for one that it cannot give. An op outside ONNX's own domain is
    named `domain.OpType`. A rule that is there to say why it refuses has `converts` false.
    """

    def register(function: Function) -> Function:
        rule = OpRule(function, frozenset([*keyword_names(function), *ignores]), converts)
        OP_RULES.update(dict.fromkeys(op_types, rule))
        return function

    return register


def odd_flag(attributes: Mapping[str, Any]) -> str | None:
    """One that is neither 0 nor 1. Runtimes take it for true in some ops, and false in others."""
    for name, value in attributes.items():
        if name in _FLAGS and isinstance(value, int) and value not in (0, 1):
            return name
    return None


@cache
def _kinds_of(rule: Callable[..., Any]) -> dict[str, _Kind]:
    spelt = {name: rule.__annotations__[name] for name in keyword_names(rule)}
    return {
        name: _KINDS[text.removesuffix(" | None")] for name, text in spelt.items() if text != "Any"
    }


def check_attributes(rule: Callable[..., Any], attributes: Mapping[str, Any]) -> None:
    """Hold them against the annotations of the rule's parameters."""
    kinds = _kinds_of(rule)
    for name, value in attributes.items():
        if name not in kinds:
            continue
        is_list, item_class, words = kinds[name]
        if isinstance(value, tuple) != is_list:
            raise ModelError(f"its attribute {name!r} must be {words}")
        for item in value if is_list else (value,):
            if not isinstance(item, item_class):
                raise ModelError(f"its attribute {name!r} must be {words}")
            # A slice has its ends as far out as they go.
            if item_class is int and abs(item) > LARGEST_INT and name not in ("starts", "ends"):
                raise UnsupportedError(f"its attribute {name!r} is too large, at {item:,}")


def spelt_out(function: Function) -> Function:
    """For a rule whose core ops are no gain to ONNX itself: there it only folds constants."""

    @wraps(function)
    def rule(node: Any, build: Any, *inputs: Any, **attributes: Any) -> Any:
        if not node.float32_only and any(x is not None and x.const is None for x in inputs):
            raise UnsupportedError("it stays as it is")
        return function(node, build, *inputs, **attributes)

    return cast(Function, rule)
