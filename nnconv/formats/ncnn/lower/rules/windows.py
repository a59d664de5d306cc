"""Convolutions and pools, in one, two and three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.backend import windows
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
    Param,
)
from nnconv.formats.ncnn.lower import int8
from nnconv.formats.ncnn.lower.net import Net, decomposes, lowers
from nnconv.formats.ncnn.lower.rules.linear import kernel_and_bias
from nnconv.ir import Node, Trait, Value
from nnconv.limits import MAX_PARTS
from nnconv.ops import Padding, Pads, Steps
from nnconv.ops.library.indexing import flip
from nnconv.rewrite import Replacement
from nnconv.sizes import fixed, is_fixed, static

_POOL_PAD_MODES = {"same_upper": 2, "same_lower": 3}
_FLOOR_MODE = 1
_MAX_SEPARATE_IMAGES = 32
_COMPUTED_WEIGHT = 19


def _per_axis(*pairs: tuple[Sequence[int], Sequence[int]]) -> dict[int, Param]:
    return {key: n for ids, values in pairs for key, n in zip(ids, reversed(values))}


def _image(net: Net, x: Value) -> Value:
    if x.rank - 2 not in POOLING_LAYERS:
        raise UnsupportedError(f"ncnn has no windows over {x.rank - 2} axes")
    return net.blob(x, x.shape[1:])


@decomposes(Trait.IMAGE)
def one_image_at_a_time(node: Node, build: ops.Builder) -> Replacement:
    """ncnn has no batch axis. Layers that treat channels alike take it as more channels."""
    x, *parameters = node.inputs
    batch, channels = x.shape[:2]
    if batch in (0, 1):  # lowering refuses an empty tensor
        return None
    if not parameters and node.output.shape[1] == channels:
        y = build.like(node, build.reshape(x, (1, batch * channels, *x.shape[2:])))
        return build.reshape(y, node.output.shape)
    # ncnn's 3-D layers are slow, but a layer for each image repeats the weights.
    is_many = x.rank == 3 or not is_fixed(batch) or batch > _MAX_SEPARATE_IMAGES
    if node.op in (ops.Conv, ops.ConvTranspose) and x.rank < 5 and is_many:
        return _with_batch_as_space(node, build)
    if (count := fixed(batch, "the number of images")) > MAX_PARTS:
        raise UnsupportedError(f"ncnn needs a layer for each of its {count:,} images")
    images = build.split(x, 0, [1] * count)
    return build.concat([build.like(node, image, *parameters) for image in images], 0)


def _with_batch_as_space(conv: Node, build: ops.Builder) -> Value:
    """The batch becomes a spatial axis on which the window is one cell."""
    image = build.unsqueeze(build.move_axis(conv.inputs[0], 0, 1), [0])
    y = windows.with_unit_axis(conv, build, image)
    return build.move_axis(build.squeeze(y, [0]), 1, 0)


@decomposes(ops.Conv, ops.MaxPool, ops.AveragePool)
def same_pads_of_sparse_window(node: Node, build: ops.Builder) -> Replacement:
    """ncnn's own "same" corrupts memory if a window is smaller than its stride.

    It also misplaces "same_lower" in 3-D, and cannot serve a dilated pool.
    So pad by the most that any size needs, and cut off what this size does not.
    """
    x, pads, extents = node.inputs[0], node.attrs["pads"], windows.extents_of(node)
    if not isinstance(pads, str) or windows.skips_padding(node):
        return None
    is_dense = all(extent >= stride for extent, stride in zip(extents, node.attrs["strides"]))
    if is_dense and (x.rank, pads) != (5, "same_lower") and not windows.is_dilated_pool(node):
        return None
    y = windows.padded(node, build, x, [(extent - 1, extent - 1) for extent in extents])
    for axis, (extent, (before, _)) in enumerate(zip(extents, windows.pad_amounts(node)), 2):
        start = extent - 1 - before
        y = build.slice(y, axis, start, start + x.shape[axis] + extent - 1)
    return windows.without_pads(node, build, y)


@decomposes(ops.AveragePool)
def same_average(pool: Node, build: ops.Builder) -> Replacement:
    """ncnn's "same" and our dilated pools count the padding: divide by the real cells' share."""
    (x,) = pool.inputs
    counts_anyway = isinstance(pool.attrs["pads"], str) or windows.is_dilated_pool(pool)
    if not counts_anyway or not windows.skips_padding(pool):
        return None
    ones = windows.ones_by_clipping(build, x)
    return build.Div(build.like(pool, x, count_pads=True), build.like(pool, ones, count_pads=True))


@decomposes(ops.MaxPool, ops.AveragePool)
def dilated_pool(pool: Node, build: ops.Builder) -> Replacement:
    """Combine the taps along each dilated axis, and leave the rest to a plain pool."""
    pads, kernel, dilations = (pool.attrs[key] for key in ("pads", "kernel", "dilations"))
    if not windows.is_dilated_pool(pool) or isinstance(pads, str) or max(kernel) > MAX_PARTS:
        return None
    is_max = pool.op is ops.MaxPool
    y = pool.inputs[0]
    if not ops.is_unpadded(pool):
        y = build.Pad(y, pads=((0, 0), (0, 0), *pads), value=-LARGEST if is_max else 0.0)
    for axis, (taps, gap) in enumerate(zip(kernel, dilations), 2):
        if gap > 1:
            y = windows.combined_taps(pool, build, y, axis)
            y = y if is_max else build.Div(y, taps)
    rest = tuple([1 if gap > 1 else taps for taps, gap in zip(kernel, dilations)])
    return build.like(pool, y, kernel=rest, dilations=(1,) * len(rest), pads=((0, 0),) * len(rest))


@decomposes(ops.Conv, ops.ConvTranspose)
def computed_bias(conv: Node, build: ops.Builder) -> Replacement:
    x, weight, bias = conv.inputs
    if int8.is_int8_layer(conv):
        return None
    if bias.const is not None and (weight.const is not None or not bias.const.numpy().any()):
        return None
    zeros = build.constant(np.zeros(static(bias.shape, "the number of channels")))
    y = build.like(conv, x, weight, zeros)
    return build.Add(y, build.unsqueeze(bias, range(1, x.rank - 1)))


@decomposes(ops.ConvTranspose)
def computed_transposed_kernel(conv: Node, build: ops.Builder) -> Replacement:
    """A plain convolution, with the kernel mirrored, of the input with zeros between its cells."""
    (x, weight, bias), attrs = conv.inputs, conv.attrs
    if weight.const is not None:
        return None
    extents, pads = windows.extents_of(conv), []
    for axis, (stride, extent, crop) in enumerate(zip(attrs["strides"], extents, attrs["pads"]), 2):
        x = windows.zero_stuffed(build, x, axis, stride)
        before, after = extent - 1 - crop[0], extent - stride - crop[1]
        x = build.slice(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
        pads.append((max(before, 0), max(after, 0)))
    plain = attrs | {"strides": (1,) * len(pads), "pads": tuple(pads)}
    return build.Conv(x, flip(build, weight, range(2, x.rank)), bias, **plain)


@lowers(ops.Conv, ops.ConvTranspose)
def convolution(
    net: Net,
    node: Node,
    x: Value,
    weight: Value,
    bias: Value,
    strides: Steps,
    dilations: Steps,
    pads: Padding,
    group: int,
) -> Value:
    is_int8 = int8.is_int8_layer(node)
    is_computed = weight.const is None and x.rank < 5 and not is_int8
    if is_int8:
        blobs, weights = [int8.quantised_image(net, x)], int8.int8_arrays(x, weight, bias)
    else:
        blobs, weights = [_image(net, x)], [] if is_computed else kernel_and_bias(weight, bias)
    outputs, _, *kernel = shape = static(weight.shape, "the size of its kernel")
    pairs: Pads = ((SAME_PADS[pads],) * 2,) * len(kernel) if isinstance(pads, str) else pads
    before, after = zip(*pairs)
    params = _per_axis((KERNEL, kernel), (CONV_DILATION, dilations), (CONV_STRIDE, strides))
    params |= {0: outputs, 5: int(len(weights) > 1), 6: prod(shape)}
    if is_int8:
        params |= int8.INT8_TERM
    if is_computed:
        blobs.append(net.blob(weight, shape))
        params[_COMPUTED_WEIGHT] = 1
    kind = "Convolution"
    if ops.steps_of(node)[0].op is ops.ConvTranspose:
        kind = "Deconvolution"
        params |= _per_axis((OUTPUT_PAD, [max(-pad, 0) for pad in after]))
        after = tuple(max(pad, 0) for pad in after)
    params |= _per_axis((CONV_BEFORE, before), (CONV_AFTER, after))
    if group > 1:
        kind, params[7] = kind + "DepthWise", group
    kind += "" if len(kernel) == 2 else f"{len(kernel)}D"
    return net.layer(kind, blobs, node.output.shape[1:], params, weights)


@lowers(ops.MaxPool, ops.AveragePool)
def pooling(
    net: Net,
    node: Node,
    x: Value,
    kernel: Steps,
    strides: Steps,
    dilations: Steps,
    pads: Padding,
    count_pads: bool = False,
) -> Value:
    if ops.extents(kernel, dilations) != kernel:
        raise UnsupportedError("ncnn has no dilated pooling")
    blob = _image(net, x)
    params = _per_axis((KERNEL, kernel), (POOL_STRIDE, strides))
    params[0] = int(node.op is ops.AveragePool)
    if isinstance(pads, str):
        params[5] = _POOL_PAD_MODES[pads]
    else:
        before, after = zip(*pads)
        params |= _per_axis((POOL_BEFORE, before), (POOL_AFTER, after)) | {5: _FLOOR_MODE}
    if count_pads:
        params[6] = 1
    return net.layer(POOLING_LAYERS[len(kernel)], [blob], node.output.shape[1:], params)
