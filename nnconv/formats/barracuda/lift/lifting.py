"""Turns Barracuda's layers into core ops on (N, H, W, C) tensors."""

from __future__ import annotations

from nnconv.errors import UnsupportedError
from nnconv.formats.barracuda.file.codes import LAYERS
from nnconv.formats.barracuda.file.records import Fields
from nnconv.formats.barracuda.lift.registry import LAYER_RULES, BarracudaLayer
from nnconv.formats.barracuda.lift.rules.elementwise import activation
from nnconv.formats.frontend.lifter import Lifter, folding
from nnconv.formats.frontend.rules import LiftRule
from nnconv.ir import FLOAT32, Node, Value
from nnconv.ops import Builder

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


class _BarracudaLifter(Lifter[LiftRule]):
    malformed = "its fields or operands are malformed"

    def why_no_rule(self, node: Node) -> str:
        if node.op.name not in LAYERS:
            return "no release of Barracuda has a layer of this number"
        return _REASONS.get(node.op.name, "Barracuda itself cannot run this layer")

    def check_options(self, rule: LiftRule, node: Node) -> None:
        """Every layer has the same fields, and Barracuda ignores those that it has no use for."""

    def apply(self, rule: LiftRule, node: Node, build: Builder, inputs: list[Value]) -> list[Value]:
        if any(value.rank != 4 for value in inputs):
            raise UnsupportedError("it reads a tensor with more axes than N, H, W and C")
        layer = BarracudaLayer(node.op.name, Fields(**node.attrs), node.detail)
        build = folding(build)  # layers may compute shapes for others
        y = build.cast(rule.function(layer, build, *inputs), FLOAT32)
        if layer.kind != "Activation" and layer.fields.activation != "None":
            y = _fused_activation(node.name, layer, build, y)
        return [y]


def _fused_activation(name: str, layer: BarracudaLayer, build: Builder, y: Value) -> Value:
    """Barracuda's loader splits it off as a layer of its own, which has the default fields."""
    kind = layer.fields.activation
    if kind in _NEEDS_FIELDS and (layer.fields.alpha, layer.fields.beta) != (1, 0):
        build.graph.info.note(
            f"the {kind} inside {name!r} has alpha 1 and beta 0, as in Barracuda, "
            "which ignores the layer's own"
        )
    return activation(BarracudaLayer("Activation", Fields(kind), layer.version), build, y)


lift = _BarracudaLifter(LAYER_RULES).lift


def supported() -> dict[str, list[str]]:
    return {"layers": ["Load", *LAYER_RULES]}
