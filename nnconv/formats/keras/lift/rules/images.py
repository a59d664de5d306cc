"""Layers that resize, crop or augment images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.rules.core import refuse_training
from nnconv.formats.keras.lift.rules.reshaping import SAMPLINGS, resized
from nnconv.formats.keras.model import releases
from nnconv.ir import FLOAT32, Size, Value
from nnconv.ir.types import DType
from nnconv.ops import Builder, Sampling
from nnconv.sizes import maximum, minimum, static

_BOXES = ("bounding_box_format",)
_AUGMENTATIONS = (
    *("AugMix", "CutMix", "Equalization", "MixUp", "Mosaic", "RandAugment", "Solarization"),
    *("RandomBrightness", "RandomColorDegeneration", "RandomColorJitter", "RandomContrast"),
    *("RandomElasticTransform", "RandomErasing", "RandomFlip", "RandomGaussianBlur"),
    *("RandomGrayscale", "RandomHeight", "RandomHue", "RandomInvert", "RandomPerspective"),
    *("RandomPosterization", "RandomRotation", "RandomSaturation", "RandomSharpness"),
    *("RandomShear", "RandomTranslation", "RandomWidth", "RandomZoom", "MaxNumBoundingBoxes"),
)


def _on_images(
    layer: KerasLayer,
    build: Builder,
    x: Any,
    data_format: str | None,
    change: Callable[[Value], Value],
) -> Value:
    """These layers also take one image without a batch axis."""
    planar = layer.inner("2D", {}, {})
    if _image(x).rank == 3:
        y = planar.on_image(build, build.unsqueeze(x, [0]), data_format, change)
        return build.squeeze(y, [0])
    return planar.on_image(build, x, data_format, change)


def _image(x: Any) -> Value:
    if not isinstance(x, Value):
        raise UnsupportedError("it is called on labels or boxes as well as on images")
    return x


def _centre(build: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    for axis, size in enumerate(sizes, 2):
        start = (x.shape[axis] - size) // 2
        x = build.slice(x, axis, start, start + size)
    return x


def _matching_sizes(x: Value, height: int, width: int) -> list[Size]:
    """The height that gives x's width the target's aspect ratio, and the other way round."""
    return [x.shape[3] * height // width, x.shape[2] * width // height]


def _cropped_to_ratio(build: Builder, x: Value, height: int, width: int) -> Value:
    pairs = zip(x.shape[2:], _matching_sizes(x, height, width))
    return _centre(build, x, [maximum(minimum(old, new), 1) for old, new in pairs])


def resize_sampling(interpolation: str, antialias: bool) -> Sampling:
    sampling = SAMPLINGS[interpolation]
    if not antialias or interpolation in ("nearest", "area"):
        return sampling
    return sampling._replace(antialias=True, exclude_outside=True, table_steps=0)


def as_pixels(build: Builder, y: Value, dtype: DType) -> Value:
    """Keras 3 gives a resized image the type of the original."""
    if dtype.kind not in "iu":
        return y
    limits = np.iinfo(dtype)
    y = build.Trunc(y) if releases.RESIZES_TRUNCATE.followed(build.graph) else build.Round(y)
    return build.cast(build.Clip(y, low=float(limits.min), high=float(limits.max)), dtype)


@keras_layer(
    "Resizing",
    ignores=_BOXES,
    choices={"interpolation": SAMPLINGS, "fill_mode": ("constant",)},
    takes_integers=True,
)
def resizing(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    antialias: bool = False,
    data_format: str | None = None,
) -> Value:
    sampling = resize_sampling(interpolation, antialias)

    def apply(y: Value) -> Value:
        if crop_to_aspect_ratio:
            y = _cropped_to_ratio(build, y, height, width)
        elif pad_to_aspect_ratio:
            old = static(y.shape[2:], "the size to pad")
            new = static(_matching_sizes(y, height, width), "the size to pad")
            pads = [(max(b - a, 0) // 2,) * 2 for a, b in zip(old, new)]
            y = build.Pad(y, pads=((0, 0), (0, 0), *pads), value=float(fill_value))
        return resized(build, y, (height, width), sampling)

    y = _on_images(layer, build, build.cast(_image(x), FLOAT32), data_format, apply)
    return y if layer.generation < 3 else as_pixels(build, y, x.dtype)


@keras_layer("CenterCrop", "RandomCrop", ignores=(*_BOXES, "rng_type"))
def crop(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    height: int,
    width: int,
    data_format: str | None = None,
    training: Any = None,
) -> Value:
    is_random = layer.kind == "RandomCrop"
    refuse_training(is_random and training and layer.generation < 3)

    def apply(y: Value) -> Value:
        if y.shape[2:] == (height, width):
            return build.Identity(y)
        if is_random and layer.generation >= 3:
            raise UnsupportedError(
                "at inference some releases of Keras 3 crop and others do nothing; "
                "replace it with CenterCrop or Resizing, or remove it"
            )
        if not is_random:
            rows, columns = static(y.shape[2:], "the size to crop")
            if rows >= height and columns >= width:
                return _centre(build, y, (height, width))
        elif releases.RANDOM_CROP_RESIZES_FIRST.followed(build.graph):
            rows, columns = static(y.shape[2:], "the size to crop")
            covering = max(width * rows // columns, height), max(height * columns // rows, width)
            y = resized(build, y, covering, SAMPLINGS["bilinear"])
            return _centre(build, y, (height, width))
        y = _cropped_to_ratio(build, y, height, width)
        return resized(build, y, (height, width), SAMPLINGS["bilinear"])

    return _on_images(layer, build, x, data_format, apply)


@keras_layer(*_AUGMENTATIONS, reads_all=True)
def augmentation(layer: KerasLayer, build: Builder, x: Value, **call: Any) -> Value:
    """Keras 3 records these layers' default, training=True, and overrides it to predict."""
    refuse_training(call.get("training") and layer.generation < 3)
    return build.Identity(_image(x))


@keras_layer("AutoContrast", ignores=(*_BOXES, "data_format"))
def auto_contrast(
    layer: KerasLayer, build: Builder, x: Value, *, value_range: Sequence[float] = (0, 255)
) -> Value:
    """Keras takes axes 1 and 2 whatever the data format, and leaves a flat channel as it is."""
    if _image(x).rank != 4:
        raise UnsupportedError("its input is not a batch of images")
    bottom, top = map(float, value_range)
    low = build.reduce("min", x, [1, 2])
    spread = build.Sub(build.reduce("max", x, [1, 2]), low)
    varies = build.Greater(spread, 0)
    fraction = build.Div(build.Sub(x, low), build.Where(varies, spread, 1.0))
    return build.Where(varies, build.Add(build.Mul(fraction, top - bottom), bottom), x)


@keras_layer("BilinearUpsampling")
def deeplab_upsampling(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    upsampling: int | Sequence[int] | None = None,
    size: int | Sequence[int] | None = None,
    output_size: Sequence[int] | None = None,
    data_format: str | None = None,
) -> Value:
    """DeepLab's custom layer."""
    planar, factors = layer.inner("2D", {}, {}), upsampling or size

    def apply(y: Value) -> Value:
        if output_size:
            sizes: Sequence[Size] = planar.per_axis(output_size)
        elif factors:
            sizes = [old * factor for old, factor in zip(y.shape[2:], planar.per_axis(factors))]
        else:
            raise ModelError("it has neither a factor nor an output size")
        return resized(build, y, sizes, Sampling("linear", "align_corners"))

    return planar.on_image(build, x, data_format, apply)
