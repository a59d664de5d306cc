"""The cells of Keras's recurrent layers, with their weights in the core op's order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.activations import check_activation
from nnconv.formats.keras.lift.layer import KerasLayer
from nnconv.formats.keras.model.registry import KerasRule
from nnconv.formats.keras.model.specs import CUDNN_KINDS
from nnconv.formats.keras.model.weight_roles import with_bias
from nnconv.ir import FLOAT32, Graph, Port, Size, Trait, Type
from nnconv.limits import MAX_NESTING
from nnconv.ops.library.indexing import reorder_gates
from nnconv.tensor import Tensor, concatenate

CELL_KINDS = {"SimpleRNN": "rnn", "GRU": "gru", "LSTM": "lstm"}
CELL_OPTIONS = (
    *("units", "activation", "recurrent_activation", "use_bias", "reset_after"),
    *("dropout", "recurrent_dropout", "unit_forget_bias", "implementation"),
)
_CELL_RULE = KerasRule(lambda: None, ignores=CELL_OPTIONS)  # it reads them from the config
_FOLDERS = {"SimpleRNNCell": "simple_rnn_cell", "GRUCell": "gru_cell", "LSTMCell": "lstm_cell"}
_GATE_ORDERS = {"rnn": (0,), "gru": (0, 1, 2), "lstm": (0, 3, 1, 2)}


class Cell(NamedTuple):
    """One direction of `ops.Recurrent`."""

    kind: str
    weight: Tensor
    recurrence: Tensor
    bias: Tensor
    activations: tuple[ops.Activation, ...]
    reset_after: bool

    @property
    def units(self) -> int:
        return self.recurrence.shape[1]


def _cell_specs(
    kind: str, config: Mapping[str, Any], folder: str = "cell", depth: int = 0
) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    """(weight folder, class, config) for each cell of a layer, from the input on."""
    if depth > MAX_NESTING:
        raise ModelError(f"its cells are nested more than {MAX_NESTING} deep")
    if kind == "RNN":
        cell = config["cell"]
        yield from _cell_specs(cell["class_name"], cell["config"], folder, depth + 1)
    elif kind == "StackedRNNCells":
        if not config["cells"]:
            raise ModelError("its stack of cells is empty")
        seen: Counter[str] = Counter()
        for cell in config["cells"]:
            name = _FOLDERS.get(cell["class_name"], "stacked_rnn_cells")
            inner = f"{folder}/cells/{name}" + (f"_{seen[name]}" if seen[name] else "")
            seen[name] += 1
            yield from _cell_specs(cell["class_name"], cell["config"], inner, depth + 1)
    else:
        yield "" if kind in CUDNN_KINDS else folder, kind, config


def cell_roles(kind: str, config: Mapping[str, Any]) -> list[str]:
    roles = []
    for folder, name, own in _cell_specs(kind, config):
        if kind == "RNN" and name not in _FOLDERS:
            raise UnsupportedError(f"layer {config.get('name')!r} has the custom cell {name!r}")
        names = with_bias("kernel", "recurrent_kernel")(own)
        roles += [f"{folder}/{name}" if folder else name for name in names]
    return roles


def has_dropout(layer: KerasLayer) -> bool:
    configs = [config for *_, config in _cell_specs(layer.kind, layer.config)]
    return any(own.get("dropout") or own.get("recurrent_dropout") for own in configs)


def cells_of(layer: KerasLayer, width: Size) -> list[Cell]:
    cells = []
    for folder, kind, config in _cell_specs(layer.kind, layer.config):
        if layer.kind == "RNN":
            _CELL_RULE.check(config)
        weights = layer.weights_under(folder) if folder else layer.weights
        cells.append(_cell(layer.inner(kind, config, weights), width))
        width = cells[-1].units
    return cells


def in_core_order(tensor: Tensor, kind: str) -> Tensor:
    return reorder_gates(tensor, _GATE_ORDERS[kind])


def _cell(layer: KerasLayer, width: Size) -> Cell:
    config, is_cudnn = layer.config, layer.kind in CUDNN_KINDS
    kind = CELL_KINDS[layer.kind.removeprefix("CuDNN").removesuffix("Cell")]
    units, gates = config["units"], ops.GATES[kind]
    rows = gates * units
    if any(tensor.dtype.kind != "f" for tensor in layer.weights.values()):
        raise ModelError("its weights are not all floats")
    reset_after = kind == "gru" and bool(config.get("reset_after", is_cudnn))
    kernels = [layer.weight("kernel", width, rows), layer.weight("recurrent_kernel", units, rows)]
    if is_cudnn:
        # cuDNN reads the elements of each gate's block as (units, inputs).
        blocks = [
            [part.reshape(units, part.shape[0]) for part in k.split(gates, 1)] for k in kernels
        ]
        weight, recurrence = map(concatenate, blocks)
        halves = layer.weight("bias", 2 * rows).split(2)
    else:
        weight, recurrence = (kernel.transpose(1, 0) for kernel in kernels)
        if reset_after:
            halves = layer.weight_or("bias", 0, 2, rows).reshape(2 * rows).split(2)
        else:
            halves = [layer.weight_or("bias", 0, rows), layer.weight_or("", 0, rows)]
    bias = concatenate([in_core_order(half, kind) for half in halves])
    weight, recurrence = in_core_order(weight, kind), in_core_order(recurrence, kind)
    return Cell(kind, weight, recurrence, bias, activations_of(layer, kind), reset_after)


def activations_of(layer: KerasLayer, kind: str) -> tuple[ops.Activation, ...]:
    output = _traced(layer, layer.config.get("activation", "tanh"))
    if kind == "rnn":
        return (output,)
    if "recurrent_activation" not in layer.config and layer.kind not in CUDNN_KINDS:
        raise ModelError("its recurrent_activation is missing, and the default has changed")
    gate = _traced(layer, layer.config.get("recurrent_activation", "sigmoid"))
    return (gate, output) if kind == "gru" else (gate, output, output)


def _traced(layer: KerasLayer, activation: Any) -> ops.Activation:
    """The op that an activation comes to, so that a target can tell if it has it built in."""
    check_activation(activation)
    graph = Graph()
    x = graph.add_input(Port("x", "x"), Type(FLOAT32, (1, 2)))
    node = layer.activate(ops.Builder(graph), x, activation).producer
    if node is x.producer:
        return ops.Step(ops.Identity, {})
    if node.inputs == (x,) and Trait.ELEMENTWISE in node.op.traits:
        return ops.Step(node.op, node.attrs)
    return ops.Composed(str(activation), lambda build, x: layer.activate(build, x, activation))
