"""Keras 3's MultiHeadAttention takes the masks off its inputs, for the layers after it too."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.keras.layer import Layer
from nnconv.ir import Value


def forget_taken_masks(layer: Layer) -> None:
    """Layers are lifted in the order that Keras runs them, so only earlier ones are users yet."""
    if layer.generation >= 3:
        for x, mask in layer.input_masks.items():
            if mask is not None and _was_attended(x):
                layer.input_masks[x] = None


def _was_attended(x: Value) -> bool:
    """A layer that does nothing, such as dropout, hands on the very same tensor."""
    while x.op is ops.Identity:
        x = x.producer.inputs[0]
    aliases = [x]
    while aliases:
        for user, _ in aliases.pop().uses:
            if any(origin.kind == "MultiHeadAttention" for origin in user.origins):
                return True
            if user.op is ops.Identity:
                aliases.append(user.output)
    return False
