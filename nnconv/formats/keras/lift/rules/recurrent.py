"""Recurrent layers, in one direction and in both."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.calls import checked_rule
from nnconv.formats.keras.lift.cells import (
    CELL_KINDS,
    CELL_OPTIONS,
    cell_roles,
    cells_of,
    has_dropout,
)
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.masks import passed_on
from nnconv.formats.keras.lift.rules.core import refuse_training
from nnconv.formats.keras.lift.scans import Scan, Start, one_direction, run_cells, run_layer
from nnconv.formats.keras.model import releases
from nnconv.formats.keras.model.network import flatten
from nnconv.formats.keras.model.specs import CONV_LSTM_KINDS, CUDNN_KINDS
from nnconv.formats.keras.model.weight_roles import inner_roles
from nnconv.ir import Value
from nnconv.ops import Builder

_LOOP_OPTIONS = (
    *("return_sequences", "return_state", "go_backwards", "stateful", "time_major"),
    *("zero_output_for_mask", "unroll", "use_cudnn", "input_dim", "input_length"),
)
_WINDOW_OPTIONS = ("filters", "kernel_size", "strides", "dilation_rate")
_OWN_OPTIONS = {
    **dict.fromkeys(CELL_KINDS, CELL_OPTIONS),
    **dict.fromkeys(CONV_LSTM_KINDS, (*CELL_OPTIONS, *_WINDOW_OPTIONS)),
    **dict.fromkeys(CUDNN_KINDS, ("units", "unit_forget_bias")),
    "RNN": ("cell",),
}


def _reversed(build: Builder, sequence: Value) -> Value:
    return build.slice(sequence, 1, sequence.shape[1] - 1, -1, -1)


def _swapped(layer: KerasLayer, build: Builder, x: Value) -> Value:
    """Between the layer's own order of time and batch, and the batch first."""
    return build.move_axis(x, 0, 1) if layer.config.get("time_major") else x


def _arguments(
    layer: KerasLayer, build: Builder, inputs: Any, initial_state: Any, given_mask: Any
) -> tuple[Value, Value | None, list[Value]]:
    """The sequence, its mask and the initial states, which Keras 2 stores as further inputs."""
    x, *states = flatten(inputs, Value)
    states = states or list(flatten(initial_state, Value))
    if initial_state is not None and not states:
        raise UnsupportedError("its initial state is not a tensor of the model")
    mask = layer.mask(x)
    if mask and states and layer.generation > 2 and given_mask is None:
        name = build.origins[0].name
        build.graph.info.note(f"as in Keras 3, {name!r} ignores its mask: it has an initial state")
        return _swapped(layer, build, x), None, states
    if mask is not None:
        if mask.rank == x.rank and mask.shape[-1] == 1:
            mask = build.squeeze(mask, [-1])
        mask = _swapped(layer, build, mask)
    return _swapped(layer, build, x), mask, states


def _pass_mask(
    layer: KerasLayer, build: Builder, inner: KerasLayer, inputs: Any, outputs: int
) -> None:
    if inner.config.get("return_sequences"):
        mask = layer.mask(next(flatten(inputs, Value)))
        layer.set_masks(*[passed_on(build, mask, releases.SEQUENCES_END_MASKS)] * outputs)


def recurrent(
    layer: KerasLayer,
    build: Builder,
    inputs: Any,
    state: Any = None,
    *,
    initial_state: Any = None,
    mask: Any = None,
    training: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
    num_constants: int = 0,
) -> list[Value]:
    config = layer.config
    refuse_training(training and has_dropout(layer))
    x, mask, given = _arguments(layer, build, inputs, initial_state or state, mask)
    start = Start(layer, build, given, build.origins[0].name)
    y, last, states = run_layer(
        layer, build, x, start, mask, bool(config.get("zero_output_for_mask"))
    )
    start.finish(states)
    _pass_mask(layer, build, layer, inputs, 1)
    if config.get("return_sequences"):
        last = _swapped(layer, build, _reversed(build, y) if config.get("go_backwards") else y)
    return [last, *states] if config.get("return_state") else [last]


for _kind, _options in _OWN_OPTIONS.items():
    keras_layer(
        _kind,
        weights=partial(cell_roles, _kind),
        ignores=(*_LOOP_OPTIONS, *_options),  # read from the config, also by Bidirectional
        choices={"padding": ("valid", "same"), "num_constants": (0,)},
    )(recurrent)


def _both_specs(config: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    forward = config["layer"]
    turned = {**forward["config"], "go_backwards": not forward["config"].get("go_backwards")}
    backward = config.get("backward_layer") or {**forward, "config": turned}
    return {"forward_layer": forward, "backward_layer": backward}


def _both_roles(config: Mapping[str, Any]) -> list[str]:
    specs = _both_specs(config).items()
    return [role for folder, spec in specs for role in inner_roles(folder, spec)]


def _run_together(
    build: Builder,
    sides: Sequence[KerasLayer],
    starts: Sequence[Start],
    x: Value,
    mask: Value | None,
    zeroes: bool,
) -> Scan | None:
    """Both directions as one op, if their cells are alike."""
    if any(side.kind in CONV_LSTM_KINDS for side in sides) or sides[0].config.get("go_backwards"):
        return None
    cells = [cell for side in sides for cell in cells_of(side, x.shape[-1])]
    forms = {(c.kind, c.units, c.reset_after, s.is_stateful) for c, s in zip(cells, starts)}
    if len(cells) > 2 or len(forms) > 1:
        return None
    return run_cells(build, cells, starts, "bidirectional", x, mask, zeroes)


@keras_layer(
    "Bidirectional",
    weights=_both_roles,
    ignores=("layer", "backward_layer"),
    choices={"merge_mode": ("concat", "sum", "ave", "mul", None), "num_constants": (0,)},
)
def bidirectional(
    layer: KerasLayer,
    build: Builder,
    inputs: Any,
    state: Any = None,
    *,
    merge_mode: str | None = "concat",
    initial_state: Any = None,
    mask: Any = None,
    training: Any = None,
    num_constants: int = 0,
) -> list[Value]:
    sides = []
    for folder, spec in _both_specs(layer.config).items():
        side = layer.wrapped(spec, folder)
        if checked_rule(side, {}).function is not recurrent:
            raise UnsupportedError(f"it wraps a {side.kind}, which is not a recurrent layer")
        refuse_training(training and has_dropout(side))
        sides.append(side)
    forward = sides[0]
    is_turned, backward_turned = (bool(side.config.get("go_backwards")) for side in sides)
    if is_turned == backward_turned:
        raise ModelError("both of its layers run in the same direction")
    x, mask, given = _arguments(forward, build, inputs, initial_state or state, mask)
    name, half = build.origins[0].name, len(given) // 2
    starts = [
        Start(forward, build, given[:half], f"{name}_forward"),
        Start(sides[1], build, given[half:], f"{name}_backward"),
    ]
    if len(given) == 1:
        raise ModelError("it is given an initial state for one direction only")
    whole = bool(forward.config.get("return_sequences"))
    zeroes = whole and not (mask and releases.BIDIRECTIONAL_REPEATS.followed(build.graph))
    if both := _run_together(build, sides, starts, x, mask, zeroes):
        joined = both.sequence if whole else both.last
        outputs = [one_direction(build, joined, index) for index in (0, 1)]
        states = [[one_direction(build, each, index) for each in both.states] for index in (0, 1)]
    else:
        runs = [
            run_layer(side, build, x, start, mask, zeroes) for side, start in zip(sides, starts)
        ]
        outputs = [run.sequence if whole else run.last for run in runs]
        states = [run.states for run in runs]
    for start, own in zip(starts, states):
        start.finish(own)

    if merge_mode == "concat" and both:
        outputs = [build.reshape(joined, (*joined.shape[:-2], 2 * joined.shape[-1]))]
    elif merge_mode == "concat":
        outputs = [build.concat(outputs, -1)]
    elif merge_mode is not None:
        y = build.Mul(*outputs) if merge_mode == "mul" else build.Add(*outputs)
        outputs = [build.Mul(y, 0.5) if merge_mode == "ave" else y]
    if whole:
        outputs = [
            _swapped(forward, build, _reversed(build, y) if is_turned else y) for y in outputs
        ]
    _pass_mask(layer, build, forward, inputs, len(outputs))
    return [*outputs, *states[0], *states[1]] if forward.config.get("return_state") else outputs
