"""What ONNX demands of a node's attributes, though neither its checker nor its inference looks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnconv.formats.onnx.registry import odd_flag
from nnconv.ir import Node, Shape, Size
from nnconv.ir.types import differ

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv")
_POSITIVE = (
    *("kernel_shape", "strides", "dilations", "group", "hidden_size", "blocksize", "size"),
    *("num_groups", "num_outputs", "output_height", "output_width"),
)
_ACTIVATIONS = (
    *("relu", "tanh", "sigmoid", "affine", "leakyrelu", "thresholdedrelu", "scaledtanh"),
    *("hardsigmoid", "elu", "softsign", "softplus"),
)

# By attribute, or by op and attribute: each word, and after a colon the opsets that have it.
_WORDS = {
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "direction": "forward reverse bidirectional",
    "BitShift.direction": "LEFT RIGHT",
    "Pad.mode": "constant reflect edge wrap:19-",
    "DepthToSpace.mode": "DCR CRD",
    "SpaceToDepth.mode": "DCR CRD",
    "Upsample.mode": "nearest linear bilinear:-6",
    "Resize.mode": "nearest linear cubic:11-",
    "Resize.coordinate_transformation_mode": "half_pixel pytorch_half_pixel align_corners "
    "asymmetric tf_crop_and_resize tf_half_pixel_for_nn:-12 half_pixel_symmetric:19-",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "GridSample.mode": "nearest bilinear:-19 bicubic:-19 linear:20- cubic:20-",
    "padding_mode": "zeros border reflection",
    "RoiAlign.mode": "avg max",
    "RoiAlign.coordinate_transformation_mode": "half_pixel output_half_pixel",
    "TensorScatter.mode": "linear circular",
    "approximate": "none tanh",
    "reduction": "none mean sum",
    "ScatterElements.reduction": "none add mul max:18- min:18-",
    "ScatterND.reduction": "none add mul max:18- min:18-",
}


def attribute_fault(node: Node, opset: int) -> str | None:
    """For a node whose attributes are of the kinds that its schema names."""
    return next(_own_faults(node.op.name, node.attrs, opset), None)


def misfit(node: Node, shapes: Sequence[Shape | None]) -> str | None:
    """`shapes` are those of the node's operands, without the omitted ones."""
    slots = [slot for slot, name in enumerate(node.detail.proto.input) if name]
    known = {slot: shape for slot, shape in zip(slots, shapes) if shape is not None}
    try:
        return next(_misfits(node.op.name, node.attrs, known), None)
    except TypeError:
        return "one of its attributes is of the wrong kind"


def _words(kind: str, name: str, opset: int) -> list[str]:
    words = []
    for entry in _WORDS.get(f"{kind}.{name}", _WORDS.get(name, "")).split():
        word, _, span = entry.partition(":")
        first, _, last = span.partition("-")
        if int(first or opset) <= opset <= int(last or opset):
            words.append(word)
    return words


def _own_faults(kind: str, attrs: Mapping[str, Any], opset: int) -> Iterator[str]:
    if flag := odd_flag(attrs):
        yield f"{flag} is 0 or 1"
    for name, value in attrs.items():
        if (words := _words(kind, name, opset)) and value not in words:
            yield f"its {name} is one of {', '.join(words)}, not {value!r}"
        items = value if isinstance(value, tuple) else (value,)
        if name in _POSITIVE and any(isinstance(item, int) and item < 1 for item in items):
            yield f"its {name} must be positive"
    for name in attrs.get("activations", ()):
        if str(name).lower() not in _ACTIVATIONS:
            yield f"there is no activation {name!r}"
    pads = attrs.get("pads", ()) if kind != "Pad" else ()
    if min(pads, default=0) < 0:
        yield "its pads cannot be negative"
    if "pads" in attrs and attrs.get("auto_pad", "NOTSET") != "NOTSET":
        yield "it has both pads and an auto_pad; remove one of them"
    kernel = attrs.get("kernel_shape", ()) if kind.endswith("Pool") else ()
    if any(pad >= size for pad, size in zip(pads, kernel * 2)):
        yield "its pads must be smaller than its kernel"
    if kind == "LpNormalization" and attrs.get("p", 2) not in (1, 2):
        yield "its p is 1 or 2"
    if kind == "LRN" and (
        attrs.get("size", 1) % 2 == 0 or min(attrs.get("alpha", 1), attrs.get("beta", 1)) <= 0
    ):
        yield "its size must be odd, and its alpha and beta positive"


def _misfits(kind: str, attrs: Mapping[str, Any], shapes: Mapping[int, Shape]) -> Iterator[str]:
    """Attributes that repeat, or must suit, what the operands' shapes say."""
    weight = shapes.get(3 if kind == "QLinearConv" else 1)
    if kind in _CONVOLUTIONS and weight:
        if _clash(kernel := attrs.get("kernel_shape", weight[2:]), weight[2:]):
            yield f"its kernel_shape is {list(kernel)}, but its weight's is {list(weight[2:])}"
        for name in ("strides", "dilations", "output_padding"):
            if len(attrs.get(name, weight[2:])) != len(weight[2:]):
                yield f"its {name} needs one number for each spatial axis"
        ones = (1,) * len(weight)
        steps = map(max, attrs.get("strides", ones), attrs.get("dilations", ones))
        if any(not 0 <= pad < step for pad, step in zip(attrs.get("output_padding", ()), steps)):
            yield "its output_padding must be below its strides or dilations, and not negative"
    if kind in _GATES and (recurrence := shapes.get(2)) and "hidden_size" in attrs:
        units = attrs["hidden_size"]
        if _clash(recurrence[1:], (_GATES[kind] * units, units)):
            yield f"its hidden_size is {units}, but its recurrence is {list(recurrence)}"


def _clash(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) != len(b) or any(map(differ, a, b))
