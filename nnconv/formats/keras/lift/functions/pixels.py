"""Functions that prepare images: crops, pads, colours, scaling and patches."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.functions.arguments import (
    choice,
    element_type,
    floats,
    integers,
    is_channels_first,
    number,
    sizes,
    tensor,
)
from nnconv.formats.keras.lift.functions.images import conv, spatial_steps
from nnconv.formats.keras.lift.functions.shapes import pad
from nnconv.formats.keras.lift.functions.table import function
from nnconv.ir import FLOAT32, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder
from nnconv.ops.library import algebra, indexing
from nnconv.sizes import fixed, product


@function("tf.image.crop_to_bounding_box")
def crop_to_box(
    build: Builder,
    x: Any,
    offset_height: Any,
    offset_width: Any,
    target_height: Any,
    target_width: Any,
) -> Value:
    top, left, height, width = sizes([offset_height, offset_width, target_height, target_width])
    return build.slice(build.slice(tensor(build, x), -3, top, top + height), -2, left, left + width)


@function("tf.image.rgb_to_grayscale")
def grayscale(build: Builder, x: Any) -> Value:
    value = tensor(build, x)
    choice(value.dtype.name, "dtype", "float32")
    return algebra.matmul(build, value, build.constant([[0.2989], [0.5870], [0.1140]]))


@function("ops.image.rgb_to_grayscale")
def keras_grayscale(build: Builder, x: Any, data_format: Any = None) -> Value:
    axis = -3 if is_channels_first(data_format) else -1
    return build.move_axis(grayscale(build, build.move_axis(x, axis, -1)), -1, axis)


@function("tf.image.pad_to_bounding_box")
def pad_to_box(
    build: Builder,
    x: Any,
    offset_height: Any,
    offset_width: Any,
    target_height: Any,
    target_width: Any,
) -> Value:
    value = tensor(build, x)
    top, left, height, width = sizes([offset_height, offset_width, target_height, target_width])
    rows, columns, _ = value.shape[-3:]
    margins = [top, height - rows - top, left, width - columns - left, 0, 0]
    return pad(build, value, [0, 0] * (value.rank - 3) + margins)


@function("tf.image.central_crop")
def central_crop(build: Builder, x: Any, central_fraction: Any) -> Value:
    y, fraction = tensor(build, x), number(central_fraction)
    for axis, length in zip((-3, -2), integers(y.shape[-3:-1])):
        margin = int((length - length * fraction) / 2)
        y = build.slice(y, axis, margin, length - margin)
    return y


function("tf.image.grayscale_to_rgb")(lambda build, x: indexing.tile(build, tensor(build, x), [3]))


@function("tf.image.convert_image_dtype")
def to_unit_range(build: Builder, x: Any, dtype: Any, saturate: bool = False) -> Value:
    choice(element_type(dtype).name, "dtype", "float32")
    value = tensor(build, x)
    if value.dtype == FLOAT32:
        return value
    return build.Mul(floats(build, value), 1 / np.iinfo(value.dtype).max)


@function("tf.image.per_image_standardization")
def standardized(build: Builder, x: Any) -> Value:
    value, axes = floats(build, x), (-3, -2, -1)
    least = build.Rsqrt(build.size(product(value.shape[-3:]), FLOAT32))
    deviation = build.Max(build.Sqrt(algebra.variance(build, value, axes)), least)
    return build.Div(build.Sub(value, build.reduce("mean", value, axes)), deviation)


@function("applications.imagenet_utils.preprocess_input")
def imagenet_input(build: Builder, x: Any, data_format: Any = None, mode: Any = "caffe") -> Value:
    value, axis = floats(build, x), -3 if is_channels_first(data_format) else -1

    def per_colour(*numbers: float) -> Any:
        return np.array(numbers, FLOAT32).reshape(3, *[1] * (-1 - axis))

    if choice(mode, "mode", "caffe", "tf", "torch") == "tf":
        return build.Sub(build.Div(value, 127.5), 1.0)
    if mode == "torch":
        centred = build.Sub(build.Div(value, 255.0), per_colour(0.485, 0.456, 0.406))
        return build.Div(centred, per_colour(0.229, 0.224, 0.225))
    bgr = build.concat([build.slice(value, axis, at, at + 1) for at in (2, 1, 0)], axis)
    return build.Sub(bgr, per_colour(103.939, 116.779, 123.68))


def _application_input(models: str, mode: str | None) -> None:
    """Models without a mode scale their pixels themselves."""

    @function(*[f"applications.{model}.preprocess_input" for model in models.split()])
    def apply(build: Builder, x: Any, data_format: Any = None) -> Value:
        return imagenet_input(build, x, data_format, mode) if mode else tensor(build, x)


_application_input("resnet resnet50 vgg16 vgg19", "caffe")
_application_input("densenet", "torch")
_application_input(
    "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 nasnet resnet_v2 xception", "tf"
)
_application_input("convnext efficientnet efficientnet_v2 mobilenet_v3", None)


@function("ops.image.extract_patches")
def patches(
    build: Builder,
    x: Any,
    size: Any,
    strides: Any = None,
    dilations: Any = 1,
    padding: Any = "valid",
    data_format: Any = None,
) -> Value:
    """A convolution whose every filter copies one element of its window."""
    value = floats(build, x)
    choice(value.rank, "the rank of its images", 4)
    window = spatial_steps(size, 2, data_format)
    channels = fixed(value.shape[1 if is_channels_first(data_format) else 3], "its channels")
    count = window[0] * window[1] * channels
    if count * count > MAX_MADE_ELEMENTS:
        raise UnsupportedError(f"its patches of {count:,} elements are too large")
    kernel = np.eye(count, dtype=FLOAT32).reshape(*window, channels, count)
    y = conv(build, value, kernel, strides or window, padding, data_format, dilations)
    return build.cast(y, tensor(build, x).dtype)


function("tf.image.extract_patches")(
    lambda build, x, sizes, strides, rates, padding: patches(
        build, x, sizes, strides, rates, padding
    )
)
