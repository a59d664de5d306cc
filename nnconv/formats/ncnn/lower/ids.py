"""Finds the values that stay int32, which ncnn can only copy or look up in an Embed layer."""

from __future__ import annotations

from networkx.utils import UnionFind

from nnconv import ops
from nnconv.ir import FLOAT32, INT32, INT64, Graph, Node, Value

_WHOLE_COPIES = (ops.Identity, ops.Reshape, ops.Transpose, ops.Concat, ops.Tile, ops.Expand)


def _copies_all(node: Node) -> bool:
    if node.op is ops.Cast:
        return node.output.dtype in (INT32, INT64, FLOAT32)
    return node.op in _WHOLE_COPIES


def _copies(node: Node) -> bool:
    return not node.refusal and (_copies_all(node) or node.op in (ops.Slice, ops.Split))


def is_lookup(node: Node) -> bool:
    return node.op is ops.Gather and node.inputs[0].const is not None and node.attrs["axis"] == 0


def find_ids(graph: Graph) -> dict[Value, int]:
    """The inputs that serve as indices and their copies, each with the size of the table that
    turns it back into numbers, or 0 if no layer needs that.

    An input stays float if some of its elements are used as numbers only, since nothing bounds
    those and they need not be whole.
    """
    if not any(map(is_lookup, graph)):
        return {}
    order = graph.sorted()
    copies = [node for node in order if _copies(node)]
    bounds = _bounds(order, copies)
    copied, families = set(graph.inputs), UnionFind(graph.inputs)
    for node in copies:
        if copied.issuperset(node.inputs):
            copied.update(node.outputs)
            families.union(*node.inputs, *node.outputs)

    ids: dict[Value, int] = {}
    for family in families.to_sets():
        users = [(value, user) for value in family for user in value.users]
        numbers = {
            value
            for value, user in users
            if not is_lookup(user) and not (user.outputs and user.output in copied)
        }
        if any(is_lookup(user) for _, user in users) and all(value in bounds for value in numbers):
            ids.update({value: bounds[value] if value in numbers else 0 for value in family})
    return ids


def _bounds(order: list[Node], copies: list[Node]) -> dict[Value, int]:
    """For each value whose elements all index some table, the most rows of such a table."""
    bounds: dict[Value, int] = {}

    def note(value: Value, rows: int) -> None:
        bounds[value] = max(bounds.get(value, 0), rows)

    for node in filter(is_lookup, order):
        table = node.inputs[0].const
        assert table is not None
        note(node.inputs[1], table.shape[0])
    for node in reversed(copies):
        if _copies_all(node) and node.output in bounds:
            for value in node.inputs:
                note(value, bounds[node.output])
    for node in copies:
        if all(value in bounds for value in node.inputs):
            for value in node.outputs:
                note(value, max(bounds[source] for source in node.inputs))
    return bounds
