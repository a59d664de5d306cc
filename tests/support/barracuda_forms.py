"""The forms of layer that Barracuda 3.0.1's workers or its shape planner get wrong.

nnconv's reader gives what each of them means, so reading a file back cannot show them.
"""

from pathlib import Path

import nnconv
from nnconv.formats.barracuda.file.records import parse
from nnconv.tensor import MappedFile

PADS = ("Border2D", "Pad2DReflect", "Pad2DSymmetric", "Pad2DEdge")
WINDOWS = ("Conv2D", "DepthwiseConv2D", "MaxPool2D", "AvgPool2D")
FUSABLE = ("None", "Relu", "Tanh", "Sigmoid", "Swish")


def faults_in(path, input_shapes):
    """What would go wrong with inputs of these shapes, as (layer name, fault)."""
    model = parse(MappedFile(Path(path)))
    shapes = _operand_shapes(Path(path), model, input_shapes)
    return [
        (layer.name, fault)
        for layer in model.layers
        for checks in (_fields(layer, model), _operands(layer, model), _sizes(layer, shapes))
        for fault, is_present in checks
        if is_present
    ]


def _operand_shapes(path, model, input_shapes):
    sized = [layer for layer in model.layers if layer.kind in ("Conv2D", "Where")]
    known = {x.name: x.datasets[0][1].shape for x in model.layers if x.kind == "Load"}
    known |= input_shapes
    names = sorted({name for layer in sized for name in layer.inputs} - set(known))
    if not names:
        return known
    # The model's own outputs keep all of its inputs in use.
    names = sorted({*names, *model.outputs, *[memory.output for memory in model.memories]})
    options = {"passes": "none", "io_layout": "source", "input_shapes": input_shapes}
    report = nnconv.convert(path, path.with_suffix(".shapes.onnx"), outputs=names, **options)
    return known | {port.source_name: port.source_shape for port in report.outputs}


def _fields(layer, model):
    name, kind, fields, _, datasets = layer
    yield "name", not all(text.isascii() for text in [name, *[key for key, _ in datasets]])
    yield "fused activation", kind != "Activation" and fields.activation not in FUSABLE
    yield "slopes", fields.activation == "PRelu"
    yield "steep leak", fields.activation == "LeakyRelu" and fields.alpha > 1
    if kind in PADS:
        yield "four pads", len(fields.pad) != 6
        yield "padded channels", any(fields.pad[2::3]) and len(fields.pad) == 6
    if kind in WINDOWS:
        yield "same padding", min(fields.pad) < 0
        yield "left and top pads differ", kind != "Conv2D" and fields.pad[0] != fields.pad[1]
    if kind == "Conv2D":
        yield "padded 1x1 kernel", datasets[0][1].shape[:2] == (1, 1) and any(fields.pad)
    if kind == "Conv2DTrans":
        yield "unequal strides", len(set(fields.stride)) > 1
        yield "pads", any(fields.pad) or len(fields.pool) != 2
    if kind == "StridedSlice":
        yield "steps", fields.stride != (1,) * 4
    if kind == "ArgMax" or fields.activation == "Softmax":
        yield "axis", fields.axis not in (2, 5, 6, 7 if kind == "ArgMax" else -1)
    if kind in ("Gather", "Concat") or kind.startswith("Reduce"):
        yield "axis", fields.axis not in ((0, 1, 2, 3) if model.version == 16 else (2, 5, 6, 7))


def _operands(layer, model):
    if model.memories and layer.kind != "Max":
        yield "unplanned memory", any(memory.input in layer.inputs for memory in model.memories)
    if model.version == 20:
        constants = {other.name for other in model.layers if other.kind == "Load"}
        typed = layer.inputs[:1] if layer.kind == "Where" else layer.inputs
        yield "half operand", not constants.isdisjoint(typed)


def _sizes(layer, shapes):
    if layer.kind == "Conv2D":
        width, extent = shapes[layer.inputs[0]][2], layer.datasets[0][1].shape[1]
        (left, _, right, _), (stride, _) = layer.fields.pad, layer.fields.stride
        starts = range(-left, width + right - extent + 1, stride)
        for column in range(extent):
            first, last = starts[0] + column, starts[-1] + column
            skipped = first if first >= 0 else first % stride
            yield "narrow image", skipped > width or last < (-1 if stride == 1 else 0)
    if layer.kind == "Where":
        condition, a, b = (tuple(shapes[name]) for name in layer.inputs)
        if a == b == tuple(map(max, condition, a)):
            leading = next((axis for axis, size in enumerate(condition) if size != 1), 4)
            yield "cycled condition", condition[leading:] != a[leading:]
