"""Normalisation layers."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.frames import fit, framed
from nnconv.formats.ncnn.lowering import lowers, respells
from nnconv.formats.ncnn.net import Net, Weight, weight_of
from nnconv.ir import FLOAT32, Node, Value
from nnconv.passes.legalize import expand
from nnconv.rewrite import Replacement
from nnconv.tensor import Strided


@respells(ops.BatchNorm)
def inner_batchnorm(norm: Node, build: ops.Builder) -> Replacement:
    """ncnn's layer works along a blob's outermost axis only."""
    x, *parameters = norm.inputs
    is_outermost = all(size == 1 for size in x.shape[: norm.attrs["axis"]])
    is_constant = all(value.const is not None for value in parameters)
    return None if is_outermost and is_constant else expand(norm, build)


@lowers(ops.BatchNorm)
def batchnorm(net: Net, node: Node, x: Value, scale: Value, shift: Value, axis: int) -> Value:
    shape = x.shape[axis:]
    held = net.held(x)
    if not held or held[0] != shape[0]:
        held = framed(shape, fit(shape, alone=[0]))
    slopes = weight_of(scale)
    channels = slopes.tensor.size
    mean, variance = (Weight(Strided(np.full(channels, n, FLOAT32))) for n in (0, 1))
    weights = [slopes, mean, variance, weight_of(shift)]
    return net.layer("BatchNorm", [net.blob(x, held)], params={0: channels}, weights=weights)
