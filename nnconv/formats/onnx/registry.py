"""The rules that turn ONNX nodes into core ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class OpRule(NamedTuple):
    function: Callable[..., Any]
    attributes: frozenset[str]


OP_RULES: dict[str, OpRule] = {}


def onnx_op(*op_types: str, ignores: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Declare `function(node, build, *inputs, **attributes)` as the rule for some op types.

    An omitted input is None. The keyword-only parameters are the attributes that it reads, with
    ONNX's defaults; any other attribute, unless it `ignores` it, refuses the node. It returns a
    value for each output, or None for one that it cannot give. An op outside ONNX's own domain is
    named `domain.OpType`.
    """

    def register(function: Function) -> Function:
        rule = OpRule(function, frozenset([*keyword_names(function), *ignores]))
        OP_RULES.update(dict.fromkeys(op_types, rule))
        return function

    return register


def keyword_names(function: Callable[..., Any]) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
