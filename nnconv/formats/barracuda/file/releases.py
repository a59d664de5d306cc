"""Which release of Barracuda first runs a layer as it is written. The oldest considered is 1.0."""

from __future__ import annotations

from collections.abc import Iterable

from nnconv.formats.barracuda.file.codes import PAD_LAYERS, REDUCTIONS
from nnconv.ir import Node

Need = tuple[str, str]
"""A release, and the feature that calls for it."""

_IN_2_0 = ["Round", "Where", "ArgMax", "Tile", "Transpose", "MatMul"]
_IN_2_0 += ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan"]
_FIRST_RELEASES = {**dict.fromkeys(_IN_2_0, "2.0"), "Erf": "2.2"}


def newest_need(layers: Iterable[Node], has_half_weights: bool) -> Need | None:
    needs = [("2.3", "half-precision weights")] if has_half_weights else []
    return max([*filter(None, map(_need, layers)), *needs], default=None)


def _need(layer: Node) -> Need | None:
    kind, activation, axis = layer.op.name, layer.attrs["activation"], layer.attrs["axis"]
    name = activation if kind == "Activation" else kind
    if name in _FIRST_RELEASES:
        return _FIRST_RELEASES[name], name
    if kind in PAD_LAYERS.values():
        return "2.3", "padding in a layer of its own"
    if name == "Softmax":
        shape = layer.output.shape
        if any(size != 1 for size in shape[axis:][1:]):
            return "2.1", "a softmax over an axis other than the last"
        if (axis, *shape[1:3]) != (-1, 1, 1):
            return "2.0", "a softmax over one axis of an image"
    if kind in REDUCTIONS and axis != -1:
        return "2.0", "a reduction over an axis other than the channels"
    return None
