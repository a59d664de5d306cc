"""`prune`: removes whatever does not change the outputs."""

from __future__ import annotations

from nnconv import Builder, Graph, Node, Rewriter, Value, apply_rules, ops, register_pass, rule
from nnconv.passes.general import fold_repeats
from nnconv.sizes import depends_on_data

_NEUTRAL = {ops.Add: 0, ops.Sub: 0, ops.Mul: 1, ops.Div: 1, ops.Pow: 1, ops.And: 1, ops.Or: 0}


@rule(ops.Identity, ops.Cast, ops.Reshape, ops.Pad, ops.Expand, ops.Tile, ops.Reduce, ops.Concat)
def same_type_is_identity(node: Node, build: Builder) -> Value | None:
    """These ops change nothing unless they change the type."""
    x = node.inputs[0]
    return x if x.type == node.output.type else None


@rule(ops.Slice)
def whole_slice(node: Node, build: Builder) -> Value | None:
    (x,) = node.inputs
    return x if node.attrs["spans"] == tuple((0, size, 1) for size in x.shape) else None


@rule(ops.MaxPool, ops.AveragePool)
def single_cell_pool(pool: Node, build: Builder) -> Value | None:
    (x,) = pool.inputs
    is_single = {*pool.attrs["kernel"], *pool.attrs["strides"]} == {1}
    return x if is_single and x.type == pool.output.type else None


@rule(ops.Resize)
def resize_to_same_size(resize: Node, build: Builder) -> Value | None:
    (x,), scales = resize.inputs, resize.attrs["scales"]
    is_same = x.type == resize.output.type and all(scale == 1 for scale in scales or ())
    return x if is_same and resize.attrs["sampling"].repeats(1) else None


@rule(*_NEUTRAL)
def neutral_operand(node: Node, build: Builder) -> Value | None:
    """x + 0, x * 1, ...  ->  x"""
    (left, right), neutral = node.inputs, _NEUTRAL[node.op]
    if right.scalar == neutral and left.type == node.output.type:
        return left
    commutes = node.op in (ops.Add, ops.Mul, ops.And, ops.Or)
    return right if commutes and left.scalar == neutral and right.type == node.output.type else None


@rule(ops.Reshape)
def merge_reshapes(reshape: Node, build: Builder) -> Value | None:
    (x,) = reshape.inputs
    if x.op is not ops.Reshape:
        return None
    return build.reshape(x.producer.inputs[0], reshape.output.shape)


@rule(ops.Slice)
def merge_slices(outer: Node, build: Builder) -> Value | None:
    """Slices of different axes are one slice."""
    (y,) = outer.inputs
    if y.op is not ops.Slice or not y.has_one_use:
        return None
    (x,), spans = y.producer.inputs, []
    for first, second, old, size in zip(
        y.producer.attrs["spans"], outer.attrs["spans"], x.shape, y.shape
    ):
        if first != (0, old, 1) and second != (0, size, 1):
            return None
        spans.append(second if first == (0, old, 1) else first)
    return build.Slice(x, spans=tuple(spans))


@rule(ops.Where)
def decided_choice(where: Node, build: Builder) -> Value | None:
    """A condition that is the same everywhere leaves nothing to choose."""
    condition, a, b = where.inputs
    while condition.op is ops.Expand:
        condition = condition.producer.inputs[0]
    if condition.const is None:
        return None
    flags = condition.const.numpy()
    if flags.any() and not flags.all():
        return None
    chosen = a if flags.all() else b
    if chosen.type != where.output.type and depends_on_data(*where.output.shape):
        return None  # only the other operands hold that size
    return build.broadcast_to(chosen, where.output.shape)


_RULES = (
    same_type_is_identity,
    whole_slice,
    single_cell_pool,
    resize_to_same_size,
    neutral_operand,
    merge_reshapes,
    merge_slices,
    decided_choice,
    *fold_repeats.RULES,
)


@register_pass("prune")
def prune(graph: Graph) -> None:
    """Remove dead nodes, dropout and other identities."""
    Rewriter(graph).erase_dead()
    apply_rules(graph, _RULES)
