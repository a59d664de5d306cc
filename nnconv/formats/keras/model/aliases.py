"""The blob names that keras2ncnn gives, which its users' apps have built in."""

from __future__ import annotations

from nnconv.ir import Value

_DELETED_KINDS = ("Dropout", "Lambda", "TimeDistributed")
_ADDED_LAYERS = {
    ("Conv2D", "softmax"): "_Softmax",
    ("Dense", "softmax"): "_Softmax",
    ("Dense", "tanh"): "_TanH",
    ("Dense", "hard_sigmoid"): "_HardSigmoid",
}


def keras2ncnn_name(output: Value) -> str:
    """An output is named after the last layer that keras2ncnn keeps or adds."""
    node = output.producer
    while node.inputs and node.op.name in _DELETED_KINDS:
        node = node.inputs[0].producer
    if node.op.name == "Reshape" and node.inputs[0].op.name == "GlobalAveragePooling2D":
        node = node.inputs[0].producer
    added = _ADDED_LAYERS.get((node.op.name, str(node.attrs.get("activation"))), "")
    return f"{node.attrs.get('name', node.name)}{added}_blob"
