"""Lets a plug-in give rules for ONNX ops, in place of any built-in ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nnconv.errors import PassError
from nnconv.formats.frontend.plugins import plug_in
from nnconv.formats.frontend.rules import Function
from nnconv.formats.onnx.lift import rules  # noqa: F401  (built-in rules come first)
from nnconv.formats.onnx.lift.registry import OP_RULES, OnnxNode

__all__ = ["OnnxNode", "onnx_op"]


def onnx_op(op_type: str, *, ignores: Iterable[str] = ()) -> Callable[[Function], Function]:
    """Declare `function(node, build, *inputs, **attributes)` as the rule for `domain.OpType`.

    Its keyword-only parameters receive the attributes of the same names, and any other attribute
    refuses the node unless it is in `ignores`. An omitted input is None.
    """
    if not isinstance(op_type, str):
        raise PassError("write @nnconv.onnx_op('domain.OpType')")

    def register(function: Function) -> Function:
        plug_in(OP_RULES, op_type, function, ignores=tuple(ignores))
        return function

    return register
