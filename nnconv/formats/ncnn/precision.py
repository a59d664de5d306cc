"""Keeps chosen layers in 32 bits when ncnn computes in half precision, as it does on phones."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.net import layer_op
from nnconv.formats.ncnn.vocabulary import FEATURE_MASK
from nnconv.ir import BOOL, INT32, Graph, Node, Trait

# The bits of a feature mask, each of which turns something off.
_HALF_ARITHMETIC, _HALF_STORAGE, _VULKAN = 1, 2 | 4, 16
_FULL_PRECISION = _HALF_ARITHMETIC | _HALF_STORAGE | _VULKAN

_WIDE_INTEGERS = frozenset(np.dtype(f"{kind}{size}") for kind in "iu" for size in (2, 4, 8))
_SCALING_CODES = (2, 3, 8)
_HALF_RANGE = (2.0**-14, 65504.0)


def counting_layers(core: Iterable[Node]) -> set[str]:
    """The source layers that take or give whole numbers, which float16 rounds from 2049 on."""
    counting: list[Node] = []
    for node in core:
        for value in node.outputs:
            if value.type.dtype in _WIDE_INTEGERS and node.op is not ops.Constant:
                counting += [node, *[user for user in value.users if not _tests_for_zero(user)]]
    copies: set[Node] = set()
    pending = [node for node in counting if node.op is ops.Cast]
    while pending:  # floats that are only copied before such a cast are whole numbers too
        sources = [value.producer for value in pending.pop().inputs]
        found = [n for n in sources if Trait.MOVES_DATA in n.op.traits and n not in copies]
        copies.update(found)
        pending += found
    return {_source_layer(node) for node in (*counting, *copies) if node.op is not ops.Output}


def _tests_for_zero(node: Node) -> bool:
    """As the mask of an embedding does. Rounding makes no other whole number zero."""
    return node.op is ops.Cast and node.output.dtype == BOOL


def _source_layer(node: Node) -> str:
    return node.origins[0].name if node.origins else ""


def mark_beyond_half(graph: Graph, counting: Collection[str]) -> None:
    """Exempt the layers that float16 would make wrong, not just less precise."""
    for node in graph:
        if node.op.domain and node.inputs:
            reads_ids = node.inputs[0].type.dtype == INT32
            if reads_ids or _source_layer(node) in counting or _scales_far(node):
                _exempt(graph, node)


def _scales_far(node: Node) -> bool:
    """Such as an attention mask times -1e9, which in float16 is 0 times infinity."""
    if node.op.name != "BinaryOp":
        return False
    params = node.attrs["params"]
    factor = params.get(2) if params.get(0) in _SCALING_CODES else None
    if not factor or not isinstance(factor, float):
        return False
    return not _HALF_RANGE[0] <= abs(factor) <= _HALF_RANGE[1]


def mark_named(graph: Graph, names: Collection[str]) -> None:
    """Exempt these source layers, and their weights from being stored as float16."""
    for node in graph:
        is_layer = node.inputs and node.op is not ops.Output
        if is_layer and any(origin.name in names for origin in node.origins):
            weights = [weight._replace(exact=True) for weight in node.attrs.get("weights", ())]
            graph.update(node, attrs={"weights": weights})
            _exempt(graph, node)


def widen_inputs(graph: Graph) -> None:
    """Make 32 bits reach each exempt layer of a sorted graph.

    ncnn does not widen a blob for a layer whose mask turns half precision off, and that layer
    then misreads it. It does so for DeepCopy, which takes half precision only on Vulkan.
    """
    exempt = [node for node in graph if _mask(node) & _HALF_STORAGE]
    for node in exempt:
        for position, value in enumerate(node.inputs):
            source = value.producer
            if _mask(source) & _HALF_STORAGE or source.op.name in ("Input", "DeepCopy"):
                continue
            if source.op is ops.Fanout or source.op.name == "MemoryData":
                _exempt(graph, source)
                exempt.append(source)
                continue
            attrs = {"params": {FEATURE_MASK: _VULKAN}, "weights": ()}
            copy = graph.add(layer_op("DeepCopy"), [value], attrs, [value.type], node.origins)
            graph.redirect([((node, position), copy.output)])
    if exempt:
        graph.sort()


def _mask(node: Node) -> int:
    mask = node.attrs["params"].get(FEATURE_MASK) if "params" in node.attrs else 0
    return mask if type(mask) is int else 0


def _exempt(graph: Graph, node: Node) -> None:
    mask = _mask(node) | (_VULKAN if node.op.name == "DeepCopy" else _FULL_PRECISION)
    graph.update(node, attrs={"params": node.attrs.get("params", {}) | {FEATURE_MASK: mask}})
