"""Keeps a Keras layer's options and weights in step while it is edited."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnconv.errors import EditError
from nnconv.formats.frontend.editor import Editor, is_number
from nnconv.formats.keras.model.registry import UnknownInnerLayer, rule_for
from nnconv.formats.keras.model.weight_roles import implied_options
from nnconv.ir import Graph, Node, Value
from nnconv.ir.attributes import Attributes


class KerasEditor(Editor):
    def change_attribute(self, layer: Node, name: str, value: Any) -> None:
        rule = rule_for(layer.op.name)
        unwritten = (rule and rule.function.__kwdefaults__) or {}  # by an older Keras
        self.check_kind(layer, {**unwritten, **layer.attrs}, name, value)
        change_option(self.graph, layer, name, value, self.session.tensors())

    def missed_kind(self, old: Any, new: Any) -> str | None:
        """An option may be a number, a list or null by turns."""
        if isinstance(old, bool):
            return super().missed_kind(old, new)
        return "a number" if is_number(old) and isinstance(new, str | bool) else None

    def follow_weight(self, old: Value, shape: tuple[int, ...]) -> None:
        """Sizes such as `units` follow a weight's new shape, unless an edit has set them."""
        for layer, position in [use for use in old.uses if use[0].op.domain == "keras"]:
            roles = dict(zip(range(len(layer.inputs))[::-1], layer.detail.roles[::-1]))
            kind, role = layer.op.name, roles.get(position, "")
            before = implied_options(kind, role, old.producer.attrs["value"].shape)
            for name, size in implied_options(kind, role, shape).items():
                stated = layer.attrs.get(name)
                stated = list(stated) if isinstance(stated, tuple) else stated
                if name in before and size != stated == before[name]:
                    change_option(self.graph, layer, name, size, {})


def change_option(
    graph: Graph, layer: Node, name: str, value: Any, tensors: Mapping[str, Value]
) -> None:
    """In every call of a shared layer. A weight that it newly needs is found in `tensors`."""
    rule, config = rule_for(layer.op.name), Attributes(layer.attrs, **{name: value})
    calls = [node for node in graph.sorted() if node.attrs is layer.attrs]
    if any(name in call.detail.call.kwargs for call in calls):
        raise EditError(f"the model gives {name!r} in its call of {layer.name!r}")
    roles = old_roles = layer.detail.roles
    if rule is not None:
        try:
            if rule.weights(config) != rule.weights(layer.attrs):
                roles = tuple(rule.weights(config))
        except (UnknownInnerLayer, TypeError, LookupError, AttributeError):
            raise EditError(f"the {name!r} of {layer.name!r} cannot be {value!r}") from None
        is_unread = name not in rule.options and rule.has_no_effect(name)
        if is_unread and roles == old_roles and value != layer.attrs.get(name):
            raise EditError(f"{name!r} has no effect on what {layer.name!r} computes")
    added = {role: f"{calls[0].name}/{role}" for role in roles if role not in old_roles}
    for wanted in added.values():
        if wanted not in tensors or tensors[wanted].const is None:
            raise EditError(f"{layer.name!r} would need the weight {wanted!r}; add it first")
    for call in calls:
        first = len(call.inputs) - len(old_roles)
        held = dict(zip(old_roles, call.inputs[first:]))
        weights = held | {role: tensors[wanted] for role, wanted in added.items()}
        graph.update(call, [*call.inputs[:first], *[weights[role] for role in roles]])
        call.attrs, call.detail = config, call.detail._replace(roles=roles)
        for weight in held.values():
            graph.erase_if_dead(weight.producer)
