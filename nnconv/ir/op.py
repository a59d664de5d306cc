"""What a node computes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

from nnconv.ir.types import Type


class Trait(Enum):
    """Facts about an op that passes ask for, so that none keeps a list of op names."""

    ELEMENTWISE = auto()
    """Each output element depends on the same element of its broadcast operands."""
    ANY_LAYOUT = auto()
    """Works in any axis order once its axis attributes follow."""
    KEEPS_AXES = auto()
    """Output axis i stands for axis i of the data operands."""
    IMAGE = auto()
    """Takes and gives (batch, channel, *space)."""
    WEIGHTED = auto()
    """Linear in operands (x, weight, bias), with the output channel on axis 0 of the last two."""
    MOVES_DATA = auto()
    """Only copies elements."""
    RANDOM = auto()
    """Two nodes with the same operands give different results."""


class Op:
    """An operation. Core ops have the empty domain; a format's own layers carry its name.

    `infer(*operands, **attrs)` gives the output type or types. `fold(*arrays, **attrs)` computes
    with NumPy, `view(*tensors, **attrs)` with lazy tensors, and `expand(build, *operands, **attrs)`
    spells a composite in other core ops.
    """

    __slots__ = (
        "axis_attrs",
        "data_operands",
        "defaults",
        "domain",
        "expand",
        "fold",
        "infer",
        "lifter",
        "name",
        "per_axis_attrs",
        "traits",
        "view",
    )

    def __init__(
        self,
        name: str,
        domain: str = "",
        *,
        infer: Callable[..., Type | list[Type]] | None = None,
        defaults: Mapping[str, Any] | None = None,
        traits: tuple[Trait, ...] = (),
        fold: Callable[..., Any] | None = None,
        view: Callable[..., Any] | None = None,
        expand: Callable[..., Any] | None = None,
        axis_attrs: tuple[str, ...] = (),
        per_axis_attrs: tuple[str, ...] = (),
        data_operands: int | None = None,
        lifter: Callable[..., Any] | None = None,
    ) -> None:
        self.name = name
        self.domain = domain
        self.infer = infer
        self.defaults = defaults or {}
        self.traits = traits
        self.fold = fold
        self.view = view
        self.expand = expand
        self.axis_attrs = axis_attrs
        """Attributes that hold an axis or a tuple of axes."""
        self.per_axis_attrs = per_axis_attrs
        """Attributes that hold one entry for each axis."""
        self.data_operands = data_operands
        """How many leading operands are data rather than parameters; None for all."""
        self.lifter = lifter
        """For a layer that an edit put into another format's graph: `lifter(target)` lifts it."""

    def __repr__(self) -> str:
        return f"{self.domain}.{self.name}" if self.domain else self.name
