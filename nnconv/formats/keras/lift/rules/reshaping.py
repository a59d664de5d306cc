"""Layers that rearrange, pad, crop or enlarge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnconv.errors import ModelError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.rules.convolution import PerAxis
from nnconv.formats.keras.model import releases
from nnconv.formats.keras.model.specs import RANKS
from nnconv.ir import Size, Value
from nnconv.limits import MAX_RESIZED_LENGTH
from nnconv.ops import Builder, Pads, Sampling
from nnconv.sizes import at_most

# As tf.image.resize samples without antialiasing.
SAMPLINGS = {
    "nearest": Sampling("nearest", "tf_half_pixel_for_nn", "floor"),
    "bilinear": Sampling("linear"),
    "bicubic": Sampling("cubic", cubic_a=-0.5, exclude_outside=True, table_steps=1024),
    **{
        mode: Sampling(mode, exclude_outside=True)
        for mode in ("area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
    },
}


@keras_layer("Flatten", takes_integers=True)
def flatten(
    layer: KerasLayer, build: Builder, x: Value, *, data_format: str | None = None
) -> Value:
    if data_format == "channels_first" and x.rank > 1:
        x = build.move_axis(x, 1, -1)
    return build.reshape(x, (x.shape[0], -1))


@keras_layer("Reshape", takes_integers=True)
def reshape(layer: KerasLayer, build: Builder, x: Value, *, target_shape: Sequence[int]) -> Value:
    if not all(type(size) is int and size >= -1 for size in target_shape):
        raise ModelError(f"{target_shape} is not a shape")
    return build.reshape(x, (x.shape[0], *target_shape))


@keras_layer("Permute", takes_integers=True)
def permute(layer: KerasLayer, build: Builder, x: Value, *, dims: Sequence[int]) -> Value:
    return build.transpose(x, (0, *dims))


def _margins(layer: KerasLayer, margins: Any) -> Pads:
    """(before, after) for each spatial axis, from any of the forms that Keras accepts."""
    rank = layer.spatial_rank
    entries = [margins] * rank if isinstance(margins, int) or rank == 1 else margins
    pairs = [(entry, entry) if isinstance(entry, int) else tuple(entry) for entry in entries]
    if len(pairs) != rank or not all(type(n) is int and n >= 0 for pair in pairs for n in pair):
        raise ModelError(f"{margins} is not a margin for each of its {rank} axes")
    return tuple((before, after) for before, after in pairs)


def _all_margins(layer: KerasLayer, x: Value, margins: Any, data_format: str | None) -> Pads:
    space, none = _margins(layer, margins), ((0, 0),)
    if x.rank != len(space) + 2:
        raise ModelError(f"its input has {x.rank} axes, not {len(space) + 2}")
    return none * 2 + space if data_format == "channels_first" else none + space + none


@keras_layer(*[f"ZeroPadding{rank}" for rank in RANKS], takes_integers=True)
def zero_padding(
    layer: KerasLayer, build: Builder, x: Value, *, padding: Any, data_format: str | None = None
) -> Value:
    return build.Pad(x, pads=_all_margins(layer, x, padding, data_format))


@keras_layer(*[f"Cropping{rank}" for rank in RANKS], takes_integers=True)
def cropping(
    layer: KerasLayer, build: Builder, x: Value, *, cropping: Any, data_format: str | None = None
) -> Value:
    margins = zip(x.shape, _all_margins(layer, x, cropping, data_format))
    return build.Slice(x, spans=tuple((start, size - end, 1) for size, (start, end) in margins))


def resized(build: Builder, x: Value, sizes: Sequence[Size], sampling: Sampling) -> Value:
    if any(at_most(MAX_RESIZED_LENGTH + 1, size) for size in sizes):
        raise ModelError(f"it resizes an axis past the limit of {MAX_RESIZED_LENGTH:,}")
    is_same = x.shape[2:] == tuple(sizes) and sampling.repeats(1)
    return build.Identity(x) if is_same else build.Resize(x, sizes=tuple(sizes), sampling=sampling)


def enlarging(build: Builder, interpolation: str) -> Sampling:
    """How UpSampling2D and the backend's resize_images sample."""
    if interpolation == "bilinear" and releases.BILINEAR_FROM_THE_CORNER.followed(build.graph):
        return Sampling("linear", "asymmetric")
    if interpolation == "bilinear" and releases.TENSORFLOW_IS_UNCLEAR.holds(build.graph):
        build.graph.info.note(
            "bilinear upsampling is taken to use half-pixel centres, as from TensorFlow 1.15 on; "
            "the file does not say which TensorFlow saved it"
        )
    return SAMPLINGS[interpolation]


@keras_layer(*[f"UpSampling{rank}" for rank in RANKS], choices={"interpolation": SAMPLINGS})
def upsampling(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    size: PerAxis = 2,
    data_format: str | None = None,
    interpolation: str = "nearest",
) -> Value:
    def apply(x: Value) -> Value:
        sizes = tuple(old * factor for old, factor in zip(x.shape[2:], layer.per_axis(size)))
        return resized(build, x, sizes, enlarging(build, interpolation))

    return layer.on_image(build, x, data_format, apply)
