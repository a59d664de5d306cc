"""Runs the cells of a recurrent layer over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.cells import Cell, activations_of, cells_of, in_core_order
from nnconv.formats.keras.lift.layer import KerasLayer, outputs_first
from nnconv.formats.keras.model import releases
from nnconv.formats.keras.model.specs import CONV_LSTM_KINDS
from nnconv.ir import FLOAT32, Port, Shape, Type, Value
from nnconv.ops import Builder
from nnconv.ops.library import algebra
from nnconv.ops.library.indexing import stack
from nnconv.ops.library.windows import convolve
from nnconv.ops.recurrent import activated, lstm_states, scan, state_names, time_steps
from nnconv.tensor import concatenate

_TURNS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
"""Whether each of a layer's cells runs backwards."""


class Scan(NamedTuple):
    sequence: Value
    """In the order of the input."""
    last: Value
    states: list[Value]


class Start:
    """Where one layer's states come from: the call, the model's previous run, or zeros."""

    def __init__(
        self, layer: KerasLayer, build: Builder, given: Sequence[Value], name: str
    ) -> None:
        self.layer, self.build, self.name = layer, build, name
        self.is_stateful = bool(layer.config.get("stateful"))
        self._given, self._is_given = list(given), bool(given)
        self._names: list[str] = []
        if given and self.is_stateful:
            raise UnsupportedError("it is stateful and is given an initial state too")

    def take(self, letters: Sequence[str], shape: Shape) -> list[Value]:
        """The next cell's states, or none if they are zeros."""
        if self.is_stateful:
            return [self._add_input(letter, shape) for letter in letters]
        taken, self._given = self._given[: len(letters)], self._given[len(letters) :]
        if self._is_given and len(taken) < len(letters):
            raise ModelError("it is given too few initial states")
        return taken

    def _add_input(self, letter: str, shape: Shape) -> Value:
        earlier = sum(name.startswith(f"{self.name}_{letter}") for name in self._names)
        self._names.append(f"{self.name}_{letter}{earlier or ''}")
        name = f"{self._names[-1]}_in"
        port = Port(name, name, shape, tuple(range(len(shape))), has_batch=True)
        return self.build.graph.add_input(port, Type(FLOAT32, shape), self.build.origins)

    def finish(self, states: Sequence[Value]) -> None:
        if self._given:
            raise ModelError("it is given too many initial states")
        for name, state in zip(self._names, states):
            self.layer.states.append((f"{name}_out", self.build.Identity(state)))
            self.build.graph.info.note(
                f"{self.name!r} is stateful: feed '{name}_in' zeros at first, and from then on "
                f"the previous run's '{name}_out'"
            )


def run_cells(
    build: Builder,
    cells: Sequence[Cell],
    starts: Sequence[Start],
    direction: str,
    x: Value,
    mask: Value | None,
    zeroes: bool,
) -> Scan:
    """One cell for each direction. The results have an axis of directions before the last."""
    first, names = cells[0], state_names(cells[0].kind)
    initial = [start.take(names, (x.shape[0], first.units)) for start in starts]
    extras = {name: stack(build, parts, 1) for name, parts in zip(names, zip(*initial))}
    if mask is not None:
        extras["mask"] = mask
    weights = [
        concatenate([tensor.reshape(1, *tensor.shape) for tensor in tensors])
        for tensors in zip(*[(cell.weight, cell.recurrence, cell.bias) for cell in cells])
    ]
    attrs = {
        "cell": first.kind,
        "activations": tuple(cell.activations for cell in cells),
        "direction": direction,
        "extras": tuple(extras),
        "reset_after": first.reset_after,
        "repeats_output": mask is not None and not zeroes,
    }
    y, *states = build.emit(ops.Recurrent, [x, *weights, *extras.values()], attrs)
    last = states[0]
    if mask and "h" in extras and releases.MASKED_STEPS_GIVE_THE_STATE.followed(build.graph):
        y = _led_by_state(build, y, extras["h"], mask, direction)
    elif mask is not None and (zeroes or "h" in extras):  # a masked step's output is not its state
        ends = [0 if turned else x.shape[1] - 1 for turned in _TURNS[direction]]
        parts = [
            build.slice(build.slice(y, 1, end, end + 1), 2, index, index + 1)
            for index, end in enumerate(ends)
        ]
        last = build.squeeze(build.concat(parts, 2), [1])
    return Scan(y, last, states)


def _led_by_state(build: Builder, y: Value, state: Value, mask: Value, direction: str) -> Value:
    """Put the initial state in place of the zeros before the first step that is not masked."""
    kept = build.cast(mask, FLOAT32)
    counts = [
        algebra.cumulative_sum(build, kept, 1, reverse=turned) for turned in _TURNS[direction]
    ]
    has_begun = build.unsqueeze(build.Greater(stack(build, counts, 2), 0), [-1])
    return build.Where(has_begun, y, build.unsqueeze(state, [1]))


def one_direction(build: Builder, value: Value, index: int) -> Value:
    return build.squeeze(build.slice(value, -2, index, index + 1), [-2])


def run_layer(
    layer: KerasLayer, build: Builder, x: Value, start: Start, mask: Value | None, zeroes: bool
) -> Scan:
    if layer.kind in CONV_LSTM_KINDS:
        return _run_conv_lstm(layer, build, x, start, mask, zeroes)
    direction = "reverse" if layer.config.get("go_backwards") else "forward"
    states = []
    for cell in cells_of(layer, x.shape[-1]):
        run = run_cells(build, [cell], [start], direction, x, mask, zeroes)
        x = one_direction(build, run.sequence, 0)
        states += [one_direction(build, state, 0) for state in run.states]
    return Scan(x, one_direction(build, run.last, 0), states)


def _run_conv_lstm(
    layer: KerasLayer, build: Builder, x: Value, start: Start, mask: Value | None, zeroes: bool
) -> Scan:
    config, ones = layer.config, layer.per_axis(1)
    if x.rank != layer.spatial_rank + 3:
        raise ModelError(f"its input has {x.rank} axes, not {layer.spatial_rank + 3}")
    filters, window = config["filters"], layer.per_axis(config["kernel_size"])
    is_first = config.get("data_format") == "channels_first"

    def inward(image: Value) -> Value:
        return image if is_first else build.move_axis(image, -1, 1)

    def outward(image: Value) -> Value:
        return image if is_first else build.move_axis(image, 1, -1)

    def convolution(
        role: str, bias: str, strides: ops.Steps, dilations: ops.Steps, padding: str
    ) -> Callable[[Value], Value]:
        kernel = layer.weight(role, *window, None, 4 * filters)
        weight = in_core_order(outputs_first(kernel), "lstm")
        offsets = in_core_order(layer.weight_or(bias, 0, 4 * filters), "lstm")
        operands = build.constant(weight), build.constant(offsets)
        return lambda image: convolve(build, image, *operands, strides, dilations, padding)

    def in_own_layout(activation: ops.Activation, image: Value) -> Value:
        if isinstance(activation, ops.Step):
            return activated(build, activation, image)
        return inward(activated(build, activation, outward(image)))

    strides, dilations = (
        layer.per_axis(config.get(key, 1)) for key in ("strides", "dilation_rate")
    )
    of_input = convolution("cell/kernel", "cell/bias", strides, dilations, config["padding"])
    of_state = convolution("cell/recurrent_kernel", "", ones, ones, "same")
    functions = [partial(in_own_layout, each) for each in activations_of(layer, "lstm")]
    inputs = [of_input(inward(image)) for image in time_steps(build, x)]
    # Zeros made from the input have its free sizes, and are finite whatever it holds.
    zeros = build.Clip(build.slice(inputs[0], 1, 0, filters), low=0.0, high=0.0)
    states = [inward(state) for state in start.take("hc", outward(zeros).shape)] or [zeros] * 2
    masks = None
    if mask is not None:
        masks = [
            inward(build.unsqueeze(part, range(part.rank, zeros.rank)))
            for part in time_steps(build, mask)
        ]

    def step(x: Value, h: Value, c: Value) -> list[Value]:
        return lstm_states(build, x if h is zeros else build.Add(x, of_state(h)), c, functions)

    reverse = bool(config.get("go_backwards"))
    outputs, states = scan(build, step, inputs, states, masks, reverse, not zeroes)
    outputs = list(map(outward, outputs))
    return Scan(stack(build, outputs, 1), outputs[0 if reverse else -1], list(map(outward, states)))
