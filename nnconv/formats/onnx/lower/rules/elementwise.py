"""Arithmetic, activations and reductions."""

from __future__ import annotations

from math import isfinite, pi
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.onnx.file.types import code_of
from nnconv.formats.onnx.lower.emitter import Emitter, decomposes, expands_if, lowers
from nnconv.ir import INT64, Node, Size, Value
from nnconv.ir.types import DType
from nnconv.ops.builder import moved
from nnconv.rewrite import Replacement

# Core ops with ONNX's name and attributes, by the opset that brought them.
_SAME_NAME = {
    1: "Identity Abs Neg Floor Ceil Sqrt Reciprocal Exp Log Tanh Not Relu LeakyRelu Sigmoid "
    "HardSigmoid Elu Selu Softplus Softsign MatMul",
    7: "Add Sub Mul Div Pow Equal Greater Less And Or Xor Sin Cos Tan Asin Acos Atan PRelu",
    8: "Max Min",
    9: "Sign Erf Where Sinh Cosh Asinh Acosh Atanh IsNaN",
    10: "IsInf",
    11: "Round",
    12: "GreaterOrEqual LessOrEqual Celu",
    18: "Mish",
}


def same_name(out: Emitter, node: Node, *operands: Value, **attrs: float) -> Value:
    return out.node(node.op.name, *operands, **{key: float(n) for key, n in attrs.items()})


for _since, _names in _SAME_NAME.items():
    lowers(*[ops.CORE_OPS[name] for name in _names.split()], since=_since)(same_name)


@lowers(ops.Cast)
def cast(out: Emitter, node: Node, x: Value, to: DType) -> Value:
    return out.node("Cast", x, to=code_of(to))


@expands_if(ops.Mod)
def is_float_remainder(node: Node) -> bool:
    return node.output.dtype.kind == "f"


@lowers(ops.Mod, ops.FMod, since=10)
def remainder(out: Emitter, node: Node, a: Value, b: Value) -> Value:
    return out.node("Mod", a, b, fmod=int(node.op is ops.FMod))


@lowers(ops.Clip)
def clip(out: Emitter, node: Node, x: Value, low: float, high: float) -> Value:
    bounds = [float(bound) if isfinite(bound) else None for bound in (low, high)]
    if out.opset < 11:
        return out.node("Clip", x, min=bounds[0], max=bounds[1])
    return out.node("Clip", x, *[None if n is None else out.array(n, x.dtype) for n in bounds])


@expands_if(ops.HardSwish)
def has_unusual_line(node: Node) -> bool:
    line = node.attrs["alpha"], node.attrs["beta"]
    return not np.allclose(line, (1 / 6, 0.5), rtol=1e-7, atol=0)


@lowers(ops.HardSwish, since=14)
def hard_swish(out: Emitter, node: Node, x: Value, **line: float) -> Value:
    return out.node("HardSwish", x)


@lowers(ops.Gelu, since=20)
def gelu(out: Emitter, node: Node, x: Value, approximate: bool) -> Value:
    return out.node("Gelu", x, approximate="tanh" if approximate else None)


@expands_if(ops.PRelu)
def widens_its_input(node: Node) -> bool:
    return node.inputs[0].type != node.output.type


@lowers(ops.Softmax, ops.LogSoftmax)
def softmax(out: Emitter, node: Node, x: Value, axis: int) -> Value:
    """Before opset 13 it covers every axis from its own on."""
    if out.opset >= 13 or all(size == 1 for size in x.shape[axis + 1 :]):
        return out.node(node.op.name, x, axis=axis)
    order = moved(x.rank, axis, -1)
    y = out.node(node.op.name, out.node("Transpose", x, perm=order), axis=x.rank - 1)
    return out.node("Transpose", y, perm=ops.inverse(order))


@lowers(ops.Reduce)
def reduce(out: Emitter, node: Node, x: Value, kind: str, axes: Any) -> Value:
    op_type = f"Reduce{kind.title()}"
    if out.opset >= (13 if kind == "sum" else 18):
        return out.node(op_type, x, out.sizes(axes))
    return out.node(op_type, x, axes=axes)


@lowers(ops.ArgMax)
def argmax(out: Emitter, node: Node, x: Value, axis: int, last: bool) -> Value:
    if last:
        out.require(12, "the last of several largest values")
    return out.node("ArgMax", x, axis=axis, select_last_index=last or None)


@lowers(ops.CumSum, since=11)
def running_sum(out: Emitter, node: Node, x: Value, axis: int) -> Value:
    return out.node("CumSum", x, out.array(axis, INT64))


@lowers(ops.Range, since=11)
def range_(out: Emitter, node: Node, count: Size, dtype: DType) -> Value:
    limit = out.node("Reshape", out.sizes([count]), out.sizes([]))
    y = out.node("Range", out.array(0, INT64), limit, out.array(1, INT64))
    return y if dtype == INT64 else out.node("Cast", y, to=code_of(dtype))


@decomposes(ops.Atan2)
def angle_by_quadrant(node: Node, build: ops.Builder) -> Replacement:
    y, x = node.inputs

    def is_negative(value: Value) -> Value:
        """True for -0 too."""
        return build.Less(build.Add(value, build.Reciprocal(value)), 0)

    angle = build.Atan(build.Where(build.Equal(y, 0), y, build.Div(y, x)))
    half_turn = build.Where(is_negative(y), build.constant(-pi, y.dtype), pi)
    return build.Where(is_negative(x), build.Add(angle, half_turn), angle)
