"""Pools."""

from __future__ import annotations

from nnconv.errors import ModelError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.rules.convolution import PerAxis
from nnconv.formats.keras.model import releases
from nnconv.formats.keras.model.specs import RANKS
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder
from nnconv.ops.library import windows
from nnconv.sizes import ceil_divide, fixed, is_static

_KINDS = {f"MaxPooling{rank}": "max" for rank in RANKS}
_KINDS |= {f"AveragePooling{rank}": "mean" for rank in RANKS}
_MAX_CELLS = 2**12


@keras_layer(*_KINDS, choices={"padding": ("valid", "same")})
def pool(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    pool_size: PerAxis = 2,
    strides: PerAxis | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    kernel, steps = layer.per_axis(pool_size), layer.per_axis(strides or pool_size)
    window = _KINDS[layer.kind], kernel, steps, padding
    return layer.on_image(build, x, data_format, lambda x: windows.pool(build, x, *window))


@keras_layer(*[f"Global{kind}" for kind in _KINDS])
def global_pool(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    data_format: str | None = None,
    keepdims: bool = False,
    mask: object = None,
) -> Value:
    kind = _KINDS[layer.kind.removeprefix("Global")]
    if layer.kind == "GlobalAveragePooling1D" and (weights := layer.mask(x)) is not None:
        may_weigh = layer.generation < 3 or releases.POOL_WEIGHS_BY_MASKS.holds(build.graph)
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
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    output_size: PerAxis,
    data_format: str | None = None,
) -> Value:
    kind, counts = _KINDS[layer.kind.removeprefix("Adaptive")], layer.per_axis(output_size)
    if not all(0 < count <= _MAX_CELLS for count in counts):
        raise ModelError(f"its output size {output_size} is not between 1 and {_MAX_CELLS}")

    def apply(y: Value) -> Value:
        if set(counts) == {1}:
            return build.GlobalPool(y, kind=kind)
        space = y.shape[2:]
        if is_static(space) and not any(size % count for size, count in zip(space, counts)):
            kernel = tuple(size // count for size, count in zip(space, counts))
            return windows.pool(build, y, kind, kernel, kernel, "valid")
        for axis, count in enumerate(counts, 2):
            size = fixed(y.shape[axis], "the size to pool")
            ends = [(i * size // count, ceil_divide((i + 1) * size, count)) for i in range(count)]
            cells = [build.reduce(kind, build.slice(y, axis, *pair), [axis]) for pair in ends]
            y = build.concat(cells, axis)
        return y

    return layer.on_image(build, x, data_format, apply)
