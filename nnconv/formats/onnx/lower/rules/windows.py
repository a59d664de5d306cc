"""Rewrites for the windows that ONNX cannot describe, or that onnxruntime rejects or misplaces."""

from __future__ import annotations

from math import inf, prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.lower.lowering import respells
from nnconv.ir import Node, Value
from nnconv.ir.sizes import fixed, maximum
from nnconv.rewrite import Replacement

_FIRST_DILATED_AVERAGE = 19


def _kernel(window: Node) -> ops.Steps:
    return ops.kernel_of(window.inputs[1]) if window.op is ops.Conv else window.attrs["kernel"]


def _needs_own_padding(window: Node) -> bool:
    kernel, pads, strides = _kernel(window), window.attrs["pads"], window.attrs["strides"]
    if isinstance(pads, str):
        is_dilated = set(window.attrs["dilations"]) != {1}
        return is_dilated or any(stride > size for stride, size in zip(strides, kernel))
    return window.op is not ops.Conv and any(max(pair) >= n for pair, n in zip(pads, kernel))


def _pads(window: Node) -> Any:
    pads, attrs = window.attrs["pads"], window.attrs
    if not isinstance(pads, str):
        return pads
    extents = ops.extents(_kernel(window), attrs["dilations"])
    totals = [
        maximum(extent - 1 - (size - 1) % stride, 0)
        for size, extent, stride in zip(window.inputs[0].shape[2:], extents, attrs["strides"])
    ]
    return [(n // 2, (n + 1) // 2)[:: 1 if pads == "same_upper" else -1] for n in totals]


@respells(ops.Conv, ops.MaxPool, ops.AveragePool)
def padded_beforehand(window: Node, build: ops.Builder) -> Replacement:
    (x, *parameters), attrs = window.inputs, window.attrs
    is_average = window.op is ops.AveragePool
    is_missing = is_average and set(attrs["dilations"]) != {1}
    is_missing &= opset_of(build.graph) < _FIRST_DILATED_AVERAGE
    if not is_missing and not _needs_own_padding(window):
        return None
    pads, no_pads = ((0, 0), (0, 0), *_pads(window)), ((0, 0),) * (x.rank - 2)

    def slide(x: Value) -> Value:
        padded = build.Pad(x, pads=pads, value=-inf if window.op is ops.MaxPool else 0.0)
        if not is_missing:
            return build.like(window, padded, *parameters, pads=no_pads)
        count, kernel = fixed(x.shape[1], "the number of channels"), attrs["kernel"]
        weight = build.constant(np.full((count, 1, *kernel), 1 / prod(kernel)), x.dtype)
        steps = {key: attrs[key] for key in ("strides", "dilations")}
        zeros = build.full([count], 0, x.dtype)
        return build.Conv(padded, weight, zeros, pads=no_pads, group=count, **steps)

    if not is_average or attrs["count_pads"] or ops.is_unpadded(window):
        return slide(x)
    return build.Div(slide(x), slide(build.full((1, 1, *x.shape[2:]), 1, x.dtype)))


@respells(ops.ConvTranspose)
def extended_afterwards(layer: Node, build: ops.Builder) -> Replacement:
    """output_padding adds less than one stride, and only at the end."""
    (x, weight, bias), pads = layer.inputs, layer.attrs["pads"]
    if all(a >= 0 and -b < stride for (a, b), stride in zip(pads, layer.attrs["strides"])):
        return None
    crops = tuple([(max(a, 0), max(b, 0)) for a, b in pads])
    y = build.like(layer, x, weight, build.full(bias.shape, 0, x.dtype), pads=crops)
    y = build.Pad(y, pads=((0, 0), (0, 0), *[(max(-a, 0), max(-b, 0)) for a, b in pads]))
    return build.Add(y, build.unsqueeze(bias, range(1, x.rank - 1)))
