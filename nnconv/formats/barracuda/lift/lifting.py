"""Turns Barracuda's layers into core ops on (N, H, W, C) tensors."""

from __future__ import annotations

from collections.abc import Callable

from nnconv import rewrite
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.barracuda.file.codes import LAYERS
from nnconv.formats.barracuda.file.records import Fields
from nnconv.formats.barracuda.lift.registry import LAYER_RULES, Layer
from nnconv.formats.barracuda.lift.rules.elementwise import activation
from nnconv.formats.frontend.rules import MALFORMED, in_plain_words
from nnconv.ir import FLOAT32, Graph, Node, Target, Value
from nnconv.ir.sizes import at_most
from nnconv.ops import Builder
from nnconv.passes.general.fold import FoldingBuilder

_REASONS = {
    kind: reason
    for reason, kinds in {
        "it works on volumes, and nnconv reads only the axes N, H, W and C": (
            "Conv3D Upsample3D Border3D"
        ),
        "the size of its result depends on the data": "NonZero NonMaxSuppression",
        "the order of its gates is not established": "LSTM",
        "nnconv has no rule for this kind of layer": "TopKIndices TopKValues RoiAlign ScatterND",
        "it is a constant with an activation": "Load",
    }.items()
    for kind in kinds.split()
}
_NEEDS_FIELDS = ("Elu", "LeakyRelu", "Selu", "HardSigmoid", "Pow")


def lift(graph: Graph, target: Target | None) -> Graph:
    return rewrite.lift(graph, target, _lift_layer)


def _lift_layer(
    node: Node, counterpart: Callable[[Value], Value], build: Builder
) -> list[Value] | None:
    layer = Layer(node.op.name, Fields(**node.attrs), node.detail)
    if layer.kind not in LAYERS:
        raise UnsupportedError("no release of Barracuda has a layer of this number")
    if layer.kind not in LAYER_RULES:
        raise UnsupportedError(_REASONS.get(layer.kind, "Barracuda itself cannot run this layer"))
    operands = [counterpart(value) for value in node.inputs]
    if any(value.type.shape is None for value in operands):
        return None
    if any(value.rank != 4 for value in operands):
        raise UnsupportedError("it reads a tensor with more axes than N, H, W and C")
    build = FoldingBuilder(build.graph, build.origins)  # layers may compute shapes for others
    try:
        y = build.cast(LAYER_RULES[layer.kind](layer, build, *operands), FLOAT32)
        if layer.kind != "Activation" and layer.fields.activation != "None":
            y = _fused_activation(node.name, layer, build, y)
    except MALFORMED as error:
        raise ModelError(
            f"its fields or operands are malformed: {in_plain_words(error)}"
        ) from error
    if any(at_most(size, 0) for size in y.shape):
        raise ModelError(f"its result would have the shape {list(y.shape)}")
    return [y]


def _fused_activation(name: str, layer: Layer, build: Builder, y: Value) -> Value:
    """Barracuda's loader splits it off as a layer of its own, which has the default fields."""
    kind = layer.fields.activation
    if kind in _NEEDS_FIELDS and (layer.fields.alpha, layer.fields.beta) != (1, 0):
        build.graph.info.note(
            f"the {kind} inside {name!r} has alpha 1 and beta 0, as in Barracuda, "
            "which ignores the layer's own"
        )
    return activation(Layer("Activation", Fields(kind), layer.version), build, y)
