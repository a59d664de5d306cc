"""The table of rules for Keras layers. `lift/` fills it, and reading asks it for their weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nnconv.formats.frontend.rules import LiftRule, RuleTable

Roles = Callable[[Mapping[str, Any]], list[str]]

_NO_EFFECT = ("name", "trainable", "dtype", "batch_input_shape", "autocast", "seed")
_CALL_ARGUMENTS = ("training", "mask")
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_DATA_FORMATS = (None, "channels_last", "channels_first")


@dataclass
class KerasRule(LiftRule):
    """Its options are config keys and call arguments. One that `reads_all` gets only the latter."""

    weights: Roles = lambda config: []
    """Names the layer's weights, in Keras's order. A plug-in's are in the file's order."""
    takes_integers: bool = False
    """Otherwise its inputs arrive as float32."""
    keeps_mask: bool = False
    """Whether the first input's mask passes on to the outputs."""

    def has_no_effect(self, option: str) -> bool:
        is_common = option in _NO_EFFECT or option in _CALL_ARGUMENTS
        return is_common or option in self.ignores or option.endswith(_TRAINING_SUFFIXES)

    def fault(self, option: str, value: Any) -> str | None:
        if option not in self.options:
            return None if value is None else super().fault(option, value)
        if option == "data_format" and value not in _DATA_FORMATS:
            return f"{option}={value!r} is not supported"
        return super().fault(option, value)


class UnknownInnerLayer(Exception):
    """Raised by `weights` with the class name and config of a wrapped layer that has no rule."""


LAYER_RULES = RuleTable(KerasRule, takes_plugins=True)


def rule_for(kind: str) -> KerasRule | None:
    """A model is no reason to load more rules."""
    if kind in ("Functional", "Model", "Sequential"):
        return LAYER_RULES.get(kind)
    return LAYER_RULES.find(kind)
