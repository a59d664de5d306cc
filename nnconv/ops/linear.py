"""Matrix products, and weighted layers with an activation built in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnconv.ir import Node, Op, Trait, Type, Value
from nnconv.ir.types import broadcast, same_size
from nnconv.ops.define import op, require

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def _dense_by_matmul(build: Builder, x: Value, weight: Value, bias: Value) -> Value:
    rows = build.unsqueeze(x, [0]) if x.rank == 1 else x
    y = build.Add(build.MatMul(rows, build.transpose(weight, (1, 0))), bias)
    return build.reshape(y, (*x.shape[:-1], weight.shape[0]))


@op(Trait.WEIGHTED, Trait.KEEPS_AXES, data_operands=1, expand=_dense_by_matmul)
def Dense(x: Value, weight: Value, bias: Value) -> Type:
    """x @ weight.T + bias on the last axis.

    x is (..., inputs), weight (outputs, inputs), bias (outputs,) and the result (..., outputs).
    """
    outputs, inputs = weight.shape
    same_size(x.shape[-1], inputs, "the widths of its input and its kernel")
    require(bias.shape == (outputs,), "its bias does not match its kernel")
    return Type(x.dtype, (*x.shape[:-1], outputs))


@op(fold=np.matmul)
def MatMul(a: Value, b: Value) -> Type:
    """a @ b

    a is (..., m, k), b (..., k, n) and the result (..., m, n). Leading axes broadcast.
    """
    require(a.rank >= 2 and b.rank >= 2, "its operands must be matrices")
    same_size(a.shape[-1], b.shape[-2], "the inner sizes of its operands")
    return Type(a.dtype, (*broadcast([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1]))


def channel_axis(layer: Node) -> int:
    """The axis of a weighted layer's data that its weight mixes."""
    return 1 if Trait.IMAGE in steps_of(layer)[0].op.traits else layer.output.rank - 1


class Step(NamedTuple):
    """An op and its attributes."""

    op: Op
    attrs: dict[str, Any]

    def __repr__(self) -> str:
        attrs = ", ".join(f"{key}={value!r}" for key, value in sorted(self.attrs.items()))
        return f"{self.op}({attrs})"


def _unfused(build: Builder, *operands: Value, layer: Step, activation: Step) -> Value:
    y = build.emit(layer.op, operands, layer.attrs)
    return build.emit(activation.op, y, activation.attrs)[0]


@op(data_operands=1, expand=_unfused)
def Activated(*operands: Value, layer: Step, activation: Step) -> Any:
    """activation(layer(*operands)): a weighted layer and the activation that is fused into it.

    The operands are the layer's (x, weight, bias), and each Step is an (op, attrs) pair. It is not
    linear, so no rule may fold through it. `@rule(ops.Conv, fused=True)` matches the parts inside,
    and `ops.steps_of(node)` gives them.
    """
    require(Trait.WEIGHTED in layer.op.traits, f"{layer.op} is no weighted layer")
    require(Trait.ELEMENTWISE in activation.op.traits, f"{activation.op} is no activation")
    return layer.op.apply(operands, layer.attrs)[1]


def steps_of(node: Node) -> tuple[Step, Step | None]:
    """A node's layer, and the activation that is built into it."""
    if node.op is Activated:
        return node.attrs["layer"], node.attrs["activation"]
    return Step(node.op, node.attrs), None


def with_steps(build: Builder, layer: Step, activation: Step | None, *operands: Any) -> Value:
    """The inverse of `steps_of`."""
    if activation is None:
        return build.emit(layer.op, operands, layer.attrs)[0]
    return build.Activated(*operands, layer=layer, activation=activation)


@op(Trait.KEEPS_AXES, data_operands=1, expand=lambda build, *operands: build.Dense(*operands))
def Gemm(x: Value, weight: Value, bias: Value) -> Any:
    """A Dense that a runtime should compute as one product of matrices, and not row by row.

    x is (..., inputs), weight (outputs, inputs), bias (outputs,) and the result (..., outputs).
    """
    return Dense.apply([x, weight, bias], {})[1]
