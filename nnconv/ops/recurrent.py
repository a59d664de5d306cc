"""Recurrent layers: one op for RNN, GRU and LSTM, and the unrolling that expands it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.ir import BOOL, Type, Value
from nnconv.ir.types import same_size
from nnconv.limits import MAX_NODES, MAX_UNROLLED_STEPS
from nnconv.ops.activations import Sigmoid
from nnconv.ops.define import op, require
from nnconv.ops.elementwise import Tanh
from nnconv.ops.library.indexing import stack
from nnconv.ops.linear import Step
from nnconv.sizes import fixed, is_fixed, static

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder

__all__ = ["GATES", "USUAL_ACTIVATIONS", "Activation", "Composed", "Recurrent"]

GATES = {"rnn": 1, "gru": 3, "lstm": 4}
_SIGMOID, _TANH = Step(Sigmoid, {}), Step(Tanh, {})
USUAL_ACTIVATIONS = {"rnn": (_TANH,), "gru": (_SIGMOID, _TANH), "lstm": (_SIGMOID, _TANH, _TANH)}

_MAX_COPIED_ELEMENTS = 2**21
"""Past this, the steps share one matrix, which is slower than a Dense layer for each."""


class Composed(NamedTuple):
    """An activation that is no single op."""

    name: str
    apply: Callable[..., Value]
    """(build, x) -> y"""

    def __repr__(self) -> str:
        return self.name


Activation: TypeAlias = Step | Composed
Function: TypeAlias = Callable[[Value], Value]


def activated(build: Builder, activation: Activation, x: Value) -> Value:
    if isinstance(activation, Composed):
        return activation.apply(build, x)
    return build.emit(activation.op, [x], activation.attrs)[0]


def time_steps(build: Builder, x: Value) -> list[Value]:
    """The parts of (batch, time, ...) at each time."""
    length = fixed(x.shape[1], "the length of a sequence that has to be unrolled")
    if not 0 < length <= MAX_UNROLLED_STEPS:
        raise UnsupportedError(
            f"it has to be unrolled over {length:,} steps; the limit is {MAX_UNROLLED_STEPS:,}"
        )
    return [build.squeeze(part, [1]) for part in build.split(x, 1, [1] * length)]


def scan(
    build: Builder,
    step: Callable[..., list[Value]],
    inputs: Sequence[Value],
    states: list[Value],
    masks: Sequence[Value] | None,
    reverse: bool,
    repeats_output: bool,
) -> tuple[list[Value], list[Value]]:
    """Run `step(input, *states) -> states`. Gives the outputs in input order, and the last states.

    A masked step keeps the states. Its output is zero or, with `repeats_output`, the one before.
    """
    outputs: list[Value] = []
    is_state = repeats_output and _is_zero(states[0])
    for time in range(len(inputs))[:: -1 if reverse else 1]:
        new = step(inputs[time], *states)
        output = new[0]
        if masks is not None:
            mask = build.unsqueeze(masks[time], range(masks[time].rank, output.rank))
            # Products with 0 and 1 are exact for finite states, and far cheaper than a Where.
            taken = build.cast(mask, output.dtype)
            left = build.Sub(1, taken)
            fresh = [build.Mul(state, taken) for state in new]
            new = [build.Add(part, build.Mul(old, left)) for part, old in zip(fresh, states)]
            output = new[0] if is_state else fresh[0]
            if repeats_output and outputs and not is_state:
                output = build.Add(output, build.Mul(outputs[-1], left))
        outputs.append(output)
        states = new
    return outputs[:: -1 if reverse else 1], states


def _is_zero(state: Value) -> bool:
    return state.const is not None and not state.const.numpy().any()


def lstm_states(
    build: Builder,
    sums: Value,
    c: Value,
    functions: Sequence[Function],
    peepholes: Sequence[Value] = (),
    coupled: bool = False,
) -> list[Value]:
    """[h, c] after a step whose gates i, o, f, c have the inputs `sums`, along axis 1."""
    gate, candidate, squash = functions
    i, o, f, g = build.split(sums, 1, [sums.shape[1] // 4] * 4)

    def opened(x: Value, index: int, cell: Value) -> Value:
        return gate(build.Add(x, build.Mul(cell, peepholes[index])) if peepholes else x)

    i = opened(i, 0, c)
    f = build.Sub(1, i) if coupled else opened(f, 2, c)
    c = build.Add(build.Mul(f, c), build.Mul(i, candidate(g)))
    return [build.Mul(opened(o, 1, c), squash(c)), c]


class _Direction:
    """The step of one direction."""

    def __init__(self, build: Builder, index: int, length: int, attrs: dict[str, Any]) -> None:
        self.build, self.index, self.length, self.attrs = build, index, length, attrs

    def own(self, value: Value, axis: int = 0) -> Value:
        return self.build.squeeze(self._part(value, axis, self.index, self.index + 1), [axis])

    def _part(self, value: Value, axis: int, start: int, stop: int) -> Value:
        if value.const is None:
            return self.build.slice(value, axis, start, stop)
        return self.build.constant(value.const.slice(axis, range(start, stop)))

    def _product(self, weight: Value) -> Function:
        build, shape = self.build, static(weight.shape, "the size of its weights")
        if self.length * prod(shape) > _MAX_COPIED_ELEMENTS:
            matrix = build.transpose(weight, (1, 0))
            return lambda h: build.MatMul(h, matrix)
        zeros = build.constant(np.zeros(shape[0], weight.dtype))
        return lambda h: build.Dense(h, weight, zeros)

    def _functions(self) -> list[Function]:
        build, clip = self.build, self.attrs["clip"]
        plain = [partial(activated, build, each) for each in self.attrs["activations"][self.index]]
        if clip is None:
            return list(plain)

        def clipped(function: Function) -> Function:
            return lambda x: function(build.Clip(x, low=-clip, high=clip))

        return [*map(clipped, plain[:2]), *plain[2:]]

    def prepare(
        self, x: Value, weight: Value, recurrence: Value, bias: Value, peepholes: Value | None
    ) -> tuple[Value, Callable[..., list[Value]]]:
        """The input's share of the gates at all times, and the step that takes it."""
        build, cell, functions = self.build, self.attrs["cell"], self._functions()
        weight, recurrence, bias = map(self.own, (weight, recurrence, bias))
        rows, units = static(recurrence.shape, "the size of its weights")
        outer, inner = self._part(bias, 0, 0, rows), self._part(bias, 0, rows, 2 * rows)
        reset_after = cell == "gru" and self.attrs["reset_after"]
        projected = build.Dense(x, weight, outer if reset_after else build.Add(outer, inner))
        product = self._product(recurrence)
        if cell == "rnn":
            return projected, lambda x, h: [functions[0](build.Add(x, product(h)))]
        if cell == "lstm":
            eyes = () if peepholes is None else build.split(self.own(peepholes), 0, [units] * 3)
            return projected, lambda x, h, c: lstm_states(
                build, build.Add(x, product(h)), c, functions, eyes, self.attrs["coupled"]
            )
        gate, candidate = functions
        of_gates = self._product(self._part(recurrence, 0, 0, 2 * units))
        of_candidate = self._product(self._part(recurrence, 0, 2 * units, rows))

        def gru_step(x: Value, h: Value) -> list[Value]:
            gates, new = build.split(x, 1, [2 * units, units])
            if reset_after:
                shares = build.split(build.Add(product(h), inner), 1, [2 * units, units])
            sums = build.Add(gates, shares[0] if reset_after else of_gates(h))
            z, r = map(gate, build.split(sums, 1, [units] * 2))
            kept = build.Mul(r, shares[1]) if reset_after else of_candidate(build.Mul(r, h))
            new = candidate(build.Add(new, kept))
            return [build.Add(build.Mul(z, h), build.Mul(build.Sub(1, z), new))]

        return projected, gru_step


def _refuse_if_too_many(build: Builder, nodes_per_step: int, attrs: dict[str, Any]) -> None:
    """Refuse all layers of this kind after the first, and not once they have filled the graph."""
    alike = [node for node in build.graph if node.op is Recurrent and node.attrs == attrs]
    lengths = [node.inputs[0].shape[1] for node in alike]
    if nodes_per_step * sum(length for length in lengths if is_fixed(length)) > MAX_NODES:
        error = UnsupportedError(f"unrolled, such layers need more than {MAX_NODES:,} nodes")
        for node in alike:
            node.refusal = error
        raise error


def _unrolled(
    build: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    *more: Value,
    **attrs: Any,
) -> list[Value]:
    given = dict(zip(attrs["extras"], more))
    length = fixed(x.shape[1], "the length of a sequence that has to be unrolled")
    masks = time_steps(build, given["mask"]) if "mask" in given else None
    results, before = [], len(build.graph)
    for index in range(len(attrs["activations"])):
        direction = _Direction(build, index, length, attrs)
        projected, step = direction.prepare(x, weight, recurrence, bias, given.get("peepholes"))
        zeros = build.full((x.shape[0], recurrence.shape[2]), 0, x.dtype)
        states = [
            direction.own(given[name], 1) if name in given else zeros
            for name in state_names(attrs["cell"])
        ]
        reverse = index == 1 or attrs["direction"] == "reverse"
        outputs, states = scan(
            build,
            step,
            time_steps(build, projected),
            states,
            masks,
            reverse,
            attrs["repeats_output"],
        )
        results.append([stack(build, outputs, 1), *states])
    if (made := len(build.graph) - before) > before:  # only as the graph doubles, to stay linear
        _refuse_if_too_many(build, made // length, attrs)
    return [stack(build, parts, parts[0].rank - 1) for parts in zip(*results)]


def state_names(cell: str) -> tuple[str, ...]:
    return ("h", "c") if cell == "lstm" else ("h",)


@op(expand=_unrolled)
def Recurrent(
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    *more: Value,
    cell: Literal["rnn", "gru", "lstm"],
    activations: tuple[tuple[Activation, ...], ...],
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    extras: tuple[str, ...] = (),
    reset_after: bool = False,
    clip: float | None = None,
    coupled: bool = False,
    repeats_output: bool = False,
) -> list[Type]:
    """ONNX's RNN, GRU and LSTM with the batch first, for D directions, G gates and H units.

    x is (batch, time, I), weight (D, G*H, I), recurrence (D, G*H, H) and bias (D, 2*G*H), with the
    gates z, r, h or i, o, f, c, as `cell` says. D is 2 if the `direction` is both. `extras` names
    the operands in `more`: the initial "h" and "c" (batch, D, H), "peepholes" (D, 3*H) and a
    boolean "mask" (batch, time). A masked step keeps the states, and gives zeros or, with
    `repeats_output`, the output before.

    `activations` has ONNX's list for each direction, and `clip` bounds their inputs; `reset_after`
    is its linear_before_reset and `coupled` its input_forget. The results are (batch, time, D, H),
    in the order of the input, and the last h and, for an LSTM, c.
    """
    require(x.rank == recurrence.rank == 3, "its input is not a batch of sequences of vectors")
    batch, length, width = x.shape
    count, units = 2 if direction == "bidirectional" else 1, recurrence.shape[2]
    rows, states = GATES[cell] * units, state_names(cell)
    require(
        [len(each) for each in activations] == [len(USUAL_ACTIVATIONS[cell])] * count,
        "it has the wrong number of activations",
    )
    shapes = dict.fromkeys(states, (batch, count, units)) | {
        "weight": (count, rows, width),
        "recurrence": (count, rows, units),
        "bias": (count, 2 * rows),
        "peepholes": (count, 3 * units),
        "mask": (batch, length),
    }
    names = ("weight", "recurrence", "bias", *extras)
    for name, value in zip(names, (weight, recurrence, bias, *more), strict=True):
        require(value.rank == len(shapes[name]), f"its {name} has {value.rank} axes")
        require((value.dtype == BOOL) == (name == "mask"), f"its {name} holds {value.dtype}")
        for found, wanted in zip(value.shape, shapes[name]):
            same_size(found, wanted, f"the sizes that its {name} has and needs")
    last = Type(x.dtype, (batch, count, units))
    return [Type(x.dtype, (batch, length, count, units)), *[last] * len(states)]
