"""Where, which ncnn lacks."""

from __future__ import annotations

from math import copysign, inf, isinf, isnan

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import LARGEST
from nnconv.formats.ncnn.lower.net import decomposes
from nnconv.ir import FLOAT32, Node, Trait, Value
from nnconv.rewrite import Replacement
from nnconv.sizes import product

_PARTIAL = {
    ops.Div,
    ops.Reciprocal,
    ops.Rsqrt,
    ops.Sqrt,
    ops.Log,
    ops.Log1p,
    ops.Pow,
    ops.Asin,
    ops.Acos,
    ops.Acosh,
    ops.Atanh,
    ops.Mod,
    ops.FMod,
    ops.FloorDiv,
    ops.Softmax,
    ops.Input,
}
_MAX_SEARCHED = 64


def _may_be_nan(value: Value) -> bool:
    """Whether it comes, element by element, from an input or a function with gaps in its domain."""
    if value.dtype.kind != "f":
        return False
    pending = [value]
    for _ in range(_MAX_SEARCHED):
        if not pending:
            return False
        node = pending.pop().producer
        if node.op in _PARTIAL and not (node.op is ops.Div and node.inputs[1].scalar):
            return True
        if Trait.ELEMENTWISE in node.op.traits or Trait.MOVES_DATA in node.op.traits:
            pending += [x for x in node.inputs if x.type.dtype == value.dtype]
    return True


def _larger_number(build: ops.Builder, x: Value, bound: Value) -> Value:
    """A maximum that gives `bound` where `x` is NaN.

    BinaryOp's keeps NaN on ARM, and on x86 drops it from a side that varies. Pooling3D is a plain
    loop, which ends on the last cell however the compiler orders the operands.
    """
    if x.shape != bound.shape:
        x = build.Max(x, bound)
        bound = build.Add(bound, build.cast(build.Greater(x, 0), FLOAT32))  # only broadcasts
    pair = build.concat([build.reshape(y, (1, 1, 1, 1, product(x.shape))) for y in (x, bound)], 2)
    steps = {"strides": (1, 1, 1), "dilations": (1, 1, 1), "pads": ((0, 0),) * 3}
    return build.reshape(build.MaxPool(pair, kernel=(2, 1, 1), **steps), x.shape)


@decomposes(ops.Where)
def number_or_zero(node: Node, build: ops.Builder) -> Replacement:
    """The usual mask of attention. An infinite one is made by overflow, since 0 * inf is NaN."""
    condition, a, b = node.inputs
    if node.output.dtype != FLOAT32 or condition.shape != node.output.shape:
        return None
    if a.scalar is None or b.scalar is None or 0 not in (a.scalar, b.scalar):
        return None
    if isnan(number := a.scalar or b.scalar):
        return None
    flags = build.cast(condition if a.scalar else build.Not(condition), FLOAT32)
    if isinf(number):
        return build.Mul(build.Mul(flags, copysign(LARGEST, number)), 2)
    return build.Mul(flags, number)


@decomposes(ops.Where)
def where_by_bounds(node: Node, build: ops.Builder) -> Replacement:
    """Push the branch not taken up to inf. Multiplying it by 0 would turn inf into NaN."""
    condition, a, b = node.inputs
    gate = build.Mul(build.Sub(build.cast(condition, FLOAT32), 0.5), inf)

    def bounded(branch: Value, bound: Value) -> Value:
        x = build.cast(branch, FLOAT32)
        return _larger_number(build, x, bound) if _may_be_nan(branch) else build.Max(x, bound)

    return build.cast(build.Min(bounded(a, build.Neg(gate)), bounded(b, gate)), node.output.dtype)
