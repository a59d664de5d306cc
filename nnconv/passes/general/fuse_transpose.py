"""`fuse-transpose`: lets the products beside a transpose do without it."""

from __future__ import annotations

from nnconv import Builder, Node, Trait, Value, ops, register_rules, rule
from nnconv.ops import Step
from nnconv.sizes import is_static, product

_MAX_STEPS = 8


def _dense_before(y: Value) -> tuple[Node, list[Node]] | None:
    """The Dense that gives only `y`, and the activations and reshapes between them, in order."""
    steps: list[Node] = []
    while y.has_one_use and len(steps) < _MAX_STEPS:
        node = y.producer
        if ops.steps_of(node)[0].op is ops.Dense:
            return (node, steps) if all(v.const is not None for v in node.inputs[1:]) else None
        if len(node.inputs) != 1 or not (y.op is ops.Reshape or Trait.ELEMENTWISE in y.op.traits):
            break
        steps, (y,) = [node, *steps], node.inputs
    return None


def _activated(build: Builder, y: Value, steps: list[Node]) -> Value:
    for step in steps:
        y = y if step.op is ops.Reshape else build.like(step, y)
    return y


@rule(ops.Transpose)
def transpose_into_rows(transpose: Node, build: Builder) -> Value | None:
    """transpose(reshape(dense(x, w)))  ->  reshape(dense(x, w with its rows reordered))"""
    (image,), perm = transpose.inputs, transpose.attrs["perm"]
    if not (found := _dense_before(image)):
        return None
    dense, steps = found
    x, *parameters = dense.inputs
    width = dense.output.shape[-1]
    kept = next((axis for axis in range(image.rank) if product(image.shape[axis:]) == width), None)
    if kept is None or perm[:kept] != tuple(range(kept)) or not is_static(image.shape[kept:]):
        return None

    def reordered(rows: Value) -> Value:
        cells = build.reshape(rows, (*image.shape[kept:], *rows.shape[1:]))
        order = [axis - kept for axis in perm[kept:]]
        cells = build.transpose(cells, [*order, *range(len(order), cells.rank)])
        return build.reshape(cells, rows.shape)

    y = _activated(build, build.like(dense, x, *map(reordered, parameters)), steps)
    return build.reshape(y, transpose.output.shape)


@rule(ops.Transpose)
def dense_as_pointwise(back: Node, build: Builder) -> Value | None:
    """A Dense over the channels of an image is a 1x1 convolution, which needs no transposes."""
    if back.attrs["perm"] != (0, 3, 1, 2) or not (found := _dense_before(back.inputs[0])):
        return None
    dense, steps = found
    rows, weight, bias = dense.inputs
    if rows.op is not ops.Transpose or any(step.op is ops.Reshape for step in steps):
        return None
    if rows.producer.attrs["perm"] != (0, 2, 3, 1) or rows.shape[0] != 1:
        return None
    attrs = {"strides": (1, 1), "dilations": (1, 1), "pads": ((0, 0), (0, 0)), "group": 1}
    operands = rows.producer.inputs[0], build.reshape(weight, (*weight.shape, 1, 1)), bias
    y = ops.with_steps(build, Step(ops.Conv, attrs), ops.steps_of(dense)[1], *operands)
    return _activated(build, y, steps)


@rule(ops.MatMul)
def transpose_into_matmul(matmul: Node, build: Builder) -> Value | None:
    a, b = matmul.inputs
    if b.op is not ops.Transpose or not build.graph.can_run(ops.RowProducts):
        return None
    is_swap = b.producer.attrs["perm"] == ops.moved(b.rank, -1, -2)
    return build.RowProducts(a, b.producer.inputs[0]) if is_swap else None


register_rules(
    "fuse-transpose",
    "Fold transposes into the Dense layers before them and the matrix products after them.",
    transpose_into_rows,
    dense_as_pointwise,
    transpose_into_matmul,
)
