"""What a node computes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_type_hints

from nnconv.errors import ModelError
from nnconv.ir.attributes import Attributes, Convert, converter, described
from nnconv.ir.reference import Docstring
from nnconv.ir.types import Type

if TYPE_CHECKING:
    from nnconv.ir.node import Value


class Trait(Enum):
    """Facts about an op that passes ask for, so that none keeps a list of op names."""

    ELEMENTWISE = "Each result element depends on the same element of its broadcast operands."
    ANY_LAYOUT = "Works in any axis order once its axis attributes follow."
    KEEPS_AXES = "Axis i of the result stands for axis i of the data operands."
    IMAGE = "Takes and gives (batch, channel, *space)."
    WEIGHTED = "Linear in (x, weight, bias), with the output channel on axis 0 of the last two."
    MOVES_DATA = "Only copies elements."
    RANDOM = "Two nodes with the same operands give different results."


class Op:
    """An operation. Core ops have the empty domain; a format's own layers carry its name.

    `infer(*operands, **attrs)` gives the output type or types. `fold(*arrays, **attrs)` computes
    with NumPy, `view(*tensors, **attrs)` with lazy tensors, and `expand(build, *operands, **attrs)`
    builds a composite out of other core ops. The annotations of `infer` say what each attribute
    may be, and its docstring is the op's meaning.
    """

    __doc__ = Docstring(__doc__)  # type: ignore[assignment]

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

    def apply(
        self, operands: Sequence[Value], attrs: Mapping[str, Any]
    ) -> tuple[Attributes, list[Type]]:
        """Check a use of a core op. Gives its attributes in full, and the types of its results."""
        assert self.infer is not None, f"{self} is not a core op"
        filled = {**self.defaults, **attrs}
        for name, value in attrs.items():
            if convert := self._converters.get(name):
                try:
                    filled[name] = convert(value)
                except (TypeError, ValueError, OverflowError):
                    wanted = described(self.hints[name])
                    raise ModelError(f"{self}'s {name} must be {wanted}, not {value!r}") from None
        for name in self.axis_attrs:
            axes = filled.get(name, ())
            for axis in axes if isinstance(axes, tuple) else [axes]:
                if not 0 <= axis < operands[0].rank:
                    raise ModelError(f"its axis {axis} does not exist")
        types = self.infer(*operands, **filled)
        return Attributes(filled), [types] if isinstance(types, Type) else types

    @cached_property
    def hints(self) -> dict[str, Any]:
        """The type of each attribute and operand."""
        return get_type_hints(self.infer)

    @cached_property
    def _converters(self) -> dict[str, Convert]:
        return {name: converter(hint) for name, hint in self.hints.items()}

    def __repr__(self) -> str:
        return f"{self.domain}.{self.name}" if self.domain else self.name
