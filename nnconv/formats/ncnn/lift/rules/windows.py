"""Convolutions and pools, in one, two and three dimensions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.file.layouts import CONVOLUTIONS, DECONVOLUTIONS, GROUPED
from nnconv.formats.ncnn.file.vocabulary import (
    CONV_AFTER,
    CONV_BEFORE,
    CONV_DILATION,
    CONV_STRIDE,
    KERNEL,
    LARGEST,
    OUTPUT_PAD,
    POOL_AFTER,
    POOL_BEFORE,
    POOL_STRIDE,
    POOLING_LAYERS,
    SAME_PADS,
    UNSET,
)
from nnconv.formats.ncnn.lift.registry import NcnnNode, blob_rank, exact, lifts
from nnconv.formats.ncnn.lift.rules.elementwise import fused_activation
from nnconv.formats.ncnn.lift.rules.quantised import input_of, output_of, weight_of
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder, Padding, Pads, Steps
from nnconv.ops.builder import Operand
from nnconv.sizes import at_most, fixed, is_fixed, static

_POOLS = {kind: axes for axes, kind in POOLING_LAYERS.items()}
_SAME_UPPER, _SAME_LOWER = SAME_PADS.values()
_ADAPTIVE_SIZE = (8, 18, 28)


def _steps(layer: NcnnNode, axes: int, keys: Sequence[int], default: int) -> Steps:
    """The ids start with the width's, which is the default of the others."""
    return tuple(layer(key, layer(keys[0], default)) for key in reversed(keys[:axes]))


def _pads(layer: NcnnNode, axes: int, befores: Sequence[int], afters: Sequence[int]) -> Pads:
    before = _steps(layer, axes, befores, 0)
    return tuple((n, layer(key, n)) for n, key in zip(before, reversed(afters[:axes])))


def bias_of(layer: NcnnNode, outputs: int) -> Operand:
    return layer.weight("bias") if "bias" in layer.arrays else np.zeros(outputs, FLOAT32)


def _same(x: Value, extents: Steps, strides: Steps, upper: bool) -> Padding:
    exact(upper or x.rank < 5, "ncnn misplaces this padding in three dimensions")
    return ops.same_padding(x.shape[2:], extents, strides, upper)


@lifts(*CONVOLUTIONS)
def convolution(layer: NcnnNode, build: Builder, x: Value, *computed: Value) -> Value:
    axes, is_transposed = CONVOLUTIONS[layer.kind], layer.kind in DECONVOLUTIONS
    kernel = _steps(layer, axes, KERNEL, 0)
    if layer.kind == "Convolution" and x.rank == 2 and kernel == (1, 1):  # ncnn's old shortcut
        y = convolution(layer, build, build.unsqueeze(x, [2, 3]), *computed)
        exact(y.shape[2:] == (1, 1), "it pads a vector")
        return build.squeeze(y, [2, 3])
    blob_rank(x, axes + 1)
    dilations, strides = _steps(layer, axes, CONV_DILATION, 1), _steps(layer, axes, CONV_STRIDE, 1)
    pads: Padding = _pads(layer, axes, CONV_BEFORE, CONV_AFTER)
    group = layer(7, 1) if layer.kind in GROUPED else 1
    attrs = {"strides": strides, "dilations": dilations, "group": group}
    layer.read |= {0, 5, 6}
    if "weight" in layer.arrays:
        exact(not computed, "it has weights and further inputs")
        weight = weight_of(layer, build, layer(0), -1, *kernel)
    else:
        exact(not is_transposed and layer(19), "its weights are computed")
        blob_rank(computed[0], axes + 2)
        weight, layer.stays = build.squeeze(computed[0], [0]), True
    outputs = fixed(weight.shape[0], "the number of its outputs")
    bias = build.reshape(computed[1], [outputs]) if computed[1:] else bias_of(layer, outputs)
    sides = {side for pair in pads for side in pair if isinstance(side, int)}
    if is_transposed:
        exact(min(sides) >= 0 or max(sides) <= 0, "its padding is negative")
        extras = _steps(layer, axes, OUTPUT_PAD, 0)
        exact(min(extras) >= 0, "its output padding is negative")
        crops = _pads(layer, axes, CONV_BEFORE, CONV_AFTER)
        pads = tuple((max(a, 0), max(b, 0) - extra) for (a, b), extra in zip(crops, extras))
        y = build.ConvTranspose(x, weight, bias, pads=pads, **attrs)
        return fused_activation(layer, build, y)
    if sides in ({_SAME_UPPER}, {_SAME_LOWER}):
        extents = ops.extents(ops.kernel_of(weight), dilations)
        pads = _same(x, extents, strides, _SAME_UPPER in sides)
    else:
        exact(min(sides) >= 0, "its padding is negative")
    x = input_of(layer, build, x)
    if fill := layer.number(18):
        exact(not isinstance(pads, str), "its padding depends on a free size")
        x, pads = build.Pad(x, pads=((0, 0), (0, 0), *pads), value=fill), ((0, 0),) * axes
        layer.stays = True
    y = fused_activation(layer, build, build.Conv(x, weight, bias, pads=pads, **attrs))
    return output_of(layer, build, y)


def _adaptive(layer: NcnnNode, x: Value) -> Steps:
    """The kernel, where the windows are all alike."""
    sizes = static(x.shape[2:], "the size of its input")
    wanted = _steps(layer, len(sizes), _ADAPTIVE_SIZE, 0)
    wanted = tuple(size if count == UNSET else count for size, count in zip(sizes, wanted))
    exact(all(size % n == 0 for size, n in zip(sizes, wanted)), "its windows differ in size")
    return tuple(size // count for size, count in zip(sizes, wanted))


@lifts(*_POOLS)
def pooling(layer: NcnnNode, build: Builder, x: Value) -> Value:
    axes, is_max = _POOLS[layer.kind], {0: True, 1: False}[layer(0)]
    blob_rank(x, axes + 1)
    kernel, strides = _steps(layer, axes, KERNEL, 0), _steps(layer, axes, POOL_STRIDE, 1)
    own = _pads(layer, axes, POOL_BEFORE, POOL_AFTER)
    mode, counts_pads = layer(5), bool(layer(6))
    if layer(4):
        layer.read |= {7, *_ADAPTIVE_SIZE}
        return build.reshape(build.GlobalPool(x, kind="max" if is_max else "mean"), x.shape[:2])
    pads: Padding = own
    layer.stays = mode != 1 or bool(layer(7))
    if layer(7):
        if set(_steps(layer, axes, _ADAPTIVE_SIZE, 0)) == {1}:
            return build.GlobalPool(x, kind="max" if is_max else "mean")
        kernel = strides = _adaptive(layer, x)
        pads = ((0, 0),) * axes
    elif mode in (2, 3):
        exact(not any(map(any, own)), "it has both automatic and explicit padding")
        pads, counts_pads = _same(x, kernel, strides, mode == 2), True
    else:
        exact(mode in (0, 1) and min(map(min, own)) >= 0, "its padding is not one of ncnn's")
        if mode == 0:  # a last window may hang over the end
            spans = [size + sum(pair) - k for size, pair, k in zip(x.shape[2:], own, kernel)]
            exact(not any(at_most(n, -1) for n in spans), "its window is larger than its input")
            tails = [-n % step if is_fixed(n) else step - 1 for n, step in zip(spans, strides)]
            own = tuple((before, after + tail) for (before, after), tail in zip(own, tails))
        pads = own
        if any(max(pair) >= size for pair, size in zip(own, kernel)):
            exact(is_max or counts_pads, "one of its windows may hold nothing but padding")
            x = build.Pad(x, pads=((0, 0), (0, 0), *own), value=-LARGEST if is_max else 0.0)
            pads, layer.stays = ((0, 0),) * axes, True
    attrs = {"kernel": kernel, "strides": strides, "dilations": (1,) * axes, "pads": pads}
    if is_max:
        return build.MaxPool(x, **attrs)
    return build.AveragePool(x, count_pads=counts_pads, **attrs)
