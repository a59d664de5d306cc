"""Finds activations that are quantised as the model runs, only to be multiplied and scaled back."""

from __future__ import annotations

import numpy as np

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
    note_floats(build.graph)
    return [operands[0], build.constant(np.float32(1)), build.constant(np.uint8(0))]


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
