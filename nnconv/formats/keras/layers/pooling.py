"""Pools."""

from __future__ import annotations

from nnconv.formats.keras.layer import Layer
from nnconv.formats.keras.layers.convolution import RANKS, PerAxis, window_padding
from nnconv.formats.keras.registry import keras_layer
from nnconv.ir import Value
from nnconv.ops import Builder

_KINDS = [f"{kind}Pooling{rank}" for kind in ("Max", "Average") for rank in RANKS]


@keras_layer(*_KINDS, choices={"padding": ("valid", "same")})
def pool(
    layer: Layer,
    build: Builder,
    x: Value,
    *,
    pool_size: PerAxis = 2,
    strides: PerAxis | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    kernel, steps = layer.per_axis(pool_size), layer.per_axis(strides or pool_size)
    make = build.MaxPool if "Max" in layer.kind else build.AveragePool

    def apply(x: Value) -> Value:
        pads = window_padding(padding, x.shape[2:], kernel, steps)
        return make(x, kernel=kernel, strides=steps, dilations=layer.per_axis(1), pads=pads)

    return layer.on_image(build, x, data_format, apply)


@keras_layer(*[f"Global{kind}" for kind in _KINDS])
def global_pool(
    layer: Layer,
    build: Builder,
    x: Value,
    *,
    data_format: str | None = None,
    keepdims: bool = False,
) -> Value:
    kind = "max" if "Max" in layer.kind else "mean"
    if keepdims:
        return layer.on_image(build, x, data_format, lambda x: build.GlobalPool(x, kind=kind))
    image = x if data_format == "channels_first" else build.move_axis(x, -1, 1)
    return build.reshape(build.GlobalPool(image, kind=kind), image.shape[:2])
