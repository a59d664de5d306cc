"""`layout`: removes transposes by cancelling them, reordering regions and permuting weights."""

from __future__ import annotations

from nnconv import Builder, Graph, Node, Value, apply_rules, ops, register_pass, rule
from nnconv.passes.general.regions import composed, data_order, reorder_regions
from nnconv.sizes import is_static, product


@rule(ops.Transpose)
def merge_transposes(transpose: Node, build: Builder) -> Value | None:
    (x,), perm = transpose.inputs, transpose.attrs["perm"]
    if x.op is ops.Transpose:
        return build.transpose(x.producer.inputs[0], composed(x.producer.attrs["perm"], perm))
    return build.transpose(x, perm) if x.const is not None or [*perm] == sorted(perm) else None


@rule(ops.Transpose)
def transpose_as_reshape(transpose: Node, build: Builder) -> Value | None:
    (x,) = transpose.inputs
    if data_order(x.shape, transpose.attrs["perm"]) != data_order(x.shape, range(x.rank)):
        return None
    return build.reshape(x, transpose.output.shape)


@rule(ops.Dense)
def transpose_into_dense(dense: Node, build: Builder) -> Value | None:
    """dense(flatten(transpose(x)), w)  ->  dense(flatten(x), w with its columns reordered)"""
    flat, weight, bias = dense.inputs
    image = flat
    while image.op in (ops.Reshape, ops.Identity):
        if not image.has_one_use and any(user.op is not ops.Dense for user, _ in image.uses):
            return None
        image = image.producer.inputs[0]
    if image.op is not ops.Transpose or weight.const is None:
        return None
    perm, width = image.producer.attrs["perm"], flat.shape[-1]
    kept = next((axis for axis in range(image.rank) if product(image.shape[axis:]) == width), None)
    if kept is None or perm[:kept] != tuple(range(kept)) or not is_static(image.shape[kept:]):
        return None
    columns = build.reshape(weight, (weight.shape[0], *image.shape[kept:]))
    columns = build.transpose(columns, (0, *[axis - kept + 1 for axis in ops.inverse(perm)[kept:]]))
    x = build.reshape(image.producer.inputs[0], flat.shape)
    return build.Dense(x, build.reshape(columns, weight.shape), bias)


@register_pass("layout")
def layout(graph: Graph) -> None:
    """Choose the axis orders that need the fewest transposes."""
    apply_rules(graph, [merge_transposes])
    while reorder_regions(graph):
        apply_rules(graph, [merge_transposes])
    apply_rules(graph, [transpose_into_dense, transpose_as_reshape])
