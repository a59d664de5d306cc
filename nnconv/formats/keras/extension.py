"""Lets a plug-in give rules for Keras layers and activations, in place of any built-in ones."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import wraps
from typing import Any

from nnconv.errors import PassError, UnsupportedError
from nnconv.formats.frontend.guards import guarded
from nnconv.formats.keras.lift import registry
from nnconv.formats.keras.lift.activations import ACTIVATIONS
from nnconv.formats.keras.lift.layer import Layer
from nnconv.formats.keras.lift.layers import everything  # noqa: F401  (built-in rules come first)
from nnconv.formats.keras.lift.lifting import apply_rule, check_options
from nnconv.formats.keras.lift.registry import LAYER_RULES, Function, LayerRule
from nnconv.formats.keras.lift.way_out import Use, way_out
from nnconv.installed import may_register
from nnconv.ir import Value
from nnconv.ops import Builder

__all__ = ["Layer", "keras_activation", "keras_layer"]


def keras_layer(
    kind: str,
    *,
    name: str | None = None,
    weights: Sequence[str] | Callable[[Mapping[str, Any]], list[str]] = (),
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

    def register(function: Function) -> Function:
        if name is None and not may_register(LAYER_RULES, kind):
            return function
        others = LAYER_RULES.get(kind)
        registry.keras_layer(
            kind,
            weights=weights if callable(weights) else lambda config: list(weights),
            ignores=ignores,
            takes_integers=takes_integers,
            keeps_mask=keeps_mask,
        )(function)
        rule = LAYER_RULES[kind]._replace(function=guarded(function), has_file_order=True)
        LAYER_RULES[kind] = rule if name is None else _for_one_layer(name, rule, others)
        return function

    return register


def keras_activation(name: str) -> Callable[[Function], Function]:
    """Declare `function(build, x)` as the activation that Keras stores under `name`."""

    def register(function: Function) -> Function:
        if may_register(ACTIVATIONS, name):
            ACTIVATIONS[name] = guarded(function)
        return function

    return register


def _for_one_layer(name: str, own: LayerRule, others: LayerRule | None) -> LayerRule:
    @wraps((others or own).function)
    def choose(layer: Layer, build: Builder, /, *args: Any, **kwargs: Any) -> list[Value]:
        if build.origins[0].name == name:
            return apply_rule(own, layer, build, list(args), kwargs)
        if others is None:
            raise UnsupportedError(way_out(layer.kind, [Use(layer.config, kwargs, layer.weights)]))
        if not others.reads_all:
            check_options(others, {**layer.config, **kwargs})
        return apply_rule(others, layer, build, list(args), kwargs)

    lister = others or own
    rule = LayerRule(choose, frozenset(), lister.weights, (), {}, True, reads_all=True)
    return rule._replace(has_file_order=lister.has_file_order)
