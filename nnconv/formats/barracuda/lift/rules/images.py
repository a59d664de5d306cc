"""Layers that work on the height and width. Their fields give x before y."""

from __future__ import annotations

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.barracuda.file.records import Ints
from nnconv.formats.barracuda.lift.registry import (
    BarracudaLayer,
    barracuda_layer,
    known_sizes,
    per_axis,
)
from nnconv.ir import Shape, Value
from nnconv.ops import Builder, Padding, Pads, Sampling, Steps
from nnconv.ops.define import require
from nnconv.ops.library.windows import on_channels_last
from nnconv.sizes import at_most, is_fixed

_SAME_UPPER, _SAME_LOWER = -1, -2
_LEAST_EPSILON = 2.0**-126


def _y_and_x(numbers: Ints, field: str) -> Ints:
    require(len(numbers) == 2 and min(numbers) > 0, f"its {field} must be two positive numbers")
    return numbers[::-1]


def _pairs(pad: Ints) -> Pads:
    require(len(pad) == 4, "its pad must be four numbers")
    if min(pad) < 0:
        raise UnsupportedError(f"its pad {list(pad)} leaves the amounts to the runtime")
    left, top, right, bottom = pad
    return (top, bottom), (left, right)


def _padding(layer: BarracudaLayer, image: Value, kernel: Steps, strides: Steps) -> Padding:
    pad = layer.fields.pad
    if not pad or pad[0] not in (_SAME_UPPER, _SAME_LOWER):
        return _pairs(pad)
    return ops.same_padding(image.shape[2:], kernel, strides, pad[0] == _SAME_UPPER)


@barracuda_layer("Conv2D", "DepthwiseConv2D", "Conv2DTrans")
def conv(layer: BarracudaLayer, build: Builder, x: Value, kernel: Value, bias: Value) -> Value:
    weight, bias = build.transpose(kernel, (3, 2, 0, 1)), build.reshape(bias, [-1])
    strides = _y_and_x(layer.fields.stride, "stride")
    steps = {"strides": strides, "dilations": (1, 1)}

    def apply(image: Value) -> Value:
        if layer.kind != "Conv2DTrans":
            group = weight.shape[0] if layer.kind == "DepthwiseConv2D" else 1
            pads = _padding(layer, image, ops.kernel_of(weight), strides)
            return build.Conv(image, weight, bias, pads=pads, group=group, **steps)
        extras = layer.fields.pool[::-1]
        if len(extras) != 2:
            raise UnsupportedError("it leaves its output padding to the runtime")
        crops = tuple((a, b - extra) for (a, b), extra in zip(_pairs(layer.fields.pad), extras))
        return build.ConvTranspose(image, weight, bias, pads=crops, **steps)

    return on_channels_last(build, x, apply)


@barracuda_layer("MaxPool2D", "AvgPool2D")
def pool(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    make = build.MaxPool if layer.kind == "MaxPool2D" else build.AveragePool
    kernel, strides = _y_and_x(layer.fields.pool, "pool"), _y_and_x(layer.fields.stride, "stride")
    window = {"kernel": kernel, "strides": strides, "dilations": (1, 1)}
    return on_channels_last(
        build, x, lambda x: make(x, pads=_padding(layer, x, kernel, strides), **window)
    )


@barracuda_layer("GlobalMaxPool2D", "GlobalAvgPool2D")
def global_pool(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    kind = "max" if layer.kind == "GlobalMaxPool2D" else "mean"
    return on_channels_last(build, x, lambda x: build.GlobalPool(x, kind=kind))


@barracuda_layer("Upsample2D", "Resample2D")
def resize(layer: BarracudaLayer, build: Builder, x: Value, given: Value | None = None) -> Value:
    sizes: Shape
    if given is None or (layer.kind == "Upsample2D" and layer.fields.pool):
        sizes = _y_and_x(layer.fields.pool, "pool")
    else:
        sizes = per_axis(known_sizes(given))[1:3]
        require(not any(at_most(size, 0) for size in sizes), "its sizes must be positive")
    if layer.kind == "Upsample2D":
        sizes = tuple(size * factor for size, factor in zip(x.shape[1:3], sizes))
    is_linear = layer.fields.axis > 0
    sampling = Sampling("linear") if is_linear else Sampling("nearest", "asymmetric", "floor")
    return on_channels_last(build, x, lambda x: build.Resize(x, sizes=sizes, sampling=sampling))


@barracuda_layer("DepthToSpace", "SpaceToDepth")
def blocks(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    block, width = _y_and_x(layer.fields.pool, "pool")
    if block != width:
        raise UnsupportedError("its blocks are not square")
    if layer.kind == "DepthToSpace":
        require(layer.fields.axis in (0, 1), f"its mode {layer.fields.axis} is unknown")
    blocks_first = layer.kind == "SpaceToDepth" or layer.fields.axis == 0
    make = getattr(build, layer.kind)
    return on_channels_last(build, x, lambda x: make(x, block=block, blocks_first=blocks_first))


@barracuda_layer("Border2D", "Pad2DReflect", "Pad2DSymmetric", "Pad2DEdge")
def border(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    pad = layer.fields.pad
    require(len(pad) in (4, 6), "its pad must be four or six numbers")
    left, top, front, right, bottom, back = pad if len(pad) == 6 else (*pad[:2], 0, *pad[2:], 0)
    pairs = [(0, 0), (top, bottom), (left, right), (front, back)]
    mode = "constant" if layer.kind == "Border2D" else layer.kind.removeprefix("Pad2D").lower()
    pads = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    if mode in ("reflect", "symmetric"):
        y = _mirrored_once(build, x, pads, mode)
    else:
        y = build.Pad(x, pads=pads, mode=mode, value=layer.fields.beta)
    for axis, (before, after) in enumerate(pairs):
        start, stop = max(-before, 0), y.shape[axis] + min(after, 0)
        require(not at_most(stop, start), "it crops its whole input away")
        y = build.slice(y, axis, start, stop)
    return y


def _mirrored_once(build: Builder, x: Value, pads: Pads, mode: str) -> Value:
    """Past the end of the mirror image, Barracuda repeats its last cell."""
    lengths = [size - 1 if mode == "reflect" else size for size in x.shape]
    near = tuple(
        tuple(min(amount, length) if is_fixed(length) else amount for amount in pair)
        for pair, length in zip(pads, lengths)
    )
    far = tuple((before - a, after - b) for (before, after), (a, b) in zip(pads, near))
    y = build.Pad(x, pads=near, mode=mode)
    return y if near == pads else build.Pad(y, pads=far, mode="edge")


@barracuda_layer("Normalization")
def instance_norm(
    layer: BarracudaLayer, build: Builder, x: Value, scale: Value, bias: Value
) -> Value:
    if layer.axis != 3:
        raise UnsupportedError("Barracuda itself normalises only channel by channel")
    parameters = build.reshape(scale, [-1]), build.reshape(bias, [-1])
    attrs = {"groups": x.shape[3], "epsilon": layer.fields.beta or _LEAST_EPSILON}
    return on_channels_last(build, x, lambda x: build.GroupNorm(x, *parameters, **attrs))


@barracuda_layer("LRN")
def response_norm(
    layer: BarracudaLayer, build: Builder, x: Value, dataset: Value | None = None
) -> Value:
    fields, bias = layer.fields, 1.0 if dataset is None else dataset.scalar
    require(bias is not None, "its bias must be one stored number")
    attrs = {"size": fields.pool[0], "alpha": fields.alpha, "beta": fields.beta, "bias": bias}
    return on_channels_last(build, x, lambda x: build.LRN(x, **attrs))
