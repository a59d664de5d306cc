"""Makes a model take and give images in the axis order of its runtime."""

from __future__ import annotations

from collections.abc import Iterator

from nnconv import Graph, Node, Port, Rewriter, Trait, Type, Value, ops
from nnconv.passes.general.regions import Perm


def use_native_layout(graph: Graph, channels_last: bool) -> None:
    """Run this straight after lifting, so that the result depends on the source alone."""
    known: dict[Value, int | None] = {}

    def order_for(value: Value) -> Perm | None:
        if value.type.shape is None or value.rank not in (4, 5):
            return None
        axis = _channel_axis(value, known)
        wanted = value.rank - 1 if channels_last else 1
        return None if axis in (None, wanted) else ops.moved(value.rank, axis or 0, wanted)

    input_orders = [order_for(value) for value in graph.inputs]
    output_orders = [order_for(value) for value in graph.outputs]
    build = Rewriter(graph)
    with build.rewrite("the change to the runtime's layout"):
        outputs, ports = list(graph.outputs), graph.output_ports
        for i, order in enumerate(output_orders):
            if order:
                build.origins = outputs[i].producer.origins
                outputs[i] = build.transpose(outputs[i], order)
                ports[i] = ports[i]._replace(axes=order)
        graph.set_outputs(outputs, ports)
        for value, port, order in zip(graph.inputs, graph.input_ports, input_orders):
            if order:
                _reorder_input(build, value, port, order)


def _reorder_input(build: Rewriter, x: Value, port: Port, order: Perm) -> None:
    uses, label = list(x.uses), x.label and x.label.transposed(order)
    reordered = Type(x.dtype, tuple([x.shape[axis] for axis in order]))
    build.update(x.producer, attrs={"port": port._replace(axes=order)}, types=[reordered])
    x.label, build.origins = label, x.producer.origins
    restored = build.transpose(x, ops.inverse(order))
    build.redirect([(use, restored) for use in uses])


def name_image_axes(graph: Graph) -> None:
    """Record in the ports what the axes of images mean. Run this straight after lifting too."""
    known: dict[Value, int | None] = {}

    def named(port: Port, value: Value) -> Port:
        if value.type.shape is None or value.rank not in (4, 5):
            return port
        if (channels := _channel_axis(value, known)) is None:
            return port
        names = ["batch", *("depth", "height", "width")[2 - value.rank :]]
        names.insert(channels, "channels")
        return port._replace(axis_names=dict(zip(port.axes or range(value.rank), names)))

    for value, port in zip(graph.inputs, graph.input_ports):
        graph.update(value.producer, attrs={"port": named(port, value)})
    graph.set_outputs(graph.outputs, map(named, graph.output_ports, graph.outputs))


def _channel_axis(start: Value, known: dict[Value, int | None]) -> int | None:
    """Where the channels are, if the value is joined to an image op."""
    if start not in known:
        rank = start.rank
        joined = _joined(start)
        axis = 1 if any(map(_is_image, joined)) else None
        if axis is None and any(map(_is_image, _channels_first_forms(joined, rank))):
            axis = rank - 1
        known.update(dict.fromkeys(joined, axis))
    return known[start]


def _channels_first_forms(values: set[Value], rank: int) -> Iterator[Value]:
    """What lies across the transposes that treat these values as channels-last."""
    seen: set[Value] = set()
    for value in values:
        across = [
            user.output
            for user, _ in value.uses
            if user.op is ops.Transpose and user.attrs["perm"] == ops.moved(rank, -1, 1)
        ]
        if value.op is ops.Transpose and value.producer.attrs["perm"] == ops.moved(rank, 1, -1):
            across.append(value.producer.inputs[0])
        for other in across:
            if other not in seen:
                yield other
                joined = _joined(other)
                seen |= joined
                yield from joined


def _neighbours(value: Value) -> list[Node]:
    """Its producer, and the nodes that read it as data and not as a weight."""
    readers = [
        user
        for user, position in value.uses
        if user.op.data_operands is None or position < user.op.data_operands
    ]
    return [value.producer, *readers]


def _is_image(value: Value) -> bool:
    return any(Trait.IMAGE in node.op.traits for node in _neighbours(value))


def _joined(start: Value) -> set[Value]:
    """The values that share their axes with `start`."""
    joined, pending = {start}, [start]
    visited: set[Node] = set()
    while pending:
        for node in _neighbours(pending.pop()):
            if Trait.KEEPS_AXES in node.op.traits and node not in visited:
                visited.add(node)
                for value in (*node.inputs[: node.op.data_operands], *node.outputs):
                    if value not in joined and value.const is None and value.rank == start.rank:
                        joined.add(value)
                        pending.append(value)
    return joined
