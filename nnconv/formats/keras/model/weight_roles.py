"""Which weights each layer has, in the order that Keras creates them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnconv.errors import ModelError, NnconvError, UnsupportedError
from nnconv.formats.keras.model.registry import Roles, UnknownInnerLayer, rule_for
from nnconv.formats.keras.model.specs import CONV_KINDS, LOSS_KINDS, TRANSPOSED_KINDS, LayerSpec

_STATISTICS = ("moving_mean", "moving_variance", "moving_stddev", "renorm_mean", "renorm_stddev")
_UNTRAINED = (*_STATISTICS, "mean", "variance", "count", "vector_u")


def roles_of(layer: LayerSpec) -> list[str] | None:
    """None if the layer is unknown."""
    if layer.kind in LOSS_KINDS:
        return []
    rule = rule_for(layer.kind)
    try:
        return None if rule is None else rule.weights(layer.config)
    except UnknownInnerLayer:
        return None


def is_quantised(config: Mapping[str, Any]) -> bool:
    policy = str(config.get("dtype"))
    return "_from_" in policy or "Quantized" in policy or bool(config.get("quantization_config"))


def wrong_count(layer: LayerSpec, needed: int, found: int) -> NnconvError:
    """Why a file has another number of weights for a layer or nested model than it needs."""
    for leaf in layer.leaves():
        about = f"layer {leaf.name!r} ({leaf.kind})"
        if is_quantised(leaf.config):
            return UnsupportedError(f"{about} is quantised; save the model before quantize()")
        if leaf.config.get("lora_rank") and found > needed:
            return UnsupportedError(
                f"{about} has LoRA weights, which Keras merges only as it saves a .keras file"
            )
    return ModelError(
        f"layer {layer.name!r} ({layer.kind}) needs {needed} weights, "
        f"but the file has {found} for it"
    )


def inner_roles(folder: str, spec: Mapping[str, Any]) -> list[str]:
    """The roles that a wrapper has for the layer that it holds."""
    rule = rule_for(spec["class_name"])
    if rule is None:
        raise UnknownInnerLayer(spec)
    return [f"{folder}/{role}" for role in rule.weights(spec["config"])]


def has_file_order(layer: LayerSpec) -> bool:
    """Whether a plug-in names the weights of this layer, or of one that it wraps."""
    kind, config = layer.kind, layer.config
    while (rule := rule_for(kind)) and not rule.is_plugin:
        inner = config.get("layer")
        if not isinstance(inner, dict) or "class_name" not in inner:
            return False
        kind, config = inner["class_name"], inner["config"]
    return rule is not None


def is_trained(layer: LayerSpec, role: str) -> bool:
    """Files list these weights first. A plug-in's all count, which keeps them in its order."""
    return role.rpartition("/")[2] not in _UNTRAINED or has_file_order(layer)


def with_bias(*kernels: str) -> Roles:
    return lambda config: [*kernels, "bias"] if config.get("use_bias", True) else [*kernels]


def gamma_and_beta(config: Mapping[str, Any]) -> list[str]:
    switches = {"gamma": "scale", "beta": "center"}
    return [role for role, switch in switches.items() if config.get(switch, True)]


def batch_statistics(config: Mapping[str, Any]) -> list[str]:
    return [*gamma_and_beta(config), *_STATISTICS[: 5 if config.get("renorm") else 2]]


def implied_options(kind: str, role: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """The options that a weight's shape implies."""
    if len(shape) < 2:
        return {}
    *window, inner, last = shape
    if kind == "Dense" and role == "kernel":
        return {"units": last}
    if role == "recurrent_kernel" or role == "cell/recurrent_kernel":
        return {} if window else {"units": inner}
    if kind == "MultiHeadAttention" and role == "query_dense/kernel":
        return {"num_heads": inner, "key_dim": last}
    if kind == "MultiHeadAttention" and role == "value_dense/kernel":
        return {"value_dim": last}
    if role == "embeddings":
        return {"input_dim": inner, "output_dim": last}
    if role == "depthwise_kernel":
        return {"kernel_size": window, "depth_multiplier": last}
    if role == "pointwise_kernel":
        return {"filters": last}
    if kind in CONV_KINDS + TRANSPOSED_KINDS and role == "kernel":
        return {"kernel_size": window, "filters": inner if kind in TRANSPOSED_KINDS else last}
    return {}
