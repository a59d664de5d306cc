"""Turns a legal graph of core ops into a graph of Barracuda layers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.backend.frames import framed
from nnconv.formats.backend.lowering import Lowerings, raise_failures
from nnconv.formats.barracuda.lower.net import Net, check_shape, frame_of
from nnconv.ir import FLOAT32, Graph, Port, Shape, Type, Value

LOWERINGS = Lowerings("Barracuda")
lowers, respells = LOWERINGS.lowers, LOWERINGS.respells


def lower(core: Graph) -> Graph:
    graph = Graph(core.info, core.target)
    net = Net(graph)
    memories = {port.feeds for port in core.output_ports}
    for value, port in zip(core.inputs, core.input_ports):
        with _naming("input", port):
            port, shape = _as_tensor(port, value)
        net.origins = value.producer.origins
        tensor = graph.add_input(port, Type(FLOAT32, shape), net.origins)
        # The planner may not be told a memory's shape. It then assumes that of the layer before,
        # except in a layer that broadcasts, which it leaves unplanned.
        is_memory = port.source_name in memories
        net.bind(value, net.layer("Max", [tensor, tensor]) if is_memory else tensor)
    nodes = [node for node in core.sorted()[:-1] if node.op not in (ops.Constant, ops.Input)]
    raise_failures(core, [node for node in nodes if not LOWERINGS.lower_node(net, node)])

    tensors: list[Value] = []
    ports = []
    for value, port in zip(core.outputs, core.output_ports):
        net.origins = value.producer.origins
        with _naming("output", port):
            port, shape = _as_tensor(port, value)
            tensor = net.tensor(value, shape)
        # A tensor has the one name of its layer.
        is_named = tensor.op is ops.Input or tensor in tensors
        tensors.append(net.layer("Activation", [tensor]) if is_named else tensor)
        ports.append(port)
    graph.set_outputs(tensors, ports)
    graph.erase_dead()
    return graph


@contextmanager
def _naming(side: str, port: Port) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"{side} {port.source_name!r}: {error.args[0]}") from None


def _as_tensor(port: Port, value: Value) -> tuple[Port, Shape]:
    shape = value.shape
    check_shape(shape)
    frame = frame_of(shape, kinds=range(len(shape)))
    if len(shape) == 1 and port.has_batch:
        frame = frame[::-1]
    axes = tuple((port.axes or ())[group[0]] if group else None for group in frame)
    return port._replace(axes=axes), framed(shape, frame)
