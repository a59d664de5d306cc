"""`merge-siblings`: runs narrow convolutions of one image as one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from nnconv import Graph, Node, Rewriter, ops, register_pass
from nnconv.passes.ncnn.kernels import PACK

_MAX_SIBLINGS = 16
_MIN_INPUTS = 64
"""With fewer input channels, splitting the result costs more than is saved."""


@register_pass("merge-siblings")
def merge_siblings(graph: Graph, *, max_channels: int = 32) -> None:
    """Run narrow convolutions of one image as one, and split its result."""
    families: dict[Hashable, list[Node]] = {}
    for node in graph:
        if node.op in (ops.Conv, ops.Activated) and _is_narrow(node, max_channels):
            key = (node.inputs[0], node.inputs[1].shape[1:], repr(ops.steps_of(node)))
            families.setdefault(key, []).append(node)
    for family in families.values():
        if 1 < len(family) <= _MAX_SIBLINGS:
            _merge(graph, family)


def _is_narrow(node: Node, max_channels: int) -> bool:
    """A narrow layer spends its time rearranging its input, which siblings can share."""
    (op, attrs), _ = ops.steps_of(node)
    x, weight, bias = node.inputs
    if op is not ops.Conv or len(x.uses) < 2 or x.rank != 4 or attrs["group"] != 1:
        return False
    if weight.const is None or bias.const is None or node.refusal or not node.is_used:
        return False
    outputs, inputs, *kernel = weight.const.shape
    widest = max_channels // 2 if kernel == [1, 1] else max_channels
    return inputs >= _MIN_INPUTS and outputs % PACK == 0 and outputs <= widest


def _merge(graph: Graph, family: Sequence[Node]) -> None:
    first = family[0]
    build = Rewriter(graph, first.origins)
    parameters = [build.concat([node.inputs[i] for node in family], 0) for i in (1, 2)]
    merged = build.like(first, first.inputs[0], *parameters)
    olds = [node.output for node in family]
    parts = build.split(merged, 1, [old.shape[1] for old in olds])
    build.replace(olds, parts, f"merging {first.name!r} with its siblings")
