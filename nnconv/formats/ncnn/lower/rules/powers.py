"""Pow. BinaryOp's is right only for positive bases."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.lower.net import Net, decomposes, lowers
from nnconv.formats.ncnn.lower.rules.arithmetic import combine, without_depth
from nnconv.ir import FLOAT32, Node, Value
from nnconv.rewrite import Replacement

_POW_CODES = (6, 9)
_TINY = float(np.finfo(np.float32).tiny)


def _is_positive(x: Value) -> bool:
    if x.const is not None:
        return bool((x.const.numpy() > 0).all())
    return x.op is ops.Max and (x.producer.inputs[1].scalar or 0) > 0


def _by_squaring(build: ops.Builder, x: Value, count: int) -> Value:
    if count == 1:
        return x
    even = build.Square(_by_squaring(build, x, count // 2))
    return build.Mul(even, x) if count % 2 else even


def _of_any_base(build: ops.Builder, base: Value, exponent: Value) -> Value:
    def both(a: Value, b: Value) -> Value:
        return build.cast(build.And(a, b), FLOAT32)

    is_zero, is_negative = build.Equal(base, 0), build.Less(base, 0)
    size = build.Max(build.Add(build.Abs(base), build.cast(is_zero, FLOAT32)), _TINY)
    y = build.Mul(
        build.Pow(size, exponent), build.Sub(1, both(is_zero, build.Greater(exponent, 0)))
    )
    y = build.Div(y, build.Sub(1, both(is_zero, build.Less(exponent, 0))))
    # 0 for even exponents and 1 for odd ones; a negative base has no other powers.
    parity = build.Mul(build.Mod(exponent, 2), build.cast(is_negative, FLOAT32))
    nan_unless_whole = build.Sqrt(build.Sub(build.Floor(parity), parity))
    return build.Mul(y, build.Add(build.Sub(1, build.Mul(parity, 2)), nan_unless_whole))


@decomposes(ops.Pow)
def exact_power(node: Node, build: ops.Builder) -> Replacement:
    base, exponent = node.inputs
    number = exponent.scalar
    if number in (2, 3, 4, 0.5):
        y = build.Sqrt(base) if number == 0.5 else _by_squaring(build, base, int(number))
        return build.reshape(y, node.output.shape)
    if base.dtype.kind != "f":
        y = build.Pow(build.cast(base, FLOAT32), build.cast(exponent, FLOAT32))
        return build.Cast(build.Round(y), to=base.dtype)
    if number is not None or _is_positive(base):
        return None
    y = _of_any_base(build, build.cast(base, FLOAT32), build.cast(exponent, FLOAT32))
    return build.cast(y, base.dtype)


@lowers(ops.Pow)
def power(net: Net, node: Node, base: Value, exponent: Value) -> Value:
    if exponent.scalar is not None:
        return net.layer(
            "Power", [without_depth(net, net.blob(base))], params={0: float(exponent.scalar)}
        )
    return combine(net, base, exponent, node.output, _POW_CODES)
