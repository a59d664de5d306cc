"""Cuts a model at tensors or layers."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv.edit.session import Session, name_of
from nnconv.edit.source_types import source_types
from nnconv.errors import OptionError, did_you_mean
from nnconv.ir import CONSTANT, INPUT, Graph, Origin, Port, Size, Type, Value
from nnconv.patterns import each_pattern, matchers
from nnconv.sizes import Expr, free


def cut(graph: Graph, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> None:
    """Make the named tensors the model's inputs and outputs, and drop what is then unused.

    Inputs that are still needed stay, after those named.
    """
    if not inputs and not outputs:
        return
    graph.info.is_changed = True
    new_inputs = _find_all(graph, inputs, graph.inputs)
    new_outputs = _find_all(graph, outputs, graph.outputs)
    session = Session(graph, None)
    for value in new_inputs:
        if value.const is not None and not all(
            user.outputs and session.editor_of(user).takes_any_operand for user in value.users
        ):
            raise OptionError(f"{name_of(value)!r} is a layer's weight, so it cannot be an input")
    types = source_types(graph) if any(value.op is not INPUT for value in new_inputs) else {}
    if new_outputs:
        old_ports = dict(zip(graph.outputs, graph.output_ports))
        graph.set_outputs(new_outputs, [old_ports.get(v) or _port(v, True) for v in new_outputs])
    batches = graph.batch_sizes
    named = [v if v.op is INPUT else _as_input(graph, v, types[v], batches) for v in new_inputs]
    graph.erase_dead()
    for value in named:
        if not value.uses:
            raise OptionError(f"no output depends on the input {value.producer.name!r}")
    graph.keep_inputs(
        named + [value for value in graph.inputs if value.uses and value not in named]
    )
    graph.info.source_layers = sum(node.op is not CONSTANT for node in graph) - 1


def _port(value: Value, has_batch: bool) -> Port:
    return Port(name_of(value), name_of(value), has_batch=has_batch)


def _as_input(graph: Graph, value: Value, type: Type, batches: set[Size]) -> Value:
    name = name_of(value)
    if type.dtype is None or type.shape is None:
        declared = value.type
        type = Type(declared.dtype or type.dtype or graph.inputs[0].type.dtype, declared.shape)
    shape = type.shape and tuple(
        free(f"{name}_{axis}") if isinstance(size, Expr) and size not in batches else size
        for axis, size in enumerate(type.shape)
    )
    has_batch = shape is None or (len(shape) > 1 and shape[0] in batches)
    origin = Origin(value.producer.position, name, "Input")
    new = graph.add_input(_port(value, has_batch), Type(type.dtype, shape), (origin,))
    graph.replace_uses(value, new)
    return new


def _find_all(graph: Graph, patterns: Sequence[str], ends: Sequence[Value]) -> list[Value]:
    """By exact name, else as a regular expression, which tries the model's own `ends` first."""
    nodes = graph.sorted()[:-1]
    named = {node.name: [v for v in node.outputs if v.label] for node in nodes if node.origins}
    named |= {name_of(value): [value] for node in nodes for value in node.outputs if value.label}
    ports = graph.input_ports if ends is graph.inputs else graph.output_ports
    own = {port.source_name: [value] for port, value in zip(ports, ends)}
    named = own | named
    found: dict[Value, None] = {}
    for pattern in each_pattern(patterns, named):
        values = named.get(pattern) or _matching(pattern, own) or _matching(pattern, named)
        if not values:
            hint = did_you_mean(pattern, named)
            raise OptionError(f"no tensor or layer is named or matches {pattern!r}.{hint}")
        found |= dict.fromkeys(values)
    return list(found)


def _matching(pattern: str, named: dict[str, list[Value]]) -> list[Value]:
    """Whole names if any match, or else those that start with a match. Weights never do."""
    for match in matchers(pattern):
        values = [v for name in named if match(name) for v in named[name] if v.const is None]
        if values:
            return values
    return []
