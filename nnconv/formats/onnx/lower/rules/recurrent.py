"""Recurrent layers as RNN, GRU and LSTM nodes. A masked one takes its steps inside a Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnconv import ops
from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.types import code_of
from nnconv.formats.onnx.lower.emitter import Emitter, decomposes, lowers, node_proto
from nnconv.ir import Node, Op, Type, Value
from nnconv.ops.builder import moved
from nnconv.ops.recurrent import USUAL_ACTIVATIONS, Activation, state_names
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement

_FUNCTIONS = {"Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu", "Softsign", "Softplus"}
_FIRST_SCAN_OPSET = 9


def _types(x: Value, weight: Value, recurrence: Value, *more: Value, **attrs: Any) -> list[Type]:
    count, _, units = recurrence.shape
    state = (count, x.shape[-2], units)
    states = [Type(x.dtype, state)] * len(state_names(attrs["cell"]))
    return [Type(x.dtype, (x.shape[0], *state)), *states]


# Both have ONNX's axis order, so that the transposes between stacked layers can cancel.
TimeFirst = Op("TimeFirst", infer=_types)
MaskedSteps = Op("MaskedSteps", infer=_types)


def _function(activation: Activation) -> tuple[str, dict[str, float]] | None:
    if not isinstance(activation, ops.Step):
        return None
    if activation.op is ops.Identity:
        return "Affine", {"alpha": 1.0, "beta": 0.0}
    name = activation.op.name
    return (name, {**activation.op.defaults, **activation.attrs}) if name in _FUNCTIONS else None


def _swapped(build: ops.Builder, x: Value, axis: int) -> Value:
    """With an axis and the next exchanged."""
    order = moved(x.rank, axis, axis + 1)
    if 1 in x.shape[axis : axis + 2]:
        return build.reshape(x, [x.shape[source] for source in order])
    return build.transpose(x, order)


@decomposes(ops.Recurrent)
def time_first(node: Node, build: ops.Builder) -> Replacement:
    (x, *weights), attrs = node.inputs[:4], node.attrs
    given = dict(zip(attrs["extras"], node.inputs[4:]))
    if not all(_function(each) for functions in attrs["activations"] for each in functions):
        return expand(node, build)
    if "mask" in given and opset_of(build.graph) < _FIRST_SCAN_OPSET:
        return expand(node, build)
    batch, length, count, units = node.output.shape
    x = build.transpose(x, (1, 0, 2))
    for name in [name for name in given if name in ("h", "c")]:
        given[name] = _swapped(build, given[name], 0)
    if "mask" in given:
        y, *states = _masked(build, x, weights, given, attrs)
    else:
        y, *states = build.emit(TimeFirst, [x, *weights, *given.values()], attrs)
    y = build.reshape(_swapped(build, y, 1), (length, batch, count * units))
    y = build.reshape(build.transpose(y, (1, 0, 2)), node.output.shape)
    return [y, *[_swapped(build, state, 0) for state in states]]


def _masked(
    build: ops.Builder,
    x: Value,
    weights: Sequence[Value],
    given: dict[str, Value],
    attrs: dict[str, Any],
) -> list[Value]:
    mask = build.unsqueeze(build.transpose(given.pop("mask"), (1, 0)), [1, 3])
    x = build.unsqueeze(x, [1])
    zeros = build.full((1, x.shape[2], weights[1].shape[2]), 0, x.dtype)
    results = []
    for index, functions in enumerate(attrs["activations"]):
        own = [build.slice(value, 0, index, index + 1) for value in (*weights, *given.values())]
        direction = "reverse" if index or attrs["direction"] == "reverse" else "forward"
        changes = {"activations": (functions,), "direction": direction}
        changes["extras"] = (*given, "mask", "zeros")
        results.append(build.emit(MaskedSteps, [x, *own, mask, zeros], attrs | changes))
    return [build.concat(parts, -3) for parts in zip(*results)]


def _attributes(node: Node) -> dict[str, Any]:
    attrs, cell = node.attrs, node.attrs["cell"]
    attributes = {
        "hidden_size": node.output.shape[-1],
        "clip": None if attrs["clip"] is None else float(attrs["clip"]),
        "linear_before_reset": (cell == "gru" and attrs["reset_after"]) or None,
        "input_forget": attrs["coupled"] or None,
    }
    if any(tuple(each) != USUAL_ACTIVATIONS[cell] for each in attrs["activations"]):
        functions: Any = [_function(step) for each in attrs["activations"] for step in each]
        attributes["activations"] = [name for name, _ in functions]
        for key in ("alpha", "beta"):
            # onnxruntime's RNN reads one number for each direction, needed or not.
            takers = [numbers for _, numbers in functions if key in numbers or cell == "rnn"]
            attributes[f"activation_{key}"] = [float(each.get(key, 0)) for each in takers] or None
    return attributes


@lowers(TimeFirst, since=7)
def whole_sequence(
    out: Emitter, node: Node, *operands: Value, cell: str, direction: str, **attrs: Any
) -> Sequence[Value]:
    given = dict(zip(attrs["extras"], operands[4:]))
    inputs = [*operands[:4], None, *map(given.get, ("h", "c", "peepholes"))]
    attributes = _attributes(node)
    attributes["direction"] = None if direction == "forward" else direction
    return out.multi_node(cell.upper(), len(node.outputs), *inputs, **attributes)


@lowers(MaskedSteps, since=_FIRST_SCAN_OPSET)
def masked_steps(
    out: Emitter, node: Node, x: Value, *operands: Value, cell: str, **attrs: Any
) -> Sequence[Value]:
    """sequence_lens would be right only for masks without gaps, which nothing guarantees."""
    given = dict(zip(("weight", "recurrence", "bias", *attrs["extras"]), operands))
    states = state_names(cell)
    carried = [*states, "y"] if attrs["repeats_output"] else list(states)
    weights = ["weight", "recurrence", "bias"]
    peepholes = ["peepholes"] if "peepholes" in given else []
    outer = [*weights, *peepholes] if attrs["repeats_output"] else [*weights, *peepholes, "zeros"]
    prefix = f"scan{len(out.graph)}:"
    body = pb.GraphProto(name=f"{prefix}step")

    def add(op_type: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        ends = ([name and prefix + name for name in names] for names in (inputs, outputs))
        body.node.append(node_proto(op_type, next(ends), next(ends), attributes))

    inputs = ["x", *weights, "", *states, *peepholes]
    add(cell.upper(), inputs, ["", *[f"new_{name}" for name in states]], **_attributes(node))
    for name in carried:
        add("Where", ["mask", "new_c" if name == "c" else "new_h", name], [f"next_{name}"])
    add("Where", ["mask", "new_h", "y" if "y" in carried else "zeros"], ["output"])
    results = [*[f"next_{name}" for name in carried], "output"]
    for side, names in ((body.input, [*carried, "x", "mask"]), (body.output, results)):
        for name in names:
            side.add(name=prefix + name).type.tensor_type.elem_type = (
                pb.TensorProto.BOOL if name == "mask" else code_of(x.dtype)
            )
    is_reversed = attrs["direction"] == "reverse"
    *last, y = out.multi_node(
        "Scan",
        len(results),
        *[given.get(name, given["zeros"]) for name in carried],
        x,
        given["mask"],
        captured={prefix + name: given[name] for name in outer},
        body=body,
        num_scan_inputs=2,
        scan_input_directions=[1, 1] if is_reversed else None,
        scan_output_directions=[1] if is_reversed else None,
    )
    return [y, *last[: len(states)]]
