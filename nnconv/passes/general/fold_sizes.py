"""Folds shape arithmetic whose sizes are free."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nnconv import Builder, Node, Op, Replacement, Size, Trait, ops, rule
from nnconv.ops import Ratio
from nnconv.sizes import at_most, ceil_divide, is_fixed, is_static, maximum, minimum
from nnconv.tensor import Strided


class _UndecidedError(Exception):
    """The result depends on the free sizes in a way that a size cannot express."""


def _add(a: Ratio, b: Ratio) -> Ratio:
    return Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom)


def _subtract(a: Ratio, b: Ratio) -> Ratio:
    return _add(a, Ratio(-b.top, b.bottom))


def _multiply(a: Ratio, b: Ratio) -> Ratio:
    if max(a.bottom, b.bottom) > 2**10:  # the float32 product would round
        raise _UndecidedError
    return Ratio(a.top * b.top, a.bottom * b.bottom)


def _divide(a: Ratio, b: Ratio) -> Ratio:
    top, bottom = a.top * b.bottom, b.top * a.bottom
    if bottom != 0 and is_fixed(bottom):
        return Ratio(top, bottom)
    if bottom == 0 or top // bottom * bottom != top:
        raise _UndecidedError
    return Ratio(top // bottom)


def _floor_divide(a: Ratio, b: Ratio) -> Ratio:
    if b.top == 0:
        raise _UndecidedError
    return Ratio(a.top * b.bottom // (b.top * a.bottom))


def _divide_towards_zero(a: Ratio, b: Ratio) -> Ratio:
    if b.is_signed and not at_most(b.top, 0):
        raise _UndecidedError
    sign = -1 if b.is_signed else 1
    divisor = Ratio(b.top * sign, b.bottom)
    down = _floor_divide(a, divisor).top
    if not a.is_signed or down * divisor.top * a.bottom == a.top * divisor.bottom:
        return Ratio(down * sign)
    above, below = (_floor_divide(Ratio(maximum(a.top * k, 0), a.bottom), divisor) for k in (1, -1))
    return Ratio((above.top - below.top) * sign)


def _extreme(choose: Callable[[Size, Size], Size]) -> Callable[[Ratio, Ratio], Ratio]:
    return lambda a, b: Ratio(choose(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom)


def _greater(a: Ratio, b: Ratio) -> Ratio:
    gap = _subtract(a, b).top
    if not (at_most(1, gap) or at_most(gap, 0)):
        raise _UndecidedError
    return Ratio(int(at_most(1, gap)))


def _equal(a: Ratio, b: Ratio) -> Ratio:
    gap = _subtract(a, b).top
    # Exporters compare sizes with -1, and no size is negative.
    is_marker = any(at_most(x.top, -1) and not y.is_signed for x, y in ((a, b), (b, a)))
    if not (gap == 0 or is_marker or at_most(1, gap) or at_most(gap, -1)):
        raise _UndecidedError
    return Ratio(int(gap == 0))


def _truncate(a: Ratio) -> Ratio:
    return _divide_towards_zero(a, Ratio(1))


_ELEMENTWISE: dict[Op, Callable[..., Ratio]] = {
    ops.Add: _add,
    ops.Sub: _subtract,
    ops.Mul: _multiply,
    ops.Div: _divide,
    ops.FloorDiv: _floor_divide,
    ops.Mod: lambda a, b: _subtract(a, _multiply(_floor_divide(a, b), b)),
    ops.Neg: lambda a: Ratio(-a.top, a.bottom),
    ops.Floor: lambda a: Ratio(a.top // a.bottom),
    ops.Ceil: lambda a: Ratio(ceil_divide(a.top, a.bottom)),
    ops.Trunc: _truncate,
    ops.Min: _extreme(minimum),
    ops.Max: _extreme(maximum),
    ops.Equal: _equal,
    ops.Greater: _greater,
    ops.Less: lambda a, b: _greater(b, a),
    ops.GreaterOrEqual: lambda a, b: Ratio(1 - _greater(b, a).top),
    ops.LessOrEqual: lambda a, b: Ratio(1 - _greater(a, b).top),
    ops.Where: lambda condition, a, b: a if condition.top else b,
}
_REDUCTIONS = {"sum": ops.Add, "prod": ops.Mul, "min": ops.Min, "max": ops.Max}


def _with_sign(function: Callable[..., Ratio], negates: bool, *operands: Ratio) -> Ratio:
    result = function(*operands)
    is_signed = negates or any(operand.is_signed for operand in operands)
    return Ratio(result.top, result.bottom, is_signed)


def _evaluate(node: Node, arrays: list[Any]) -> Any:
    op, attrs, dtype = node.op, node.attrs, node.output.dtype
    function = _ELEMENTWISE.get(op)
    if op is ops.Div and dtype.kind != "f":
        function = _divide_towards_zero
    elif op is ops.Cast and dtype.kind == "b":
        function = lambda a: Ratio(1 - _equal(a, Ratio(0)).top)  # noqa: E731
    elif op is ops.Cast and dtype.itemsize >= 4:
        function = (lambda a: a) if dtype.kind == "f" else _truncate
    if function:
        function = partial(_with_sign, function, op in (ops.Sub, ops.Neg))
        return np.frompyfunc(function, len(arrays), 1)(*arrays)
    if op is ops.Reduce and attrs["kind"] in _REDUCTIONS and node.output.shape == (1,):
        function = partial(_with_sign, _ELEMENTWISE[_REDUCTIONS[attrs["kind"]]], False)
        return [reduce(function, arrays[0])]
    if op is ops.Gather and (indices := node.inputs[1].const) is not None:
        return np.take(arrays[0], indices.numpy(), attrs["axis"], mode="wrap")
    if Trait.MOVES_DATA in op.traits and op.view:
        return op.view(*map(Strided, arrays), **attrs).numpy()
    if Trait.MOVES_DATA in op.traits and op.fold:
        return op.fold(*arrays, **attrs)
    raise _UndecidedError


@rule()
def fold_sizes(node: Node, build: Builder) -> Replacement:
    if not any(value.op is ops.Sizes for value in node.inputs):
        return None
    if node.op is ops.Split:
        return node.op.expand(build, *node.inputs, **node.attrs) if node.op.expand else None
    arrays = [ops.ratios_of(value) for value in node.inputs]
    shape = node.output.shape
    if any(array is None for array in arrays) or not is_static(shape):
        return None
    if np.prod(shape) > ops.MAX_KNOWN_ELEMENTS:
        return None
    try:
        ratios = np.asarray(_evaluate(node, arrays), object).reshape(shape)
    except _UndecidedError:
        return None
    return ops.tensor_of(build, ratios, node.output.dtype)
