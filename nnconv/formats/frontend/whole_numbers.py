"""Rounds quotients and logarithms to the whole numbers that they stand for.

ncnn divides by way of an inexact reciprocal, so 8 / 8 can fall just short of 1 and be cut to 0. So
can log(n / 8) / log(16) * 8, which gives T5 its position buckets.
"""

from __future__ import annotations

from math import isfinite, prod

from nnconv import ops
from nnconv.ir import Value
from nnconv.ir.types import DType
from nnconv.ops import Builder

_PASSING_ON = {ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg, ops.Abs, ops.Min, ops.Max, ops.Clip}
_PASSING_ON |= {ops.Where, ops.Identity, ops.Reshape, ops.Expand, ops.Transpose}
_MAX_SEARCHED = 64
_SLACK = 2**-22
"""Above the relative error of a quotient or a logarithm, and of the few steps around it."""


def _gain(y: Value) -> float | None:
    """The factor with which y takes in a logarithm: 0 if it has only quotients, None if neither."""
    gains, paths = [], [(y, 1.0)]
    for value, gain in paths:
        node = value.producer
        if value.op in (ops.Log, ops.Log1p):
            gains.append(gain)
        elif value.op in _PASSING_ON and value.dtype.kind == "f" and len(paths) < _MAX_SEARCHED:
            if value.op is ops.Div:
                gains.append(0.0)
                gain /= abs(node.inputs[1].scalar or 1)
            elif value.op is ops.Mul:
                gain *= prod(abs(x.scalar or 1) for x in node.inputs)
            paths += [(x, gain) for x in node.inputs]
    return max(filter(isfinite, gains), default=None)


def _settled(build: Builder, y: Value, kind: str) -> Value:
    """y, moved off the edges at which the rounding jumps."""
    target = build.graph.target
    if target is None or not target.divides_inexactly or (gain := _gain(y)) is None:
        return y
    size = y if kind == "Trunc" else build.Abs(y)
    if gain:  # the relative error of a logarithm's operand is an absolute one after it
        side = build.Clip(y, low=-1.0, high=1.0) if kind == "Trunc" else build.constant(1, y.dtype)
        size = build.Add(size, build.Mul(side, gain / 3))
    slack = build.Mul(size, -_SLACK if kind == "Ceil" else _SLACK)
    # Bounded, so that an infinity or a large whole number stays itself.
    return build.Add(y, build.Clip(slack, low=-0.25, high=0.25))


def to_whole(build: Builder, x: Value, kind: str) -> Value:
    """`kind` is Floor, Ceil or Trunc."""
    return getattr(build, kind)(_settled(build, x, kind))


def cast_to(build: Builder, x: Value, dtype: DType) -> Value:
    return build.cast(_settled(build, x, "Trunc") if dtype.kind in "iu" else x, dtype)
