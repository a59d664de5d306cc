"""Resizes as functions, with the conventions of TensorFlow 1 and 2."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.functions.arguments import (
    choice,
    floats,
    integer,
    integers,
    is_channels_first,
    sizes,
    tensor,
)
from nnconv.formats.keras.lift.functions.images import on_image
from nnconv.formats.keras.lift.functions.table import function
from nnconv.formats.keras.lift.layer import KerasLayer
from nnconv.formats.keras.lift.rules.images import as_pixels, resize_sampling, resizing
from nnconv.formats.keras.lift.rules.reshaping import SAMPLINGS, enlarging, resized
from nnconv.formats.keras.model import releases
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder, Sampling


def _resize(
    build: Builder, x: Any, size: Any, sampling: Sampling, data_format: Any = None
) -> Value:
    value = tensor(build, x)
    if value.rank == 3:
        return build.squeeze(
            _resize(build, build.unsqueeze(value, [0]), size, sampling, data_format), [0]
        )
    y = on_image(
        build,
        value,
        data_format,
        lambda x: resized(build, x, sizes(size), sampling),
    )
    return build.cast(y, value.dtype) if sampling.mode == "nearest" else y


def _sampling(method: Any, antialias: bool) -> Sampling:
    return resize_sampling(choice(method, "method", *SAMPLINGS), antialias)


@function("tf.image.resize")
def resize(
    build: Builder,
    x: Any,
    size: Any,
    method: Any = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Value:
    if releases.RESIZE_IS_TENSORFLOW_1.followed(build.graph):
        # There, the fourth argument is align_corners.
        if preserve_aspect_ratio or antialias:
            raise UnsupportedError("TensorFlow 1's resize is supported only with a size and method")
        return legacy_resize(build, x, size, method)
    if releases.TENSORFLOW_IS_UNCLEAR.holds(build.graph):
        build.graph.info.note(
            "tf.image.resize is taken to be TensorFlow 2's, with half-pixel centres; "
            "the file does not say which TensorFlow saved it"
        )
    if preserve_aspect_ratio:
        old = np.array(integers(tensor(build, x).shape[-3:-1]), FLOAT32)
        size = np.rint((np.array(integers(size), FLOAT32) / old).min() * old)
    return _resize(build, x, size, _sampling(method, antialias))


@function("ops.image.resize")
def keras_resize(
    build: Builder,
    x: Any,
    size: Any,
    interpolation: Any = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: Any = None,
) -> Value:
    if not (crop_to_aspect_ratio or pad_to_aspect_ratio):
        y = _resize(build, floats(build, x), size, _sampling(interpolation, antialias), data_format)
        return as_pixels(build, y, tensor(build, x).dtype)
    height, width = integers(size)
    return resizing(
        KerasLayer("Resizing", {}, {}, 3),
        build,
        x,
        height=height,
        width=width,
        interpolation=choice(interpolation, "interpolation", *SAMPLINGS),
        crop_to_aspect_ratio=crop_to_aspect_ratio,
        pad_to_aspect_ratio=pad_to_aspect_ratio,
        fill_mode=choice(fill_mode, "fill_mode", "constant"),
        fill_value=fill_value,
        antialias=antialias,
        data_format=data_format,
    )


@function("K.resize_images")
def enlarge(
    build: Builder,
    x: Any,
    height_factor: Any,
    width_factor: Any,
    data_format: Any,
    interpolation: Any = "nearest",
) -> Value:
    height, width = x.shape[2:] if is_channels_first(data_format) else x.shape[1:3]
    new = [height * integer(height_factor), width * integer(width_factor)]
    sampling = enlarging(build, choice(interpolation, "interpolation", *SAMPLINGS))
    return _resize(build, x, new, sampling, data_format)


def _legacy_resize(name: str, method: str) -> Callable[..., Value]:
    @function(f"v1,tf.image.resize_{name}")
    def apply(
        build: Builder,
        x: Any,
        size: Any,
        align_corners: bool = False,
        *,
        half_pixel_centers: bool = False,
    ) -> Value:
        if half_pixel_centers:
            return _resize(build, x, size, SAMPLINGS[method])
        sampling = Sampling(
            SAMPLINGS[method].mode,
            "align_corners" if align_corners else "asymmetric",
            "round_prefer_ceil" if align_corners else "floor",
            table_steps=SAMPLINGS[method].table_steps,
        )
        return _resize(build, x, size, sampling)

    return apply


_LEGACY_RESIZES = {
    method: _legacy_resize(name, method)
    for name, method in (
        ("bilinear", "bilinear"),
        ("nearest_neighbor", "nearest"),
        ("bicubic", "bicubic"),
    )
}


@function("v1,tf.image.resize_area")
def area_resize(build: Builder, x: Any, size: Any) -> Value:
    return _resize(build, x, size, _sampling("area", False))


@function("v1.image.resize v1,tf.image.resize_images")
def legacy_resize(
    build: Builder, x: Any, size: Any, method: Any = 0, align_corners: bool = False
) -> Value:
    by_code = dict(enumerate(_LEGACY_RESIZES.values())) | _LEGACY_RESIZES
    return by_code[choice(method, "method", *by_code)](build, x, size, align_corners)
