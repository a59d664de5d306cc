"""Normalisation by stored statistics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnconv.ir import Value
from nnconv.ops.builder import Builder


def batch_norm(build: Builder, x: Value, parameters: Sequence[Value], epsilon: float) -> Value:
    """The parameters are the scale, shift, mean and variance of the channels on axis 1."""
    gamma, beta, mean, variance = (build.cast(parameter, x.dtype) for parameter in parameters)
    if gamma.const and beta.const and mean.const and variance.const:  # far quicker than by ops
        factors = gamma.const.numpy() / np.sqrt(variance.const.numpy() + epsilon)
        scale = build.constant(factors, x.dtype)
        shift = build.constant(beta.const.numpy() - mean.const.numpy() * factors, x.dtype)
    else:
        scale = build.Div(gamma, build.Sqrt(build.Add(variance, epsilon)))
        shift = build.Sub(beta, build.Mul(mean, scale))
    if scale.rank == 1 and x.rank > 1:
        return build.BatchNorm(x, scale, shift, axis=1)
    return build.Add(build.Mul(x, scale), shift)
