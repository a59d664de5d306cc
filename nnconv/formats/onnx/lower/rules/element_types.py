"""Computes in a wider type where ONNX, or onnxruntime, lacks an op for the operands' own."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.lower.emitter import decomposes
from nnconv.ir import FLOAT32, INT32, INT64, Node, Op
from nnconv.ir.types import DType
from nnconv.rewrite import Replacement

_FLOAT64 = np.dtype(np.float64)


def _named(names: str) -> list[Op]:
    return [ops.CORE_OPS[name] for name in names.split()]


def _computed_in(node: Node, build: ops.Builder, dtype: DType) -> Replacement:
    first = 1 if node.op is ops.Where else 0  # its condition stays as it is
    y = build.like(node, *node.inputs[:first], *[build.cast(x, dtype) for x in node.inputs[first:]])
    return build.cast(y, node.output.dtype)


@decomposes(
    *_named("Add Sub Mul Div Pow Neg Abs Sign Max Min Where Reduce ArgMax CumSum MatMul Clip"),
    *_named("Greater Less GreaterOrEqual LessOrEqual"),
)
def narrow_integers(node: Node, build: ops.Builder) -> Replacement:
    dtype = node.inputs[-1].dtype
    if dtype.kind not in "biu":
        return None
    if node.op in (ops.Max, ops.Min, ops.Clip) and opset_of(build.graph) < 12:
        return _computed_in(node, build, _FLOAT64 if opset_of(build.graph) > 7 else FLOAT32)
    if dtype in (INT32, INT64) or dtype.itemsize == INT64.itemsize:
        return None
    return _computed_in(node, build, INT32 if dtype.itemsize < INT32.itemsize else INT64)


@decomposes(ops.Floor, ops.Ceil, ops.Round, ops.Relu)
def whole_numbers(node: Node, build: ops.Builder) -> Replacement:
    (x,) = node.inputs
    if x.dtype.kind not in "biu":
        return None
    return build.Max(x, 0) if node.op is ops.Relu and x.dtype.kind == "i" else x


@decomposes(ops.MaxPool, ops.GlobalPool, ops.Resize, ops.DepthToSpace, ops.SpaceToDepth)
def integer_images(node: Node, build: ops.Builder) -> Replacement:
    if node.output.dtype.kind not in "biu":
        return None
    if node.op.expand and node.op is not ops.Resize:
        return node.op.expand(build, *node.inputs, **node.attrs)
    return _computed_in(node, build, FLOAT32)
