"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.keras.layer import Layer
from nnconv.formats.keras.layers.core import refuse_training
from nnconv.formats.keras.registry import keras_layer
from nnconv.formats.keras.weight_roles import batch_statistics
from nnconv.ir import Value
from nnconv.ir.sizes import static
from nnconv.ops import Builder


@keras_layer(
    "BatchNormalization",
    "BatchNormalizationV1",
    "SyncBatchNormalization",
    weights=batch_statistics,
    ignores=(
        *("scale", "center", "momentum", "fused", "synchronized"),
        *("renorm", "renorm_clipping", "renorm_momentum"),
    ),
)
def batch_norm(
    layer: Layer,
    build: Builder,
    x: Value,
    *,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-3,
    training: Any = None,
) -> Value:
    refuse_training(training and layer.config.get("trainable", True))
    axes = [ops.normal_axis(one, x.rank) for one in ([axis] if isinstance(axis, int) else axis)]
    sizes = [size if i in axes else 1 for i, size in enumerate(x.shape) if i in axes or axes[1:]]
    shape = static(sizes, "the size to normalise")
    mean, variance = (
        layer.weight(f"moving_{role}", *shape).numpy() for role in ("mean", "variance")
    )
    with np.errstate(all="ignore"):
        scale = layer.weight_or("gamma", 1, *shape).numpy() / np.sqrt(
            variance + np.float32(epsilon)
        )
        shift = layer.weight_or("beta", 0, *shape).numpy() - mean * scale
    if len(axes) == 1:
        return build.BatchNorm(x, scale, shift, axis=axes[0])
    return build.Add(build.Mul(x, scale), shift)
