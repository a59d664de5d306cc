"""Finds activations that are quantised as the model runs, only to be multiplied and scaled back."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.formats.frontend.quantised import note_floats
from nnconv.formats.onnx.file.proto import pb
from nnconv.ir import Node, Value
from nnconv.ops import Builder


def unquantised(node: Node, operands: list[Value], build: Builder) -> list[Value] | None:
    """For such a DynamicQuantizeLinear: its input as it is, with a scale of 1 and a zero of 0."""
    if node.op.name != "DynamicQuantizeLinear" or len(node.outputs) != 3 or len(operands) != 1:
        return None
    integers, scale, zero = node.outputs
    products = set(integers.users)
    if set(zero.users) != products or not all(_is_product(own, node) for own in products):
        return None
    factors = [_factor_after(product) for product in products]
    if not all(factor and _is_multiple(factor[1], scale) for factor in factors):
        return None
    # Nothing but these products may see the scale.
    scalings = {factor[0] for factor in factors if factor}
    for user in set(scale.users) - scalings:
        if user.op.name != "Mul" or not set(user.output.users) <= scalings:
            return None
    if build.graph.can_run(ops.PackedDense):
        build.graph.info.note(
            "the source is quantised: matrix products keep weights that are symmetric int8, "
            "and the rest is in float"
        )
    else:
        note_floats(build.graph)
    return [operands[0], build.constant(np.float32(1)), build.constant(np.uint8(0))]


def packed_product(build: Builder, x: Value, matrix: Value, zero: Value | None) -> Value | None:
    """x @ matrix as a layer that rounds x as it runs, if the target has one for these integers."""
    is_symmetric = zero is None or (zero.const is not None and not zero.const.numpy().any())
    if matrix.const is None or matrix.rank != 2 or matrix.dtype != np.int8 or not is_symmetric:
        return None
    if x.dtype != np.float32 or x.const is not None or not build.graph.can_run(ops.PackedDense):
        return None
    inputs, outputs = matrix.const.shape
    rows = build.transpose(matrix, (1, 0))
    return build.PackedDense(
        x, rows, np.ones((outputs, 1)), np.zeros(outputs), bits=8, block=inputs
    )


def scaled_product(node: Node, operands: list[Value], build: Builder) -> list[Value] | None:
    """The Mul after such a layer gives it its scales, without which its sums may pass float16."""
    if node.op.name != "Mul" or len(operands) != 2:
        return None
    y, factor = sorted(operands, key=lambda operand: operand.const is not None)
    if (
        y.op is not ops.PackedDense
        or factor.const is None
        or factor.shape not in ((), (1,), y.shape[-1:])
    ):
        return None
    x, rows, scales, zeros = y.producer.inputs
    assert scales.const is not None
    return [
        build.like(
            y.producer, x, rows, scales.const.numpy() * factor.const.numpy().reshape(-1, 1), zeros
        )
    ]


def _is_product(product: Node, quantiser: Node) -> bool:
    integers, _, zero = quantiser.outputs
    if product.op.name not in ("MatMulInteger", "ConvInteger") or len(product.inputs) < 3:
        return False
    x, weight, x_zero = product.inputs[:3]
    return x is integers and x_zero is zero and weight.const is not None


def _factor_after(product: Node) -> tuple[Node, Value] | None:
    """The Mul in `Cast(product) * factor`, and the factor."""
    cast = product.output.users[0] if product.output.has_one_use else None
    if not cast or cast.op.name != "Cast" or cast.attrs.get("to") != pb.TensorProto.FLOAT:
        return None
    mul = cast.output.users[0] if cast.output.has_one_use else None
    if not mul or mul.op.name != "Mul" or len(mul.inputs) != 2:
        return None
    return mul, next(x for x in mul.inputs if x is not cast.output)


def _is_multiple(value: Value, scale: Value) -> bool:
    computed = [x for x in value.producer.inputs if x.const is None]
    return value is scale or (value.op.name == "Mul" and computed == [scale])
