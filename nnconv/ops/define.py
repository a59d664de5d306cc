"""How core ops are declared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnconv.errors import ModelError
from nnconv.ir import Op, Trait, Type

CORE_OPS: dict[str, Op] = {}

Infer = Callable[..., Type | list[Type]]


def define(name: str, infer: Infer, *traits: Trait, **details: Any) -> Op:
    if Trait.ELEMENTWISE in traits:
        traits = (*traits, Trait.ANY_LAYOUT)
    if Trait.ANY_LAYOUT in traits:
        traits = (*traits, Trait.KEEPS_AXES)
    details.setdefault("defaults", infer.__kwdefaults__)
    CORE_OPS[name] = Op(name, infer=infer, traits=traits, **details)
    return CORE_OPS[name]


def op(*traits: Trait, **details: Any) -> Callable[[Infer], Op]:
    """Make an op of its type inference: operands are positional, attributes keyword-only."""
    return lambda infer: define(infer.__name__, infer, *traits, **details)


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise ModelError(fault)
