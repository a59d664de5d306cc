"""The table of rules for PyTorch's ops, and what a rule is told of its node."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from nnconv.formats.frontend.rules import Function, LiftRule, RuleTable
from nnconv.ir import Shape, Type
from nnconv.ir.types import DType

SUBJECTS = ("self", "input")
"""The names of the argument that a rule takes first, and by position."""
_PLACEMENT = ("device", "pin_memory", "memory_format", "non_blocking", "cudnn_enabled")


class TorchNode(NamedTuple):
    """What the file records of a call. Its sizes are those of the export, and may be outdated."""

    op: str
    """Such as "relu", without its namespace or the underscore of an op in place."""
    input_types: tuple[Type, ...]
    types: tuple[Type, ...]
    """Of its results."""
    is_used: tuple[bool, ...]
    first_record: dict[str, Any] | None
    """The JSON that describes its first operand."""

    @property
    def dtype(self) -> DType:
        """Of its first result."""
        assert self.types[0].dtype is not None
        return self.types[0].dtype

    @property
    def exported_shape(self) -> Shape:
        """Of its first operand."""
        return self.input_types[0].shape or ()


@dataclass
class TorchRule(LiftRule):
    folds: bool = True
    gives_number: bool = False
    """Whether its result is a Python number, and so a float64 where it is fixed."""

    option_word = "argument"

    def has_no_effect(self, option: str) -> bool:
        return option in SUBJECTS or option in _PLACEMENT or option in self.ignores

    def fault(self, option: str, value: Any) -> str | None:
        if option == "layout" and value in (None, "strided"):
            return None
        if option in ("train", "training") and option in self.ignores:
            return "it is in training mode; export the model after model.eval()" if value else None
        return super().fault(option, value)


OP_RULES = RuleTable(TorchRule, takes_plugins=True)


def aten(names: str, **fields: Any) -> Callable[[Function], Function]:
    """Declare a function as the rule for some ops. The lifter casts to the recorded result type."""
    return OP_RULES.rule(*[f"aten.{name}" for name in names.split()], **fields)
