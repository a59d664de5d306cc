"""Options that change the shapes and names of a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nnconv.errors import OptionError, did_you_mean
from nnconv.formats import source_format
from nnconv.ir import Graph, Shape, Size, Type, Value
from nnconv.sizes import evaluate, free, is_fixed

NAMING_SCHEMES = ("source", "keras2ncnn", "pnnx")

InputShapes = Mapping[str, Sequence[int | None]]
"""None leaves a size as it is. The empty name stands for a model's only input."""


def input_ranks(graph: Graph) -> dict[str, int]:
    """Those that are known, by each name that `InputShapes` may use."""
    named = {port.source_name: value for port, value in zip(graph.input_ports, graph.inputs)}
    named |= {"": graph.inputs[0]} if len(named) == 1 else {}
    return {name: value.rank for name, value in named.items() if value.type.shape is not None}


def with_batch_axes(graph: Graph, shapes: InputShapes) -> InputShapes:
    """Where a format's tensors have no batch axis, their shapes may be given without it."""
    ranks = input_ranks(graph) if source_format(graph).lacks_batch_axis else {}
    return {
        name: [1, *sizes] if ranks.get(name) == len(sizes) + 1 else sizes
        for name, sizes in shapes.items()
    }


def fix_input_shapes(graph: Graph, shapes: InputShapes) -> None:
    inputs = {port.source_name: value for port, value in zip(graph.input_ports, graph.inputs)}
    given: dict[str, Size] = {}
    rebatched: dict[Value, Shape] = {}
    for name, sizes in shapes.items():
        if not name and len(inputs) == 1:
            (name,) = inputs
        if name not in inputs:
            known = ", ".join(map(repr, inputs))
            raise OptionError(
                f"it has no input {name!r}, only {known}.{did_you_mean(name, inputs)}"
            )
        value = inputs[name]
        old = value.type.shape
        if old is None:
            old = tuple(free(f"{name}_{axis}") for axis in range(len(sizes)))
        if len(sizes) != len(old) or any(size is not None and size < 1 for size in sizes):
            raise OptionError(f"input {name!r} is {value.type}, which {list(sizes)} does not fit")
        for axis, (was, size) in enumerate(zip(old, sizes)):
            is_batch = axis == 0 and value.producer.attrs["port"].has_batch
            if size is not None and not is_fixed(was):
                given[str(was)] = size
            elif size not in (None, was) and not (is_batch or graph.info.is_resizable):
                raise OptionError(f"axis {axis} of input {name!r} is fixed at {was}, not {size}")
            elif size not in (None, was) and is_batch and was != 0:
                rebatched[value] = old
        value.type = Type(value.type.dtype, tuple(new or was for was, new in zip(old, sizes)))
    for node in graph if given else ():
        for value in node.outputs:
            if (shape := value.type.shape) is not None:
                value.type = Type(value.type.dtype, tuple(evaluate(size, given) for size in shape))
    if rebatched:
        from nnconv.edit.apply import follow_batch

        follow_batch(graph, rebatched)


def name_ports(graph: Graph, scheme: str) -> None:
    if scheme not in NAMING_SCHEMES:
        raise OptionError(f"blob_names must be one of {', '.join(NAMING_SCHEMES)}, not {scheme!r}")
    if scheme == "pnnx":
        counts = {"in": len(graph.inputs), "out": len(graph.outputs)}
        graph.rename_ports([f"{side}{i}" for side, count in counts.items() for i in range(count)])
    elif scheme == "keras2ncnn":
        ports = graph.input_ports + graph.output_ports
        graph.rename_ports([port.aliases.get(scheme, f"{port.name}_blob") for port in ports])
