"""`merge-projections`: runs a transformer's Dense layers on one input as one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from nnconv import Graph, Node, Rewriter, Trait, Value, ops, register_pass
from nnconv.sizes import is_static
from nnconv.tensor import concatenate


@register_pass("merge-projections")
def merge_projections(graph: Graph) -> None:
    """Run the projections of attention, or the two of a gated layer, as one Dense."""
    families: dict[Hashable, list[Node]] = {}
    for node in graph:
        if node.op is ops.Dense and _can_merge(node) and (role := _role(node.output)):
            families.setdefault((node.inputs[0], role), []).append(node)
    for family in families.values():
        if len(family) > 1:
            _merge(graph, sorted(family, key=lambda node: node.position))


def _can_merge(dense: Node) -> bool:
    x, *parameters = dense.inputs
    is_constant = all(value.const is not None for value in parameters)
    return is_constant and x.rank > 2 and not dense.refusal


def _reader(value: Value) -> Node | None:
    return next(iter(value.uses))[0] if value.has_one_use else None


def _heads(projection: Value) -> Value | None:
    """The projection as (..., heads, width), if it is read only so."""
    reshape = _reader(projection)
    if reshape is None or reshape.op is not ops.Reshape:
        return None
    shape = reshape.output.shape
    return reshape.output if shape[:-2] == projection.shape[:-1] and is_static(shape[-2:]) else None


def _role(projection: Value) -> Hashable:
    """What siblings share: the width of their heads, or the product in which they meet."""
    if heads := _heads(projection):
        return heads.shape[-1]
    reader = _reader(projection)
    if reader and Trait.ELEMENTWISE in reader.op.traits and len(reader.inputs) == 1:
        reader = _reader(reader.output)
    return reader if reader and reader.op is ops.Mul else None


def _merge(graph: Graph, family: Sequence[Node]) -> None:
    """The result is split as late as it can be, so that the moves before that are made once."""
    first = family[0]
    build = Rewriter(graph, tuple({origin: None for node in family for origin in node.origins}))
    parameters = [
        concatenate([node.inputs[position].producer.attrs["value"] for node in family])
        for position in (1, 2)
    ]
    merged = build.Dense(first.inputs[0], *parameters)
    olds, axis = [node.output for node in family], merged.rank - 1
    if heads := list(filter(None, map(_heads, olds))):
        width = heads[0].shape[-1]
        olds = heads
        merged = build.reshape(merged, (*merged.shape[:-1], merged.shape[-1] // width, width))
        moves = [node for node in map(_reader, olds) if node and node.op is ops.Transpose]
        if len(moves) == len(olds) and len({node.attrs["perm"] for node in moves}) == 1:
            olds, axis = [node.output for node in moves], moves[0].attrs["perm"].index(axis)
            merged = build.like(moves[0], merged)
    parts = build.split(merged, axis, [old.shape[axis] for old in olds])
    build.replace(olds, parts, f"merging {first.name!r} with its siblings")
