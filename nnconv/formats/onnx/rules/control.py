"""Control flow that is decided before the model runs."""

from __future__ import annotations

from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.context import OnnxNode
from nnconv.formats.onnx.proto import pb
from nnconv.formats.onnx.registry import onnx_op
from nnconv.ir import Value
from nnconv.ops import Builder


@onnx_op("If")
def branch(
    node: OnnxNode,
    build: Builder,
    condition: Value,
    *,
    then_branch: pb.GraphProto,
    else_branch: pb.GraphProto,
) -> list[Value]:
    if condition.scalar is None:
        raise UnsupportedError("its condition is not known until the model runs")
    return node.run_graph(then_branch if condition.scalar else else_branch, [])
