"""The rules that turn ONNX nodes into core ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from nnconv.errors import UnsupportedError
from nnconv.formats.rules import keyword_names

Function = TypeVar("Function", bound=Callable[..., Any])


class OpRule(NamedTuple):
    function: Callable[..., Any]
    attributes: frozenset[str]
    converts: bool = True
    is_plugin: bool = False


OP_RULES: dict[str, OpRule] = {}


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


def spelt_out(function: Function) -> Function:
    """For a rule whose core ops are no gain to ONNX itself: there it only folds constants."""

    @wraps(function)
    def rule(node: Any, build: Any, *inputs: Any, **attributes: Any) -> Any:
        if not node.float32_only and any(x is not None and x.const is None for x in inputs):
            raise UnsupportedError("it stays as it is")
        return function(node, build, *inputs, **attributes)

    return cast(Function, rule)
