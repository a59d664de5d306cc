"""Which weights each layer has, in the order that Keras creates them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nnconv.formats.keras.architecture import LayerSpec
from nnconv.formats.keras.registry import LAYER_RULES, UnknownInnerLayer

Roles = Callable[[Mapping[str, Any]], list[str]]

_STATISTICS = ("moving_mean", "moving_variance", "moving_stddev", "renorm_mean", "renorm_stddev")


def roles_of(layer: LayerSpec) -> list[str] | None:
    """None if the layer is unknown."""
    if layer.kind == "InputLayer":
        return []
    rule = LAYER_RULES.get(layer.kind)
    try:
        return None if rule is None else rule.weights(layer.config) if rule.weights else []
    except UnknownInnerLayer:
        return None


def inner_roles(folder: str, spec: Mapping[str, Any]) -> list[str]:
    """The roles that a wrapper has for the layer that it holds."""
    rule = LAYER_RULES.get(spec["class_name"])
    if rule is None:
        raise UnknownInnerLayer(spec)
    return [f"{folder}/{role}" for role in (rule.weights(spec["config"]) if rule.weights else [])]


def is_trained(role: str) -> bool:
    return role.rpartition("/")[2] not in (*_STATISTICS, "mean", "variance", "count", "vector_u")


def with_bias(*kernels: str) -> Roles:
    return lambda config: [*kernels, *["bias"] * bool(config.get("use_bias", True))]


def gamma_and_beta(config: Mapping[str, Any]) -> list[str]:
    switches = {"gamma": "scale", "beta": "center"}
    return [role for role, switch in switches.items() if config.get(switch, True)]


def batch_statistics(config: Mapping[str, Any]) -> list[str]:
    return [*gamma_and_beta(config), *_STATISTICS[: 5 if config.get("renorm") else 2]]
