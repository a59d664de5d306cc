"""Decides which nodes an ONNX to ONNX conversion hides from the passes.

A node whose core form changes is written from that form, so the form must be one that the model's
opset can express, in about as few nodes and bytes.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnconv import ops
from nnconv.formats.onnx.file.nodes import opset_of, subgraphs
from nnconv.formats.onnx.file.types import PLAIN_CODES
from nnconv.ir import FLOAT32, Graph, Node, Trait, Value
from nnconv.ops.recurrent import USUAL_ACTIVATIONS
from nnconv.rewrite.walks import reachable
from nnconv.sizes import depends_on_data, is_fixed, is_static

Results = Sequence[Value | None]

_NEGLIGIBLE_BYTES = 2**12
_GLUE = (ops.Reshape, ops.Transpose, ops.Identity)
_PACKABLE = ("Gemm", "GRU", "Identity", "LSTM", "MatMul", "RNN", "Transpose")
_DEQUANTISERS = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
_QUANTISED = """QuantizeLinear DequantizeLinear DynamicQuantizeLinear DynamicQuantizeMatMul
DynamicQuantizeLSTM ConvInteger MatMulInteger MatMulIntegerToFloat QLinearConv QLinearMatMul
QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearConcat QLinearSoftmax QLinearWhere
QLinearAveragePool QLinearGlobalAveragePool QGemm"""
_CONTAINERS = """Optional OptionalGetElement OptionalHasElement SequenceConstruct SequenceEmpty
SequenceAt SequenceInsert SequenceErase SequenceLength SequenceMap SplitToSequence
ConcatFromSequence"""
_NEVER_LIFTED = {*_QUANTISED.split(), *_CONTAINERS.split(), "ReverseSequence"}


def is_never_lifted(node: Node) -> bool:
    """Runtimes match quantised ops as they stand, and optionals and sequences are no tensors."""
    return node.op.name.removeprefix("com.microsoft.") in _NEVER_LIFTED


def stays_as_it_is(graph: Graph, node: Node, operands: Sequence[Value], results: Results) -> bool:
    members = _core_nodes(operands, results)
    is_branch = any(subgraphs(node.detail.proto))
    read = {*results, *(value for member in members for value in member.inputs)}
    if graph.target and graph.target.packs_weights and _has_weights_to_pack(node, operands):
        return not all(_can_be_lowered(graph, member) for member in members)
    return (
        _grows_the_file(node, operands, results)
        or (not is_branch and sum(member.op not in _GLUE for member in members) > 1)
        or not all(_can_be_lowered(graph, member) for member in members)
        or (bool(members) and _is_quantised(node))
        or (
            _has_shared_weight(node, operands) and any(_takes_weights(member) for member in members)
        )
        or any(x not in read and depends_on_data(*x.type.shape or ()) for x in operands)
    )


def _has_weights_to_pack(node: Node, operands: Sequence[Value]) -> bool:
    matrices = (x for x in operands if x.const is not None and x.rank > 1 and x.dtype == FLOAT32)
    is_large = any(_bytes(matrix) > _NEGLIGIBLE_BYTES for matrix in matrices)
    return is_large and node.op.name in _PACKABLE and not _is_quantised(node)


def can_be_lowered(graph: Graph, operands: Sequence[Value], results: Results) -> bool:
    return all(_can_be_lowered(graph, member) for member in _core_nodes(operands, results))


def _core_nodes(operands: Sequence[Value], results: Results) -> set[Node]:
    given = set(operands)
    values = reachable(filter(None, results), lambda x: () if x in given else x.producer.inputs)
    return {x.producer for x in values if x not in given and x.op not in (ops.Constant, ops.Sizes)}


def _bytes(value: Value | None) -> int:
    const = value and value.const
    return const.size * const.dtype.itemsize if const else 0


def _grows_the_file(node: Node, operands: Sequence[Value], results: Results) -> bool:
    """Whether a node was folded to more bytes than the constants that die with it."""
    made = sum(_bytes(value) for value in results if value not in operands)
    freed = sum(_bytes(new) for old, new in zip(node.inputs, operands) if not _is_shared(old))
    return made > freed + _NEGLIGIBLE_BYTES


def _is_shared(value: Value) -> bool:
    """Exporters also share a weight by way of Identity nodes."""
    while value.has_one_use and value.op.name == "Identity" and value.producer.inputs:
        value = value.producer.inputs[0]
    return not value.has_one_use


def _has_shared_weight(node: Node, operands: Sequence[Value]) -> bool:
    pairs = zip(node.inputs, operands)
    return any(_is_shared(old) and new.const is not None and new.rank > 1 for old, new in pairs)


def _takes_weights(node: Node) -> bool:
    """Whether a pass or a lowering may store a changed copy of its constants."""
    return Trait.WEIGHTED in node.op.traits or node.op is ops.Recurrent


def _is_quantised(node: Node) -> bool:
    return any(value.op.name in _DEQUANTISERS for value in node.inputs)


def _can_be_lowered(graph: Graph, node: Node) -> bool:
    op, attrs, values = node.op, node.attrs, (*node.inputs, *node.outputs)
    if any(0 in value.shape or value.dtype not in PLAIN_CODES for value in values):
        return False
    # The passes compute their constants in float32.
    is_exact = Trait.MOVES_DATA in op.traits or op is ops.Cast
    if not is_exact and any(x.dtype.kind == "f" and x.dtype != FLOAT32 for x in values):
        return False
    if op is ops.Recurrent:
        is_usual = all(each == USUAL_ACTIVATIONS[attrs["cell"]] for each in attrs["activations"])
        return is_usual and "mask" not in attrs["extras"]
    if op is ops.Pad:
        return attrs["mode"] != "wrap" and all(map(is_static, attrs["pads"]))
    if op is ops.Split:
        return is_static(attrs["sizes"])
    if op is ops.Slice and opset_of(graph) < 10:
        axes = zip(attrs["spans"], node.inputs[0].shape)
        return all(s == (0, n, 1) or (is_fixed(n) and is_static(s) and s[2] == 1) for s, n in axes)
    return op is ops.Square or (op is not ops.Resize and graph.can_run(op))
