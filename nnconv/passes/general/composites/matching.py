"""Reads arithmetic whichever way round an exporter wrote it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnconv import Value, ops

_MAX_DEPTH = 6


def close(found: Sequence[float] | float, wanted: Sequence[float] | float) -> bool:
    """Equal but for the rounding of a constant to six digits."""
    return np.shape(found) == np.shape(wanted) and np.allclose(found, wanted, rtol=5e-6, atol=0)


def _scalar(value: Value, beside: Value) -> float | None:
    """A constant that changes no shape."""
    return value.scalar if value.const is not None and value.rank <= beside.rank else None


def scaled(value: Value) -> tuple[Value, float]:
    """(x, k) such that the value is x * k."""
    factor = 1.0
    while value.op in (ops.Mul, ops.Div):
        a, b = value.producer.inputs
        if value.op is ops.Mul and a.const is not None:
            a, b = b, a
        if not (k := _scalar(b, a)):
            break
        value, factor = a, factor * k if value.op is ops.Mul else factor / k
    return value, factor


def factors(value: Value) -> tuple[list[Value], float]:
    """([a, b], k) such that the value is a * b * k, or ([], k) if it is no such product."""
    product, k = scaled(value)
    if product.op is not ops.Mul:
        return [], k
    (a, i), (b, j) = map(scaled, product.producer.inputs)
    return [a, b], i * j * k


def offset(value: Value) -> tuple[Value, float]:
    """(x, k) such that the value is x + k."""
    if value.op is ops.Add:
        for x, other in (value.producer.inputs, value.producer.inputs[::-1]):
            if (k := _scalar(other, x)) is not None:
                return x, k
    return value, 0.0


def polynomial(value: Value, x: Value, depth: int = _MAX_DEPTH) -> list[float] | None:
    """The value's coefficients as a polynomial in x, the constant first."""
    if value is x:
        return [0.0, 1.0]
    if (k := _scalar(value, x)) is not None:
        return [k]
    if not depth or value.op not in (ops.Add, ops.Mul, ops.Div, ops.Pow, ops.Square):
        return None
    operands = [polynomial(operand, x, depth - 1) for operand in value.producer.inputs]
    a, b = operands[0], operands[-1]
    if a is None or b is None or max(len(a), len(b)) > 4:
        return None
    if value.op is ops.Add:
        return np.polyadd(a[::-1], b[::-1])[::-1].tolist()
    if value.op is ops.Div:
        return [k / b[0] for k in a] if len(b) == 1 and b[0] else None
    if value.op is not ops.Pow:
        return np.convolve(a, b).tolist()
    square = np.convolve(a, a)
    return square.tolist() if b == [2] else np.convolve(square, a).tolist() if b == [3] else None
