"""Rewrites for the windows that ONNX cannot describe, or that onnxruntime rejects or misplaces."""

from __future__ import annotations

from math import prod

import numpy as np

from nnconv import ops
from nnconv.formats.backend import windows
from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.lower.emitter import decomposes
from nnconv.ir import Node, Value
from nnconv.rewrite import Replacement
from nnconv.sizes import fixed

_FIRST_DILATED_AVERAGE = 19


def _needs_own_padding(window: Node) -> bool:
    kernel, pads, strides = windows.kernel_of(window), window.attrs["pads"], window.attrs["strides"]
    if isinstance(pads, str):
        is_dilated = set(window.attrs["dilations"]) != {1}
        return is_dilated or any(stride > size for stride, size in zip(strides, kernel))
    return window.op is not ops.Conv and any(max(pair) >= n for pair, n in zip(pads, kernel))


def _ones(build: ops.Builder, x: Value) -> Value:
    return build.full((1, 1, *x.shape[2:]), 1, x.dtype)


def _average_by_convolution(pool: Node, build: ops.Builder, x: Value) -> Value:
    count, kernel = fixed(x.shape[1], "the number of channels"), pool.attrs["kernel"]
    weight = build.constant(np.full((count, 1, *kernel), 1 / prod(kernel)), x.dtype)
    steps = {key: pool.attrs[key] for key in ("strides", "dilations")}
    zeros = build.full([count], 0, x.dtype)
    return build.Conv(x, weight, zeros, pads=windows.no_pads(len(kernel)), group=count, **steps)


@decomposes(ops.Conv, ops.MaxPool, ops.AveragePool)
def padded_beforehand(window: Node, build: ops.Builder) -> Replacement:
    is_dilated_average = window.op is ops.AveragePool and set(window.attrs["dilations"]) != {1}
    if is_dilated_average and opset_of(build.graph) < _FIRST_DILATED_AVERAGE:
        return windows.pads_apart(window, build, _average_by_convolution, _ones)
    return windows.pads_apart(window, build, ones=_ones) if _needs_own_padding(window) else None


@decomposes(ops.ConvTranspose)
def extended_afterwards(layer: Node, build: ops.Builder) -> Replacement:
    """output_padding adds less than one stride, and only at the end."""
    (x, weight, bias), pads = layer.inputs, layer.attrs["pads"]
    if all(a >= 0 and -b < stride for (a, b), stride in zip(pads, layer.attrs["strides"])):
        return None
    crops = tuple([(max(a, 0), max(b, 0)) for a, b in pads])
    y = build.like(layer, x, weight, build.full(bias.shape, 0, x.dtype), pads=crops)
    y = build.Pad(y, pads=((0, 0), (0, 0), *[(max(-a, 0), max(-b, 0)) for a, b in pads]))
    return build.Add(y, build.unsqueeze(bias, range(1, x.rank - 1)))
