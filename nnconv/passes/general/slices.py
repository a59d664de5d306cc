"""`slices`: cuts a value once where several slices share it out."""

from __future__ import annotations

from itertools import accumulate

from nnconv import Graph, Node, Rewriter, Value, ops, register_pass
from nnconv.sizes import is_static


@register_pass("slices")
def merge_sibling_slices(graph: Graph) -> None:
    """Turn slices that share out one axis of a value into one split."""
    if not graph.can_run(ops.Split):
        return
    siblings: dict[tuple[Value, int], list[Node]] = {}
    for node in graph:
        if node.op is ops.Slice and node.is_used and (axis := _only_axis(node)) is not None:
            siblings.setdefault((node.inputs[0], axis), []).append(node)
    for (_, axis), parts in siblings.items():
        parts.sort(key=lambda part: part.attrs["spans"][axis])
        (x,), sizes = parts[0].inputs, [part.output.shape[axis] for part in parts]
        starts = [part.attrs["spans"][axis][0] for part in parts]
        if len(parts) == 1 or [*starts, x.shape[axis]] != [0, *accumulate(sizes)]:
            continue
        build = Rewriter(graph, tuple({origin: None for part in parts for origin in part.origins}))
        olds, description = [part.output for part in parts], f"merging slices at {parts[0].name!r}"
        build.replace(olds, build.split(x, axis, sizes), description)


def _only_axis(node: Node) -> int | None:
    """The axis of a slice that takes one fixed run of one axis."""
    spans, shape = node.attrs["spans"], node.inputs[0].shape
    cut = [axis for axis, size in enumerate(shape) if spans[axis] != (0, size, 1)]
    if len(cut) != 1 or not is_static(span := spans[cut[0]]):
        return None
    return cut[0] if span[2] == 1 and span[0] < span[1] else None
