"""`inspect`: a model's layers, their sizes and costs, and the targets that it converts to."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from nnconv import api, formats
from nnconv.api.conversion import target_ports
from nnconv.api.sources import Source
from nnconv.edit.session import name_of
from nnconv.edit.source_types import source_types, types_in
from nnconv.errors import ModelError, Problem, UnsupportedError
from nnconv.formats.text.lift.lifting import as_source
from nnconv.ir import CONSTANT, INPUT, Graph, Node, Origin, Size, Type, Value
from nnconv.ops.costs import multiply_adds
from nnconv.sizes import is_fixed

FORMAT_VERSION = 1

Count = int | str
"""A number, or a formula in the model's free sizes."""


class TensorInfo(NamedTuple):
    """None stands for what is not known."""

    name: str
    dtype: str | None
    shape: tuple[Count, ...] | None


class LayerInfo(NamedTuple):
    name: str
    kind: str
    inputs: list[str]
    outputs: list[TensorInfo]
    weights: list[TensorInfo]
    parameters: int
    multiply_adds: Count | None
    quantised: str | None = None
    """`weights` if only those are integers, or `activations` if it rounds as the model runs."""


class TargetInfo(NamedTuple):
    converts: bool
    blockers: list[Problem]
    reason: str | None = None
    """Why not, if the cause is no single layer."""


class Inspection(NamedTuple):
    path: str
    format: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    layers: list[LayerInfo]
    parameters: int
    """Weights that several layers share count once."""
    multiply_adds: Count
    """Of the layers whose count is known."""
    targets: dict[str, TargetInfo]
    notes: list[str]

    def to_json(self) -> str:
        import json

        return json.dumps({"format_version": FORMAT_VERSION, **_plain(self)}, indent=2)


def inspect(source: Source | Graph) -> Inspection:
    """Describe what `load` takes or returns. Large weights are not read."""
    with api.opened(source) as graph:
        return _inspection(as_source(graph))


def _inspection(graph: Graph) -> Inspection:
    types, costs, notes = _analysed(graph)
    nodes = layer_nodes(graph)

    def described(name: str, value: Value) -> TensorInfo:
        dtype, shape = types[value]
        sizes = None if shape is None else tuple(map(_count, shape))
        return TensorInfo(name, None if dtype is None else str(dtype), sizes)

    def layer(node: Node) -> LayerInfo:
        weights, cost = weights_of(node), costs.get(node.origins[0], 0)
        part = formats.source_format(graph).quantised_part(node)
        return LayerInfo(
            node.name,
            node.origins[0].kind,
            [name_of(value) for value in node.inputs if value.const is None],
            [described(name_of(value), value) for value in node.outputs],
            [described(name, value) for name, value in weights.items()],
            _parameters(weights.values()),
            None if cost is None else _count(cost),
            None if part is None else part.value,
        )

    return Inspection(
        graph.info.name,
        graph.info.source_format,
        [described(port.source_name, v) for port, v in zip(graph.input_ports, graph.inputs)],
        [described(port.source_name, v) for port, v in zip(graph.output_ports, graph.outputs)],
        [*map(layer, nodes)],
        _parameters(value for node in nodes for value in node.inputs),
        _count(sum(cost for cost in costs.values() if cost is not None)),
        {
            target.name: _tried(graph, target.name)
            for target in formats.every_format()
            if target.target
        },
        notes,
    )


def layer_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.sorted() if node.origins and node.op not in (INPUT, CONSTANT)]


def weights_of(node: Node) -> dict[str, Value]:
    """A layer's constant operands, each once, named without the layer's own name."""
    weights: dict[str, Value] = {}
    for position, value in enumerate(dict.fromkeys(node.inputs)):
        if value.const is not None:
            name = value.label.name.removeprefix(f"{node.name}/") if value.label else ""
            weights[name if name and name not in weights else f"{name}#{position}"] = value
    return weights


def _analysed(graph: Graph) -> tuple[dict[Value, Type], dict[Origin, Size | None], list[str]]:
    """A model that cannot be lifted at all is still listed, with what its file declares."""
    types = {value: value.type for node in graph for value in node.outputs}
    try:
        format = formats.source_format(graph)
        if format.lift_for_types:  # it may succeed where `lift` does not
            types = source_types(graph)
        lifted = format.lift(graph, None)
        if not format.lift_for_types:
            types = types_in(lifted, graph)
    except (ModelError, UnsupportedError):  # each target reports it
        return types, dict.fromkeys(n.origins[0] for n in layer_nodes(graph)), graph.info.notes
    lifted.erase_dead()
    return types, multiply_adds(lifted), lifted.info.notes


def _parameters(operands: Iterable[Value]) -> int:
    """64-bit integers are sizes, axes and counters."""
    return sum(
        const.size
        for value in set(operands)
        if (const := value.const) is not None
        and const.dtype.kind not in "bOSU"
        and const.dtype != "int64"
    )


def _tried(graph: Graph, target: str) -> TargetInfo:
    try:
        target_ports(graph, target, formats.target(target).default_io_layout)
    except (ModelError, UnsupportedError) as error:
        blockers = [*error.problems] if isinstance(error, UnsupportedError) else []
        return TargetInfo(False, blockers, None if blockers else error.args[0])
    return TargetInfo(True, [])


def _count(size: Size) -> Count:
    return int(size) if is_fixed(size) else str(size)


def _plain(item: Any) -> Any:
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    return [*map(_plain, item)] if isinstance(item, list | tuple) else item
