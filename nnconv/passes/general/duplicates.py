"""`cse`: computes each common subexpression once."""

from __future__ import annotations

from collections.abc import Hashable

from nnconv import Graph, Node, Rewriter, Trait, Value, ops, register_pass

_MAX_COMPARED = 16


@register_pass("cse")
def merge_duplicates(graph: Graph) -> None:
    """Compute each common subexpression once."""
    rewriter = Rewriter(graph)
    firsts: dict[Hashable, Node] = {}
    indexed: set[Node] = set()
    alike: dict[Hashable, list[Node]] = {}

    def equal_in_operands(node: Node) -> list[Node]:
        return alike.setdefault((node.op, *map(_identity, node.inputs)), [])

    for node in graph.sorted():
        may_be_random = node.op.infer is None or Trait.RANDOM in node.op.traits
        if may_be_random or node.op is ops.Fanout:
            continue
        # Most nodes differ in op or computed operands, which is the cheap part to compare.
        first = firsts.setdefault((node.op, *filter(_is_computed, node.inputs)), node)
        if first is node:
            continue
        if first not in indexed:
            indexed.add(first)
            equal_in_operands(first).append(first)
        earlier = equal_in_operands(node)
        # Sizes that only a merged node read have died with it.
        twin = next((old for old in earlier if node.attrs == old.attrs and old in graph), None)
        if twin is None:
            earlier[:] = [node, *earlier[: _MAX_COMPARED - 1]]
        else:
            rewriter.replace(node, twin.outputs, f"merging {node.name!r} into {twin.name!r}")


def _is_computed(value: Value) -> bool:
    return value.op is not ops.Constant and value.op is not ops.Sizes


def _identity(value: Value) -> Hashable:
    if value.op is ops.Sizes:
        return repr(value.producer.attrs)
    return value if value.const is None else value.const.identity()
