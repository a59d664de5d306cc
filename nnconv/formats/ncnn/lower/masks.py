"""Gives layers the feature masks that keep them in float32 where ncnn would use float16."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from math import prod

from nnconv import ops
from nnconv.errors import OptionError, did_you_mean
from nnconv.formats.interface import Protection
from nnconv.formats.ncnn.file.layouts import CONVOLUTIONS
from nnconv.formats.ncnn.file.vocabulary import FEATURE_MASK, layer_op
from nnconv.formats.ncnn.lower.half_layers import (
    FLOAT32_MASK,
    HALF_LAYERS,
    NO_HALF_ARITHMETIC,
    NO_HALF_STORAGE,
    NO_VULKAN,
    mask_of,
)
from nnconv.ir import INT32, Graph, Node
from nnconv.ops.costs import node_multiply_adds
from nnconv.patterns import each_pattern, matchers
from nnconv.precision.miniature import sizes_of
from nnconv.precision.plan import Plan
from nnconv.precision.rescaling import Rescaling
from nnconv.sizes import typical

_COMPUTING_LAYERS = HALF_LAYERS - {"Concat", "Crop", "Noop", "Padding", "Reshape", "Slice"}
_CHEAP_LAYERS = {"BinaryOp", "Concat", "Crop", "Interp", "LayerNorm", "MemoryData"}
_CHEAP_LAYERS |= {"Reshape", "RMSNorm", "RotaryEmbed", "Threshold", "UnaryOp"}
_MAX_CHEAP_LAYERS = 8
_PRODUCT_LAYERS = {"InnerProduct", "Gemm", "MultiHeadAttention", "RNN", "GRU", "LSTM"}


def protect(graph: Graph, plan: Plan, chosen: Protection, kept: set[str]) -> None:
    """The graph is lowered and sorted. `kept` has source layers, even those fused into others."""
    for layer in graph:
        if not layer.inputs or layer.op is ops.Output:
            continue
        _rescale(graph, layer, plan.rescaling)
        is_named = layer.name in chosen.float32 or any(o.name in kept for o in layer.origins)
        if is_named or layer.detail in plan.exact_weights:
            weights = [weight._replace(exact=True) for weight in layer.attrs.get("weights", ())]
            graph.update(layer, attrs={"weights": weights})
        if is_named or layer.detail in plan.float32 or layer.inputs[0].type.dtype == INT32:
            _mask(graph, layer, FLOAT32_MASK)
        elif layer.op.name in _COMPUTING_LAYERS and (
            layer.name in chosen.float32_sums or layer.detail in plan.float32_sums
        ):
            _mask(graph, layer, NO_HALF_ARITHMETIC)
    _widen_inputs(graph)
    graph.info.float32_share = _float32_share(graph)


def avoid_faulty_kernels(graph: Graph) -> None:
    """ncnn's arm64 float16 kernel for a depthwise 3x3 of stride 2 gets a column wrong.

    That needs channels in packs of 8, and a result whose width is 2 or 3 past a multiple of 4.
    """
    for layer in graph:
        if layer.op.name != "ConvolutionDepthWise":
            continue
        params, shape = layer.attrs["params"], layer.output.type.shape
        # Kernel, dilation and stride. A height that is left out equals the width.
        window = [params.get(key, params.get(key % 10, 1)) for key in (1, 11, 2, 12, 3, 13)]
        groups = params.get(7, 1)
        is_packed = groups == params.get(0) and groups % 8 == 0
        has_safe_width = shape and shape[-1] % 4 in (0, 1)
        if window == [3, 3, 1, 1, 2, 2] and is_packed and not has_safe_width:
            _mask(graph, layer, NO_HALF_ARITHMETIC)


def _rescale(graph: Graph, layer: Node, rescaling: Rescaling) -> None:
    """A blob that no longer holds the source's tensor loses its name."""
    if factors := rescaling.factors.get(layer.detail):
        pairs = zip(layer.attrs["weights"], factors)
        weights = [weight._replace(tensor=weight.tensor.scaled(k)) for weight, k in pairs]
        graph.update(layer, attrs={"weights": weights})
    if layer.detail in rescaling.changed:
        for blob in layer.outputs:
            blob.label = None


def named_layers(graph: Graph, patterns: Iterable[str], clean: Callable[[str], str]) -> set[str]:
    """Source layers by their own names, by those of the layers that they become, or by pattern.

    `clean` turns a source layer's name into ncnn's.
    """
    names = {origin.name for node in graph for origin in node.origins} if patterns else set()
    found: set[str] = set()
    for pattern in each_pattern(patterns, names):
        stems = (pattern, *(re.sub(end, "", pattern) for end in (r"_\d+$", r"_split(_\d+)?$")))
        tests: list[Callable[[str], object]] = [pattern.__eq__]
        tests += [lambda name, stem=stem: clean(name) == stem for stem in stems]
        matches = ({name for name in names if test(name)} for test in tests + matchers(pattern))
        if not (layers := next(filter(None, matches), None)):
            hint = did_you_mean(pattern, names)
            raise OptionError(f"no converted layer is called or matches {pattern!r}.{hint}")
        found |= layers
    return found


def _widen_inputs(graph: Graph) -> None:
    """Make 32 bits reach each float32 layer.

    ncnn does not widen a blob for a layer whose mask turns half precision off, and that layer
    then misreads it. It does so for DeepCopy, which takes half precision only on Vulkan.
    """
    wide = [node for node in graph if _mask_on(node) & NO_HALF_STORAGE]
    for node in wide:
        for position, value in enumerate(node.inputs):
            source = value.producer
            if source.op.name == "Quantize":  # its integers are the same in any precision
                continue
            if _mask_on(source) & NO_HALF_STORAGE or source.op.name in ("Input", "DeepCopy"):
                continue
            is_free = source.op is ops.Fanout or source.op.name in ("MemoryData", "Reshape")
            if is_free or _is_cheap_to_widen(source):
                _mask(graph, source, FLOAT32_MASK)
                wide.append(source)
                continue
            attrs = {"params": {FEATURE_MASK: NO_VULKAN}, "weights": ()}
            copy = graph.add(layer_op("DeepCopy"), [value], attrs, [value.type], node.origins)
            graph.redirect([((node, position), copy.output)])
    if wide:
        graph.sort()


def _is_cheap_to_widen(layer: Node, depth: int = _MAX_CHEAP_LAYERS) -> bool:
    """Whether it, and the cheap layers before it, can turn to float32 with few copies.

    One copy before a Slice serves all its parts.
    """
    if _mask_on(layer) & NO_HALF_STORAGE or layer.op.name in ("Input", "DeepCopy", "Slice"):
        return True
    is_cheap = layer.op is ops.Fanout or layer.op.name in _CHEAP_LAYERS
    if not is_cheap or not depth:
        return False
    return all(_is_cheap_to_widen(value.producer, depth - 1) for value in set(layer.inputs))


def _mask_on(layer: Node) -> int:
    return mask_of(layer.attrs.get("params", {}))


def _mask(graph: Graph, layer: Node, bits: int) -> None:
    mask = _mask_on(layer) | (bits & NO_VULKAN if layer.op.name == "DeepCopy" else bits)
    graph.update(layer, attrs={"params": layer.attrs.get("params", {}) | {FEATURE_MASK: mask}})


def _float32_share(graph: Graph) -> float:
    """Of the multiply-adds, with free sizes at a usual size."""
    masked = {layer.detail for layer in graph if _mask_on(layer) & NO_HALF_ARITHMETIC}
    if not masked:
        return 0.0
    work = {node: _multiply_adds(node) for node in {layer.detail for layer in graph} if node}
    return sum(work.get(node, 0) for node in masked) / (sum(work.values()) or 1)


def _multiply_adds(node: Node) -> int:
    """A layer that is copied from a .param uses each of its weights once at each place."""
    kind = node.op.name
    if not node.op.domain:
        return typical(count) if (count := node_multiply_adds(node)) else 0
    if kind not in CONVOLUTIONS and kind not in _PRODUCT_LAYERS:
        return 0
    sizes = sizes_of(node.output)
    places = sizes[2:] if kind in CONVOLUTIONS else sizes[:-1]
    return prod(places) * sum(weight.tensor.size for weight in node.attrs["weights"])
