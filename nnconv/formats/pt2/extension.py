"""Lets a plug-in give rules for PyTorch ops, in place of any built-in ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nnconv.errors import PassError
from nnconv.formats.frontend.plugins import plug_in
from nnconv.formats.frontend.rules import Function
from nnconv.formats.pt2.lift import rules  # noqa: F401  (built-in rules come first)
from nnconv.formats.pt2.lift.registry import OP_RULES, TorchNode

__all__ = ["TorchNode", "torch_op"]


def torch_op(name: str, *, ignores: Iterable[str] = ()) -> Callable[[Function], Function]:
    """Declare `function(node, build, x, **arguments)` as the rule for the op `namespace.name`.

    Its keyword-only parameters receive the arguments of the same names in the op's schema, and any
    other argument refuses the node unless it is in `ignores`. An argument that is called `self` or
    `input` comes as `x`. One that the model left out takes the parameter's default.
    """
    if not isinstance(name, str):
        raise PassError("write @nnconv.torch_op('namespace.name')")

    def register(function: Function) -> Function:
        plug_in(OP_RULES, name.replace("::", "."), function, ignores=tuple(ignores))
        return function

    return register
