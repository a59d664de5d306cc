"""The rules that turn Keras layers into core ops."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from nnconv.installed import look_up

Function = TypeVar("Function", bound=Callable[..., Any])


class LayerRule(NamedTuple):
    function: Callable[..., Any]
    options: frozenset[str]
    weights: Callable[[Mapping[str, Any]], list[str]] | None
    ignores: Container[str]
    choices: Mapping[str, Container[Any]]
    takes_integers: bool
    keeps_mask: bool = False
    reads_all: bool = False
    folds: bool = False
    has_file_order: bool = False
    """A plug-in lists its weights as the file does, and does not say which are trained."""

    @property
    def takes_any_inputs(self) -> bool:
        """Functions and plug-ins may be given plain Python where other rules need tensors."""
        return self.folds or self.has_file_order


class UnknownInnerLayer(Exception):
    """Raised by `weights` with the class name and config of a wrapped layer that has no rule."""


LAYER_RULES: dict[str, LayerRule] = {}


def all_rules() -> dict[str, LayerRule]:
    import_module("nnconv.formats.keras.lift.layers.everything")
    return LAYER_RULES


def rule_for(kind: str) -> LayerRule | None:
    if kind in LAYER_RULES or kind in ("InputLayer", "Functional", "Model", "Sequential"):
        return LAYER_RULES.get(kind)
    return look_up(all_rules(), kind)


def keras_layer(
    *kinds: str,
    weights: Callable[[Mapping[str, Any]], list[str]] | None = None,
    ignores: Container[str] = (),
    choices: Mapping[str, Container[Any]] | None = None,
    takes_integers: bool = False,
    keeps_mask: bool = False,
    reads_all: bool = False,
    folds: bool = False,
) -> Callable[[Function], Function]:
    """Declare `function(layer, build, *inputs, **options)` as the rule for some layer classes.

    Its keyword-only parameters are the config keys and call arguments that it reads, and `ignores`
    names those that mean nothing at inference. Any other key refuses the layer, as does a value
    outside its `choices`. `weights(config)` names the layer's weights in Keras's order. Inputs
    arrive as float32 unless the rule `takes_integers`.

    `keeps_mask` passes the first input's mask on to the outputs. A rule that `reads_all` gets every
    call argument as it is, and answers for `layer.config` itself. One that `folds` gets a builder
    that computes constants and sizes at once.
    """

    def register(function: Function) -> Function:
        code = function.__code__
        options = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        switches = takes_integers, keeps_mask, reads_all, folds
        rule = LayerRule(function, frozenset(options), weights, ignores, choices or {}, *switches)
        LAYER_RULES.update(dict.fromkeys(kinds, rule))
        return function

    return register
