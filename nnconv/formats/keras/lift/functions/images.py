"""Convolutions, pools and other functions of windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnconv.formats.keras.lift.functions.arguments import (
    choice,
    floats,
    integer,
    integers,
    is_channels_first,
    number,
)
from nnconv.formats.keras.lift.functions.shapes import pad
from nnconv.formats.keras.lift.functions.table import function
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.ops.library import windows
from nnconv.sizes import fixed


def on_image(build: Builder, x: Any, data_format: Any, change: Callable[[Value], Value]) -> Value:
    value = floats(build, x)
    is_first = is_channels_first(data_format)
    return change(value) if is_first else windows.on_channels_last(build, value, change)


def spatial_steps(item: Any, rank: int, data_format: Any) -> tuple[int, ...]:
    """One number for each spatial axis, from one, that many, or one for every axis."""
    steps = integers(1 if item is None else item)
    if len(steps) == rank + 2:
        batch, channel, *space = (
            steps if is_channels_first(data_format) else (steps[0], steps[-1], *steps[1:-1])
        )
        choice((batch, channel), "a window over the batch or channels", (1, 1))
        return tuple(space)
    return steps * rank if len(steps) == 1 else steps


def _padding(padding: Any) -> str:
    return choice(padding, "padding", "valid", "same", "causal")


@function("K.conv1d K.conv2d K.conv3d ops.conv tf.conv2d tf.conv3d tf.convolution")
def conv(
    build: Builder,
    x: Any,
    kernel: Any,
    strides: Any = 1,
    padding: Any = "valid",
    data_format: Any = None,
    dilations: Any = 1,
) -> Value:
    weight = floats(build, kernel)
    rank = weight.rank - 2
    weight = build.transpose(weight, (rank + 1, rank, *range(rank)))
    steps, gaps = (spatial_steps(item, rank, data_format) for item in (strides, dilations))

    def apply(x: Value) -> Value:
        group = fixed(x.shape[1] // weight.shape[1], "the number of channels")
        bias = build.full(weight.shape[:1], 0)
        return windows.convolve(build, x, weight, bias, steps, gaps, _padding(padding), group)

    return on_image(build, x, data_format, apply)


@function("v1.conv2d v1.conv1d")
def legacy_conv(
    build: Builder,
    x: Any,
    kernel: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: Any = None,
    data_format: Any = None,
    dilations: Any = 1,
    *,
    stride: Any = None,
) -> Value:
    return conv(build, x, kernel, strides or stride, padding, data_format, dilations)


function("tf.conv1d")(
    lambda build, x, kernel, stride, padding, data_format=None, dilations=1: conv(
        build, x, kernel, stride, padding, data_format, dilations
    )
)


@function("tf,K.depthwise_conv2d ops.depthwise_conv")
def depthwise_conv(
    build: Builder,
    x: Any,
    kernel: Any,
    strides: Any = 1,
    padding: Any = "valid",
    data_format: Any = None,
    dilations: Any = 1,
) -> Value:
    weight = floats(build, kernel)
    grouped = build.reshape(weight, (*weight.shape[:-2], 1, -1))
    return conv(build, x, grouped, strides, padding, data_format, dilations)


@function("K.separable_conv2d ops.separable_conv")
def separable_conv(
    build: Builder,
    x: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: Any = "valid",
    data_format: Any = None,
    dilations: Any = 1,
) -> Value:
    y = depthwise_conv(build, x, depthwise_kernel, strides, padding, data_format, dilations)
    return conv(build, y, pointwise_kernel, data_format=data_format)


@function("K.pool2d K.pool3d")
def pool(
    build: Builder,
    x: Any,
    window: Any,
    strides: Any = 1,
    padding: Any = "valid",
    data_format: Any = None,
    pool_mode: str = "max",
) -> Value:
    kind = "max" if choice(pool_mode, "pool_mode", "max", "avg") == "max" else "mean"

    def apply(x: Value) -> Value:
        kernel = spatial_steps(window, x.rank - 2, data_format)
        steps = kernel if strides is None else spatial_steps(strides, x.rank - 2, data_format)
        return windows.pool(build, x, kind, kernel, steps, _padding(padding))

    return on_image(build, x, data_format, apply)


def _pools(names: str, mode: str) -> None:
    function(names)(
        lambda build, x, window, strides=None, padding="valid", data_format=None: pool(
            build, x, window, strides, padding, data_format, mode
        )
    )


_pools("tf,ops.max_pool tf.max_pool1d tf.max_pool2d tf.max_pool3d", "max")
_pools("ops.average_pool tf.avg_pool tf.avg_pool1d tf.avg_pool2d tf.avg_pool3d", "avg")


def _blocks(name: str, op: str) -> None:
    @function(f"tf,ops.{name}")
    def apply(build: Builder, x: Any, block_size: Any, data_format: Any = None) -> Value:
        make, block = getattr(build, op), integer(block_size)
        return on_image(build, x, data_format, lambda x: make(x, block=block))


_blocks("depth_to_space", "DepthToSpace")
_blocks("space_to_depth", "SpaceToDepth")


@function("K.spatial_2d_padding")
def spatial_padding(
    build: Builder, x: Any, padding: Any = ((1, 1), (1, 1)), data_format: Any = None
) -> Value:
    return on_image(build, x, data_format, lambda x: pad(build, x, [0, 0, 0, 0, padding]))


@function("tf.lrn tf.local_response_normalization")
def local_response(
    build: Builder, x: Any, depth_radius: Any = 5, bias: Any = 1, alpha: Any = 1, beta: Any = 0.5
) -> Value:
    """TensorFlow sums the squares that the core op averages."""
    size = 2 * integer(depth_radius) + 1
    options = {"alpha": number(alpha) * size, "beta": number(beta), "bias": number(bias)}
    return on_image(build, x, None, lambda x: build.LRN(x, size=size, **options))
