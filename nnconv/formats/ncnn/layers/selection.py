"""Where, which ncnn lacks."""

from __future__ import annotations

from math import inf

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.lowering import lowers, respells
from nnconv.formats.ncnn.net import Net
from nnconv.ir import FLOAT32, Node, Trait, Type, Value
from nnconv.ir.sizes import product
from nnconv.ops.define import op
from nnconv.rewrite import Replacement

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


@op(Trait.ELEMENTWISE, fold=lambda x: np.fmax(x, -inf))
def WithoutNaN(x: Value) -> Type:
    """NaN becomes the lowest number."""
    return x.type


@lowers(WithoutNaN)
def without_nan(net: Net, node: Node, x: Value) -> Value:
    """BinaryOp treats NaN differently from one CPU to the next; Reduction's maximum skips it."""
    count = product(x.shape)
    column = net.blob(x, (count, 1))
    return net.layer("Reduction", [column], (count, 1), {0: 4, 1: 0, 3: [1], 4: 1, 5: 1})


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
        if node.op is not WithoutNaN and (
            Trait.ELEMENTWISE in node.op.traits or Trait.MOVES_DATA in node.op.traits
        ):
            pending += [x for x in node.inputs if x.type.dtype == value.dtype]
    return True


@respells(ops.Where)
def where_by_bounds(node: Node, build: ops.Builder) -> Replacement:
    """Push the branch not taken down to -inf. Multiplying it by 0 would turn inf into NaN."""
    condition, a, b = node.inputs
    gate = build.Mul(build.Sub(build.cast(condition, FLOAT32), 0.5), inf)
    bounded = [
        build.Min(build.cast(build.WithoutNaN(x) if _may_be_nan(x) else x, FLOAT32), bound)
        for x, bound in ((a, gate), (b, build.Neg(gate)))
    ]
    return build.cast(build.Max(*bounded), node.output.dtype)
