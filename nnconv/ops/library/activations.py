"""Activations that several formats have, but that are no core op."""

from __future__ import annotations

from nnconv.ir import Value
from nnconv.ops.builder import Builder, Operand


def thresholded(build: Builder, x: Value, threshold: float) -> Value:
    """x where it is above the threshold, and 0 elsewhere."""
    return build.Mul(x, build.cast(build.Greater(x, threshold), x.dtype))


def swish(build: Builder, x: Value, beta: Operand = 1.0) -> Value:
    is_plain = isinstance(beta, int | float) and beta == 1
    return build.Swish(x) if is_plain else build.Mul(x, build.Sigmoid(build.Mul(x, beta)))
