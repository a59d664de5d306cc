"""The table of rules for Barracuda's layers, and what a rule is told of its layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.barracuda.file.codes import LONG_AXES, has_short_axis
from nnconv.formats.barracuda.file.records import Fields
from nnconv.formats.frontend.rules import LiftRule, RuleTable
from nnconv.ir import Shape, Size, Value

LAYER_RULES = RuleTable(LiftRule)
barracuda_layer = LAYER_RULES.rule
"""A rule's inputs are those of its layer, and then the layer's datasets."""


class BarracudaLayer(NamedTuple):
    kind: str
    fields: Fields
    version: int

    @property
    def axis(self) -> int:
        """Among N, H, W and C."""
        axis = self.fields.axis
        is_short = axis >= 0 and has_short_axis(self.kind, self.version)
        numbers = (0, 1, 2, 3) if is_short else LONG_AXES
        number = axis + 8 if axis < 0 else axis
        if number not in numbers:
            raise UnsupportedError(f"its axis {axis} is none of N, H, W and C")
        return numbers.index(number)


def per_axis(
    numbers: Sequence[Size], is_idle: Callable[[Size], bool] = (0, 1).__contains__
) -> Shape:
    """N, H, W and C's entries of a list of four or eight, whose other entries must be idle."""
    if len(numbers) == 4:
        return tuple(numbers)
    if len(numbers) != 8:
        raise ModelError(f"it lists {len(numbers)} numbers for the axes, not 4 or 8")
    if not all(is_idle(number) for axis, number in enumerate(numbers) if axis not in LONG_AXES):
        raise UnsupportedError(f"its list {list(numbers)} involves axes besides N, H, W and C")
    return tuple(numbers[axis] for axis in LONG_AXES)


def known_sizes(tensor: Value) -> list[Size]:
    sizes = ops.sizes_of(tensor)
    if sizes is None:
        raise UnsupportedError("its sizes are not whole numbers known before the model runs")
    return sizes
