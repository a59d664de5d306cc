"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.rules.activation import axes_of
from nnconv.formats.keras.lift.rules.core import refuse_training
from nnconv.formats.keras.model import releases
from nnconv.formats.keras.model.weight_roles import batch_statistics, gamma_and_beta, inner_roles
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.ops.library import algebra
from nnconv.sizes import fixed, static


@keras_layer(
    "BatchNormalization",
    "BatchNormalizationV1",
    "SyncBatchNormalization",
    weights=batch_statistics,
    ignores=(
        *("scale", "center", "momentum", "fused", "synchronized"),
        *("renorm", "renorm_clipping", "renorm_momentum"),
    ),
    keeps_mask=True,
)
def batch_norm(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-3,
    training: Any = None,
) -> Value:
    refuse_training(training and layer.config.get("trainable", True))
    axes = axes_of(axis, x)
    sizes = [size if i in axes else 1 for i, size in enumerate(x.shape)]
    sizes = [x.shape[axes[0]]] if len(axes) == 1 else sizes
    shape = static(sizes, "the size to normalise")
    mean, variance = (
        layer.weight(f"moving_{role}", *shape).numpy() for role in ("mean", "variance")
    )
    is_fused = x.rank == 4 and axes in ([1], [3]) and layer.config.get("fused") is not False
    if epsilon < 0.99e-5 and is_fused and releases.FUSED_NORM_FLOORS_EPSILON.followed(build.graph):
        epsilon = 1.001e-5
    scale = layer.weight_or("gamma", 1, *shape).numpy() / np.sqrt(variance + np.float32(epsilon))
    shift = layer.weight_or("beta", 0, *shape).numpy() - mean * scale
    if len(axes) == 1:
        return build.BatchNorm(x, scale, shift, axis=axes[0])
    return build.Add(build.Mul(x, scale), shift)


def _layer_norm_roles(config: Mapping[str, Any]) -> list[str]:
    return ["gamma"] if config.get("rms_scaling") else gamma_and_beta(config)


@keras_layer(
    "LayerNormalization", weights=_layer_norm_roles, ignores=("scale", "center"), keeps_mask=True
)
def layer_norm(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-3,
    rms_scaling: bool = False,
) -> Value:
    axes = sorted(axes_of(axis, x)) if layer.generation >= 3 else axes_of(axis, x)

    def parameter(role: str) -> Value | None:
        if role not in layer.weights:
            return None
        stored = layer.weight(role, *[x.shape[one] for one in axes])
        shape = [size if one in axes else 1 for one, size in enumerate(x.shape)]
        return build.constant(stored.reshape(*static(shape, "the size to normalise")))

    if not rms_scaling:
        return ops.normalize(build, x, axes, float(epsilon), parameter("gamma"), parameter("beta"))
    # Despite its name, this divides by the standard deviation.
    variance = algebra.variance(build, x, axes)
    return build.Mul(build.Div(x, build.Sqrt(build.Add(variance, epsilon))), parameter("gamma"))


@keras_layer("RMSNormalization", weights=lambda config: ["scale"])
def rms_norm(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-6,
) -> Value:
    """Keras broadcasts the scale from the right, whichever the axes are."""
    scale = build.constant(layer.weights["scale"])
    return ops.normalize(build, x, axes_of(axis, x), float(epsilon), scale, centred=False)


@keras_layer(
    "GroupNormalization", weights=gamma_and_beta, ignores=("scale", "center"), keeps_mask=True
)
def group_norm(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
) -> Value:
    if layer.generation < 3 and layer.mask(x) is not None:
        raise UnsupportedError("its input carries a mask, which Keras 2 weighs the statistics by")
    image = build.move_axis(x, axis, 1)
    channels = fixed(image.shape[1], "the number of channels")
    scale, shift = layer.weight_or("gamma", 1, channels), layer.weight_or("beta", 0, channels)
    groups = channels if groups == -1 else groups
    y = build.GroupNorm(image, scale, shift, groups=groups, epsilon=float(epsilon))
    return build.move_axis(y, 1, axis)


@keras_layer("UnitNormalization", keeps_mask=True)
def unit_norm(
    layer: KerasLayer, build: Builder, x: Value, *, axis: int | Sequence[int] = -1
) -> Value:
    floors_the_square = layer.generation < 3 or releases.UNIT_NORM_FLOORS_THE_SQUARE.holds(
        build.graph
    )
    epsilon = 1e-12 if floors_the_square else 1e-24
    return build.L2Normalize(x, axes=tuple(sorted(axes_of(axis, x))), epsilon=epsilon)


def _spectral_roles(config: Mapping[str, Any]) -> list[str]:
    roles = inner_roles("layer", config["layer"])
    return [*roles[:1], "vector_u", *roles[1:]]


@keras_layer("SpectralNormalization", weights=_spectral_roles, reads_all=True, takes_integers=True)
def spectral_norm(wrapper: KerasLayer, build: Builder, x: Value, **call: Any) -> list[Value]:
    """Training leaves the kernel normalised, so inference just calls the layer."""
    refuse_training(call.get("training"))
    inner = wrapper.wrapped(wrapper.config["layer"])
    results = inner.call(build, x)
    wrapper.set_masks(*inner.output_masks)
    return results
