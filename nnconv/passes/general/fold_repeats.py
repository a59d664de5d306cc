"""Folds what is known of ranges and of repeated values, whose sizes may be free."""

from __future__ import annotations

from nnconv import Builder, Node, Trait, Value, ops, rule
from nnconv.sizes import at_most, depends_on_data, is_static

_MAX_SEPARATE_AXES = 4
"""Some targets cannot broadcast along more."""


def _unrepeated(x: Value) -> Value:
    """What an Expand repeats."""
    if x.op is not ops.Expand:
        return x
    (source,) = x.producer.inputs
    return source if all(old in (1, new) for old, new in zip(source.shape, x.shape)) else x


@rule(Trait.ELEMENTWISE)
def repeat_last(node: Node, build: Builder) -> Value | None:
    """f(expand(x), y)  ->  expand(f(x, y)), which does less and often needs no Expand."""
    operands, shape = [*map(_unrepeated, node.inputs)], node.output.shape
    repeated = [x for x, source in zip(node.inputs, operands) if x is not source]
    if not repeated or Trait.RANDOM in node.op.traits or node.op.data_operands is not None:
        return None
    if sum(size != 1 for size in shape) > _MAX_SEPARATE_AXES:
        return None
    y = build.like(node, *operands)
    goes_away = all(Trait.ELEMENTWISE in user.op.traits for x in repeated for user in x.users)
    return build.broadcast_to(y, shape) if goes_away or y.shape == shape else None


@rule(ops.Reshape, ops.Transpose, ops.Slice, ops.Tile, ops.Expand, ops.Gather, ops.Resize)
def rearranged_number(node: Node, build: Builder) -> Value | None:
    """However a tensor of one number is rearranged, it is that number repeated."""
    x, shape = node.inputs[0], node.output.shape
    source = x.producer.inputs[0] if x.op is ops.Expand else x
    if source is x and (node.op is ops.Expand or x.dtype.kind == "f" or is_static(shape)):
        return None
    if source.const is None or not source.const.size or depends_on_data(*shape):
        return None
    numbers = source.const.numpy()
    if (numbers != numbers.flat[0]).any():
        return None
    return build.broadcast_to(build.constant(numbers.flat[0], x.dtype), shape)


@rule(ops.Greater, ops.GreaterOrEqual, ops.Less, ops.LessOrEqual)
def decided_comparison(node: Node, build: Builder) -> Value | None:
    """Such as arange(n) >= 0."""
    a, b = node.inputs if node.op in (ops.Greater, ops.GreaterOrEqual) else node.inputs[::-1]
    if a.dtype.kind != "i" or (a.const is not None and b.const is not None):
        return None
    gaps = ops.progression_of(build.Sub(a, b))
    if gaps is None or (bounds := gaps.bounds()) is None:
        return None
    needed = 1 if node.op in (ops.Greater, ops.Less) else 0
    if not (is_true := at_most(needed, bounds[0])) and not at_most(bounds[1], needed - 1):
        return None
    return build.full(node.output.shape, is_true, node.output.dtype)


@rule(ops.Gather)
def gather_of_range(gather: Node, build: Builder) -> Value | None:
    """A run of rows, as position embeddings and masks of a free length are taken."""
    (x, indices), axis = gather.inputs, gather.attrs["axis"]
    places = ops.progression_of(indices) if indices.const is None else None
    if places is None or (span := places.without_repeats().span()) is None:
        return None
    if at_most(x.shape[axis] + 1, span[1]) or (span[2] > 1 and not at_most(*span[:2])):
        return None
    shape = (*x.shape[:axis], *places.without_repeats().shape, *x.shape[axis + 1 :])
    rows = build.reshape(build.slice(x, axis, *span), shape)
    return build.broadcast_to(rows, gather.output.shape)


RULES = (rearranged_number, repeat_last, decided_comparison, gather_of_range)
