"""Lets a plug-in give rules for Keras layers and activations, in place of any built-in ones."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import wraps
from typing import Any

from nnconv.errors import PassError, UnsupportedError
from nnconv.formats.frontend.plugins import guarded, plug_in
from nnconv.formats.frontend.rules import Function
from nnconv.formats.keras.lift.activations import ACTIVATIONS
from nnconv.formats.keras.lift.calls import apply_rule, check_options
from nnconv.formats.keras.lift.layer import KerasLayer
from nnconv.formats.keras.lift.rules import all_rules
from nnconv.formats.keras.lift.way_out import LayerUse, way_out
from nnconv.formats.keras.model.registry import LAYER_RULES, KerasRule, Roles
from nnconv.installed import may_register
from nnconv.ir import Value
from nnconv.ops import Builder

__all__ = ["Layer", "keras_activation", "keras_layer"]

all_rules()  # built-in rules come first
Layer = KerasLayer


def keras_layer(
    kind: str,
    *,
    name: str | None = None,
    weights: Sequence[str] | Roles = (),
    ignores: Container[str] = (),
    takes_integers: bool = False,
    keeps_mask: bool = False,
) -> Callable[[Function], Function]:
    """Declare `function(layer, build, *inputs, **options)` as the rule for a Keras class.

    Its keyword-only parameters receive the config keys and call arguments of the same names, and
    any other key refuses the layer unless it is in `ignores`. `weights` names the layer's weights
    in the file's order. With `name`, the rule is for that one layer and need not read any key.
    """
    if not isinstance(kind, str) or isinstance(weights, str):
        raise PassError("write @nnconv.keras_layer('ClassName', weights=['kernel', ...])")

    fields: dict[str, Any] = {
        "weights": weights if callable(weights) else lambda config: list(weights),
        "ignores": ignores,
        "takes_integers": takes_integers,
        "keeps_mask": keeps_mask,
    }

    def register(function: Function) -> Function:
        if name is None:
            plug_in(LAYER_RULES, kind, function, **fields)
        else:
            own = KerasRule(guarded(function), is_plugin=True, **fields)
            LAYER_RULES[kind] = _for_one_layer(name, own, LAYER_RULES.get(kind))
        return function

    return register


def keras_activation(name: str) -> Callable[[Function], Function]:
    """Declare `function(build, x)` as the activation that Keras stores under `name`."""

    def register(function: Function) -> Function:
        if may_register(ACTIVATIONS, name):
            ACTIVATIONS[name] = guarded(function)
        return function

    return register


def _for_one_layer(name: str, own: KerasRule, others: KerasRule | None) -> KerasRule:
    usual = others or own

    @wraps(usual.function)
    def choose(layer: KerasLayer, build: Builder, /, *args: Any, **kwargs: Any) -> list[Value]:
        if build.origins[0].name == name:
            return apply_rule(own, layer, build, list(args), kwargs)
        if others is None:
            raise UnsupportedError(
                way_out(layer.kind, [LayerUse(layer.config, kwargs, layer.weights)])
            )
        check_options(others, {**layer.config, **kwargs})
        return apply_rule(others, layer, build, list(args), kwargs)

    return KerasRule(
        choose,
        reads_all=True,
        is_plugin=usual.is_plugin,
        weights=usual.weights,
        takes_integers=True,
    )
