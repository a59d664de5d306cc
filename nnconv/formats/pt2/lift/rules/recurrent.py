"""RNN, GRU and LSTM, of any number of layers."""

from __future__ import annotations

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.ops.known import is_zero
from nnconv.ops.library import indexing
from nnconv.sizes import product

_GATE_ORDERS = {"rnn": (0,), "gru": (1, 0, 2), "lstm": (0, 3, 1, 2)}


def _gates(build: Builder, weight: Value, cell: str) -> Value:
    order = _GATE_ORDERS[cell]
    if weight.const is not None:
        return build.constant(indexing.reorder_gates(weight.const, order))
    gates = indexing.split_evenly(build, weight, len(order), 0)
    return build.concat([gates[gate] for gate in order], 0)


@aten("lstm gru rnn_tanh rnn_relu", ignores=("dropout", "train"))
def recurrent(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    hx: Value | list[Value],
    params: list[Value],
    has_biases: bool,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    cell, directions = node.op.partition("_")[0], 2 if bidirectional else 1
    each = 4 if has_biases else 2
    if len(params) != num_layers * directions * each:
        raise UnsupportedError("it projects its hidden state")
    functions = (ops.Step(ops.Relu, {}),) if node.op == "rnn_relu" else ops.USUAL_ACTIVATIONS[cell]
    starts = dict(zip("hc", [hx] if isinstance(hx, Value) else hx))
    x, ends = x if batch_first else build.move_axis(x, 1, 0), []
    for first in range(0, num_layers * directions, directions):
        own = params[first * each : (first + directions) * each]
        weight, recurrence, *biases = (
            indexing.stack(build, [_gates(build, part, cell) for part in own[role::each]], 0)
            for role in range(each)
        )
        bias = (
            build.concat(biases, 1) if biases else build.full((directions, 2 * weight.shape[1]), 0)
        )
        states = {
            name: build.move_axis(build.slice(start, 0, first, first + directions), 1, 0)
            for name, start in starts.items()
            if not is_zero(start)
        }
        attrs = {
            "cell": cell,
            "activations": (functions,) * directions,
            "direction": "bidirectional" if bidirectional else "forward",
            "extras": tuple(states),
            "reset_after": cell == "gru",
        }
        y, *last = build.emit(ops.Recurrent, [x, weight, recurrence, bias, *states.values()], attrs)
        x = build.reshape(y, (*y.shape[:2], product(y.shape[2:])))
        ends.append([build.move_axis(state, 1, 0) for state in last])
    joined = [build.concat(states, 0) for states in zip(*ends)]
    return [x if batch_first else build.move_axis(x, 1, 0), *joined]


@aten("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def step(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    hx: Value | list[Value],
    w_ih: Value,
    w_hh: Value,
    b_ih: Value | None = None,
    b_hh: Value | None = None,
) -> list[Value]:
    _, *states = recurrent(
        node._replace(op=node.op.removesuffix("_cell")),
        build,
        build.unsqueeze(x, [1]),
        hx=[build.unsqueeze(state, [0]) for state in ([hx] if isinstance(hx, Value) else hx)],
        params=[own for own in (w_ih, w_hh, b_ih, b_hh) if own is not None],
        has_biases=b_ih is not None,
        num_layers=1,
        bidirectional=False,
        batch_first=True,
    )
    return [build.squeeze(state, [0]) for state in states]
