"""Pools."""

from __future__ import annotations

from nnconv.errors import ModelError
from nnconv.formats.keras.lift.layer import Layer
from nnconv.formats.keras.lift.layers.convolution import RANKS, PerAxis, window_padding
from nnconv.formats.keras.lift.registry import keras_layer
from nnconv.formats.keras.model import releases
from nnconv.ir import FLOAT32, Value
from nnconv.ir.sizes import ceil_divide, fixed, is_static
from nnconv.ops import Builder

_KINDS = [f"{kind}Pooling{rank}" for kind in ("Max", "Average") for rank in RANKS]
_MAX_CELLS = 2**12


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
    mask: object = None,
) -> Value:
    kind = "max" if "Max" in layer.kind else "mean"
    if layer.kind == "GlobalAveragePooling1D" and (weights := layer.mask(x)) is not None:
        may_weigh = layer.generation < 3 or releases.POOL_WEIGHS_BY_MASKS.holds(build)
        weights = mask if may_weigh and isinstance(mask, Value) else weights
        steps = 2 if data_format == "channels_first" else 1
        kept = build.unsqueeze(build.cast(weights, FLOAT32), [3 - steps])
        total, count = (
            build.reduce("sum", y, [steps], keepdims) for y in (build.Mul(x, kept), kept)
        )
        return build.Div(total, count)
    if keepdims:
        return layer.on_image(build, x, data_format, lambda x: build.GlobalPool(x, kind=kind))
    image = x if data_format == "channels_first" else build.move_axis(x, -1, 1)
    return build.reshape(build.GlobalPool(image, kind=kind), image.shape[:2])


@keras_layer(*[f"Adaptive{kind}" for kind in _KINDS])
def adaptive_pool(
    layer: Layer, build: Builder, x: Value, *, output_size: PerAxis, data_format: str | None = None
) -> Value:
    kind, counts = "max" if "Max" in layer.kind else "mean", layer.per_axis(output_size)
    if not all(0 < count <= _MAX_CELLS for count in counts):
        raise ModelError(f"its output size {output_size} is not between 1 and {_MAX_CELLS}")

    def apply(y: Value) -> Value:
        if set(counts) == {1}:
            return build.GlobalPool(y, kind=kind)
        space = y.shape[2:]
        if is_static(space) and not any(size % count for size, count in zip(space, counts)):
            kernel = tuple(size // count for size, count in zip(space, counts))
            make = build.MaxPool if kind == "max" else build.AveragePool
            pads = ((0, 0),) * len(kernel)
            return make(y, kernel=kernel, strides=kernel, dilations=layer.per_axis(1), pads=pads)
        for axis, count in enumerate(counts, 2):
            size = fixed(y.shape[axis], "the size to pool")
            ends = [(i * size // count, ceil_divide((i + 1) * size, count)) for i in range(count)]
            cells = [build.reduce(kind, build.slice(y, axis, *pair), [axis]) for pair in ends]
            y = build.concat(cells, axis)
        return y

    return layer.on_image(build, x, data_format, apply)
