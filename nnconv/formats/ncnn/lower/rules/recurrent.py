"""ncnn's own RNN, GRU and LSTM, wherever they are exact."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import DIRECTIONS, GATE_ORDERS
from nnconv.formats.ncnn.lower.net import Net, Weight, decomposes, lowers, weight_of
from nnconv.ir import Node, Value
from nnconv.ops.library.indexing import split_evenly
from nnconv.ops.recurrent import state_names
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement
from nnconv.sizes import FreeSizeError, fixed
from nnconv.tensor import Strided, Tensor, concatenate


def lacking(node: Node) -> str | None:
    """What ncnn's own layer would get wrong."""
    attrs = node.attrs["layer"].attrs if node.op is ops.PackedRecurrent else node.attrs
    cell = attrs["cell"]
    faults = {
        "other activations than sigmoid and tanh": any(
            tuple(each) != ops.USUAL_ACTIVATIONS[cell] for each in attrs["activations"]
        ),
        "masks": "mask" in attrs["extras"],
        "reset_after=False": cell == "gru" and not attrs["reset_after"],
        "peepholes": "peepholes" in attrs["extras"],
        "clipping": attrs["clip"] is not None,
        "coupled gates": attrs["coupled"],
        "computed weights": any(value.const is None for value in node.inputs[1:4]),
    }
    return next((fault for fault, applies in faults.items() if applies), None)


@decomposes(ops.Recurrent)
def unusual_recurrence(node: Node, build: ops.Builder) -> Replacement:
    if fault := lacking(node):
        try:
            return expand(node, build)
        except FreeSizeError as error:
            reason = f"ncnn's {node.attrs['cell'].upper()} cannot do {fault}, and {error}"
            raise FreeSizeError(reason, error.size) from error
    x, *weights = node.inputs[:4]
    if x.shape[0] == 1:
        return None
    count = fixed(x.shape[0], "the number of sequences")
    samples = zip(*[split_evenly(build, value, count, 0) for value in (x, *node.inputs[4:])])
    runs = [build.emit(node.op, [one, *weights, *states], node.attrs) for one, *states in samples]
    return [build.concat(parts, 0) for parts in zip(*runs)]


def _reordered(tensor: Tensor, order: list[int]) -> Tensor:
    gates = [part.split(len(order), 1) for part in tensor.split(tensor.shape[0])]
    return concatenate([own[gate] for own in gates for gate in order], 1)


def _bias(bias: Value, cell: str) -> Weight:
    numbers = weight_of(bias).tensor.numpy()
    halves = numbers.reshape(len(numbers), 2, ops.GATES[cell], -1)
    rows = halves.sum(axis=1)[:, GATE_ORDERS[cell]]
    if cell == "gru":  # the reset gate stands between the candidate's two biases
        rows = np.concatenate([rows[:, :2], halves[:, :, 2]], axis=1)
    return Weight(Strided(rows), tagged=True)


@lowers(ops.Recurrent)
def recurrent(net: Net, node: Node, *operands: Value, **attrs: Any) -> list[Value]:
    return recurrent_layer(net, node, operands, attrs)


def recurrent_layer(
    net: Net,
    node: Node,
    operands: Sequence[Value],
    attrs: Mapping[str, Any],
    multipliers: Sequence[Tensor] = (),
) -> list[Value]:
    """With `multipliers`, the weight and the recurrence are int8."""
    x, weight, recurrence, bias, *more = operands
    cell, given = attrs["cell"], dict(zip(attrs["extras"], more))
    order = GATE_ORDERS[cell]
    first, second = (
        Weight(_reordered(weight_of(w, keeps_int8=bool(multipliers)).tensor, order), tagged=True)
        for w in (weight, recurrence)
    )
    weights = [first, _bias(bias, cell), second]
    weights += [Weight(_reordered(each, order)) for each in multipliers]
    count, _, units = weight_of(recurrence).tensor.shape
    inputs = [net.blob(x, x.shape[1:])]
    if given:
        for state in map(given.get, state_names(cell)):
            shape = (count, units)
            inputs.append(net.blob(state, shape) if state else net.data(np.zeros(shape)))
    params = {0: units, 1: weights[0].tensor.size, 2: DIRECTIONS[attrs["direction"]]}
    params |= {8: 2} if multipliers else {}
    shapes = [(x.shape[1], count * units)]
    if any(state.uses for state in node.outputs[1:]):
        shapes += [(count, units)] * len(node.outputs[1:])
    blobs = net.multi_layer(cell.upper(), inputs, shapes, params, weights)
    return net.without_loose_ends(blobs, node)
