"""Ops that only ONNX itself can hold, unless their operands are constant."""

from __future__ import annotations

from math import prod

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import Value
from nnconv.ops import Builder, Expand

_BY_DATA = "the size of its result depends on the data, and ncnn's sizes cannot"
_FOLDED = {
    "TopK": "ncnn has no layer that sorts",
    "NonZero": _BY_DATA,
    "Unique": _BY_DATA,
    "NonMaxSuppression": _BY_DATA,
    "MelWeightMatrix": "its operands must be constant",
    "BitCast": "ncnn holds every number as float32, and so not its bits",
}
_NEVER = {
    "it is random, and ncnn has no random layers": (
        "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial"
    ),
    "it works on text or encoded files, and ncnn only on numbers": (
        "StringConcat StringSplit RegexFullMatch ImageDecoder"
    ),
    "it makes a map, and ncnn only tensors": "ai.onnx.ml.ZipMap",
}
_REASONS = {name.split(".")[-1]: why for why, names in _NEVER.items() for name in names.split()}
LASTING_REASONS = _REASONS | _FOLDED
"""They hold for computed operands of any type."""
_MAX_EVALUATED = 2**20
_MAX_BOXES = 2**10  # they are compared in pairs


@onnx_op(*" ".join(_NEVER.values()).split(), converts=False)
def never(node: OnnxNode, build: Builder, *inputs: Value | None) -> Value:
    raise UnsupportedError(_REASONS[node.op_type])


def _is_run_of_ones(x: Value) -> bool:
    """Before opset 11, PyTorch writes a range as the places of ones."""
    return x.rank == 1 and x.op is Expand and bool(x.producer.inputs[0].scalar)


@onnx_op(*_FOLDED, converts=False)
def only_of_constants(node: OnnxNode, build: Builder, *inputs: Value | None) -> list[Value]:
    if node.op_type == "NonZero" and inputs[0] is not None and _is_run_of_ones(inputs[0]):
        return [build.unsqueeze(build.arange(inputs[0].shape[0]), [0])]
    given = {f"x{i}": value for i, value in enumerate(inputs) if value is not None}
    tensors = {name: value.const for name, value in given.items() if value.const is not None}
    if len(tensors) < len(given):
        raise UnsupportedError(_FOLDED[node.op_type])
    work = sum(tensor.size for tensor in tensors.values())
    if node.op_type == "MelWeightMatrix":
        work = prod(abs(tensors[name].numpy().item()) + 1 for name in ("x0", "x1"))
    if work > (_MAX_BOXES if node.op_type == "NonMaxSuppression" else _MAX_EVALUATED):
        raise UnsupportedError("its constant operands are too large to compute it beforehand")
    from onnx.helper import make_node
    from onnx.reference import ReferenceEvaluator

    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    outputs = [f"y{i}" for i in range(len(node.wanted))]
    try:
        proto = make_node(node.op_type, names, outputs, **node.attributes)
        arrays = ReferenceEvaluator(proto, opsets={"": node.opset}).run(
            None, {name: tensor.numpy() for name, tensor in tensors.items()}
        )
    except Exception as error:  # the evaluator's errors share no narrower class
        raise UnsupportedError(f"it cannot be computed beforehand ({error})") from error
    return [build.constant(array, node.computed(array.dtype)) for array in map(np.asarray, arrays)]
