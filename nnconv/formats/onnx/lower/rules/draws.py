"""Random numbers. They have no seed, since nodes with one seed would draw the same numbers."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.onnx.file.types import code_of
from nnconv.formats.onnx.lower.emitter import Emitter, lowers
from nnconv.ir import INT64, Node, Shape, Value
from nnconv.sizes import is_static


@lowers(ops.RandomNormal, ops.RandomUniform)
def noise(out: Emitter, node: Node, shape: Shape) -> Value:
    if is_static(shape):
        return out.node(node.op.name, shape=list(shape))
    return out.node(f"{node.op.name}Like", out.node("ConstantOfShape", out.sizes(shape)))


@lowers(ops.Multinomial)
def multinomial(out: Emitter, node: Node, logits: Value, count: int) -> Value:
    return out.node("Multinomial", logits, sample_size=count, dtype=code_of(INT64))
