"""Division by a norm: of a whole axis, or of the neighbouring channels."""

from __future__ import annotations

import numpy as np

from nnconv.formats.onnx.lift.context import OnnxNode
from nnconv.formats.onnx.lift.registry import onnx_op
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.ops.define import require


@onnx_op("LRN")
def local_response(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    node.keep_in_onnx()
    require(x.dtype.kind == "f", "it works on integers")
    return build.LRN(x, size=size, alpha=alpha, beta=beta, bias=bias)


@onnx_op("LpNormalization")
def lp_normalization(
    node: OnnxNode, build: Builder, x: Value, *, axis: int = -1, p: int = 2
) -> Value:
    node.keep_in_onnx()
    require(p in (1, 2), "its p must be 1 or 2")
    total = build.reduce("sum", build.Abs(x) if p == 1 else build.Square(x), [axis])
    norm = total if p == 1 else build.Sqrt(total)
    return build.Div(x, build.Max(norm, float(np.finfo(np.float32).tiny)))  # zeros stay zeros
