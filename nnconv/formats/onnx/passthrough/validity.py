"""What ONNX or onnxruntime demands of a node, but ONNX's checker and inference let through."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import inf
from typing import Any

from nnconv.formats.onnx.lift.registry import odd_flag
from nnconv.ir import Node, Shape, Size
from nnconv.ir.types import differ
from nnconv.tensor import Tensor

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv")
_GATHERS = ("Gather", "GatherElements", "GatherND")
_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")
_POSITIVE = (
    *("kernel_shape", "strides", "dilations", "group", "hidden_size", "blocksize", "size"),
    *("num_groups", "num_outputs", "output_height", "output_width"),
)
_ACTIVATIONS = (
    *("relu", "tanh", "sigmoid", "affine", "leakyrelu", "thresholdedrelu", "scaledtanh"),
    *("hardsigmoid", "elu", "softsign", "softplus"),
)
_REDUCTIONS = "Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare"
_LISTS: dict[str, tuple[int, ...]] = {
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS.split()},
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "TopK"), (1,)),
    **dict.fromkeys(("Slice", "Pad", "Resize", "Upsample"), (1, 2, 3, 4)),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), (1, 2, 3, 4)),
    "ConstantOfShape": (0,),
}
"""The operands that hold sizes, axes or a number for each channel."""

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


def misfit(node: Node, shapes: Sequence[Shape | None], opset: int) -> str | None:
    """Why a node's attributes and operands do not suit each other. `shapes` are the operands'."""
    kind, attrs = node.op.name, node.attrs
    slots = [slot for slot, name in enumerate(node.detail.proto.input) if name]
    known = {slot: shape for slot, shape in zip(slots, shapes) if shape is not None}
    numbers = {slot: x.const for slot, x in zip(slots, node.inputs) if x.const is not None}
    faults = chain(
        _axis_faults(kind, attrs, known, opset),
        _weight_faults(kind, attrs, known),
        _scatter_faults(kind, known),
        _number_faults(kind, attrs, known, numbers, opset),
    )
    if kind == "Split" and opset < 18 and 1 not in slots and "split" not in attrs:
        faults = chain(faults, _uneven_parts(known.get(0, ()), attrs, len(node.outputs)))
    try:
        return next(faults, None)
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
    kernel = attrs.get("kernel_shape", ()) if kind in ("MaxPool", "AveragePool", "LpPool") else ()
    if any(pad >= size for pad, size in zip(pads, kernel * 2)):
        yield "its pads must be smaller than its kernel"
    is_same = attrs.get("auto_pad", "").startswith("SAME")
    if kind == "Conv" and is_same and max(attrs.get("dilations", ()), default=1) > 1:
        yield "onnxruntime cannot run dilations with SAME padding; give it pads"
    if kind == "Clip" and attrs.get("min", -inf) > attrs.get("max", inf):
        yield "its min is above its max"
    if attrs.get("clip", 1) <= 0:
        yield "its clip must be positive"
    if attrs.get("storage_order", 0) not in (0, 1):
        yield "storage_order is 0 or 1"
    if kind == "Resize":
        mode, antialias = attrs.get("mode", "nearest"), attrs.get("antialias")
        if antialias and mode == "nearest":
            yield "antialias needs the mode linear or cubic"
        if attrs.get("exclude_outside") and mode != "cubic" and not antialias:
            yield "exclude_outside needs antialias or the mode cubic"
    if kind == "LpNormalization" and attrs.get("p", 2) not in (1, 2):
        yield "its p is 1 or 2"
    if kind == "LRN" and (
        attrs.get("size", 1) % 2 == 0 or min(attrs.get("alpha", 1), attrs.get("beta", 1)) <= 0
    ):
        yield "its size must be odd, and its alpha and beta positive"


def _axis_faults(
    kind: str, attrs: Mapping[str, Any], shapes: Mapping[int, Shape], opset: int
) -> Iterator[str]:
    for slot in _LISTS.get(kind, ()):
        if len(shapes.get(slot, ())) > 1:
            yield f"its input {slot} must be a list, not {list(shapes[slot])}"
    axis = attrs.get("axis", 0)
    if kind in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization") and (x := shapes.get(0)):
        if not -len(x) <= axis < len(x):
            yield f"its input has no axis {axis}"
    elif kind in ("Flatten", "Squeeze", "Unsqueeze") and opset < 11:
        if min(attrs.get("axes") or [axis]) < 0:
            yield f"its axes cannot be negative in opset {opset}"
    elif kind == "PRelu" and 0 in shapes and 1 in shapes and opset >= 7:
        x, slope = shapes[0], shapes[1]
        pairs = zip(x[::-1], slope[::-1])
        if len(slope) > len(x) or any(own != 1 and differ(size, own) for size, own in pairs):
            yield f"its slope {list(slope)} does not broadcast to {list(x)}"


def _scatter_faults(kind: str, shapes: Mapping[int, Shape]) -> Iterator[str]:
    if kind in _SCATTERS and len(shapes) == 3 and (needed := shapes[1]):
        if kind == "ScatterND":
            depth = needed[-1]
            needed = (*needed[:-1], *shapes[0][depth:]) if isinstance(depth, int) else shapes[2]
        if _clash(shapes[2], needed):
            yield f"its updates are {list(shapes[2])}, not {list(needed)}"


def _uneven_parts(x: Shape, attrs: Mapping[str, Any], count: int) -> Iterator[str]:
    axis = attrs.get("axis", 0)
    if -len(x) <= axis < len(x) and differ(x[axis] % count, 0):
        yield f"it cannot split {x[axis]} into {count} equal parts"


def _number_faults(
    kind: str,
    attrs: Mapping[str, Any],
    shapes: Mapping[int, Shape],
    numbers: Mapping[int, Tensor],
    opset: int,
) -> Iterator[str]:
    """Constant operands that are out of range."""
    x = shapes.get(0, ())
    if kind in _GATHERS + _SCATTERS and 1 in numbers and numbers[1].size:
        indices, first = numbers[1].numpy(), attrs.get("axis", attrs.get("batch_dims", 0))
        by_axis = indices.T if kind in ("GatherND", "ScatterND") else [indices]
        for size, own in zip(x[first:], by_axis):
            if isinstance(size, int) and not -size <= own.min() <= own.max() < size:
                yield f"its indices reach past an axis of size {size}"
    if kind == "Pad" and attrs.get("mode", "constant") != "constant" and 3 not in shapes:
        pads = numbers[1].numpy().ravel().tolist() if 1 in numbers else attrs.get("pads", ())
        for size, *pair in zip(x, pads, pads[len(x) :]):
            left = size + sum(min(pad, 0) for pad in pair)
            least = max(pair) + 1 if attrs["mode"] == "reflect" else 1
            if max(pair) > 0 and isinstance(left, int) and left < least:
                yield f"an axis of size {size} is too short for the pads {pair}"
    if kind in ("Resize", "Upsample"):
        slot = 1 if opset < 11 else 2
        scales = numbers[slot].numpy().ravel().tolist() if slot in numbers else attrs.get("scales")
        if scales and (min(scales) <= 0 or (kind == "Upsample" and min(scales) < 1)):
            yield f"its scales {list(scales)} are too small"
        is_crop = attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        if is_crop and shapes.get(1, (0,)) == (0,):
            yield "a crop needs a region"
        if scales and x and len(scales) != len(attrs.get("axes") or x):
            yield "it needs one scale for each axis"


def _weight_faults(
    kind: str, attrs: Mapping[str, Any], shapes: Mapping[int, Shape]
) -> Iterator[str]:
    """Attributes that repeat, or must suit, what the operands' shapes say."""
    weight = shapes.get(3 if kind == "QLinearConv" else 1)
    if kind in _CONVOLUTIONS and weight:
        if _clash(kernel := attrs.get("kernel_shape", weight[2:]), weight[2:]):
            yield f"its kernel_shape is {list(kernel)}, but its weight's is {list(weight[2:])}"
        for name in ("strides", "dilations", "output_padding", "output_shape"):
            if len(attrs.get(name, weight[2:])) != len(weight[2:]):
                yield f"its {name} needs one number for each spatial axis"
        pairs = zip(attrs.get("output_shape", ()), shapes.get(0, ())[2:])
        if any(isinstance(size, int) and new < size for new, size in pairs):
            yield "its output_shape is smaller than its input"
        ones = (1,) * len(weight)
        steps = map(max, attrs.get("strides", ones), attrs.get("dilations", ones))
        if any(not 0 <= pad < step for pad, step in zip(attrs.get("output_padding", ()), steps)):
            yield "its output_padding must be below its strides or dilations, and not negative"
    if kind in _GATES and (recurrence := shapes.get(2)) and "hidden_size" in attrs:
        units = attrs["hidden_size"]
        if _clash(recurrence[1:], (_GATES[kind] * units, units)):
            yield f"its hidden_size is {units}, but its recurrence is {list(recurrence)}"
        state = [2 if attrs.get("direction") == "bidirectional" else 1, *shapes.get(0, ())[1:2]]
        if attrs.get("layout"):
            state = [*shapes.get(0, ())[:1], state[0]]
        for slot in shapes.keys() & {5, 6}:
            if len(state) == 2 and _clash(shapes[slot], [*state, units]):
                yield f"its initial state is {list(shapes[slot])}, not {[*state, units]}"


def _clash(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) != len(b) or any(map(differ, a, b))
