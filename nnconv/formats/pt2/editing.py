"""Edits of an exported program, whose calls leave out the arguments that have their defaults."""

from __future__ import annotations

from inspect import signature
from typing import Any

from nnconv.formats.frontend.editor import Editor
from nnconv.formats.pt2.lift.lifting import LIFTER
from nnconv.ir import Node


class TorchEditor(Editor):
    def change_attribute(self, layer: Node, name: str, value: Any) -> None:
        rule = LIFTER.find_rule(layer.op.name)
        if rule and name in rule.options and name not in {*layer.attrs, *layer.detail.slots}:
            default = signature(rule.function).parameters[name].default
            if isinstance(value, list | tuple) and type(default) is int:
                default = (default,)
            self.graph.update(layer, attrs={name: default})
        super().change_attribute(layer, name, value)
