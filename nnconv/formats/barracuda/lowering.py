"""Turns a legal graph of core ops into a graph of Barracuda layers."""

from __future__ import annotations

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.barracuda.net import Net, frame_of
from nnconv.formats.frames import framed
from nnconv.formats.lowerings import Lowerings
from nnconv.ir import FLOAT32, Graph, Node, Port, Shape, Type, Value
from nnconv.rewrite import raise_refusals

LOWERINGS = Lowerings()
lowers, respells = LOWERINGS.lowers, LOWERINGS.respells


def lower(core: Graph) -> Graph:
    graph = Graph(core.info, core.target)
    net = Net(graph)
    for value, port in zip(core.inputs, core.input_ports):
        port, shape = _as_tensor(port, value)
        net.bind(value, graph.add_input(port, Type(FLOAT32, shape), value.producer.origins))
    for node in core.sorted()[:-1]:
        if node.op is not ops.Constant and node.op is not ops.Input:
            net.origins = node.origins
            _lower_node(net, node)
    raise_refusals(core)

    tensors: list[Value] = []
    ports = []
    for value, port in zip(core.outputs, core.output_ports):
        port, shape = _as_tensor(port, value)
        net.origins = value.producer.origins
        tensor = net.tensor(value, shape)
        # A tensor has the one name of its layer.
        is_named = tensor.op is ops.Input or tensor in tensors
        tensors.append(net.layer("Activation", [tensor]) if is_named else tensor)
        ports.append(port)
    graph.set_outputs(tensors, ports)
    graph.erase_dead()
    return graph


def _lower_node(net: Net, node: Node) -> None:
    if node.op in LOWERINGS and not node.refusal:
        try:
            results = LOWERINGS[node.op](net, node, *node.inputs, **node.attrs)
            for value, tensor in zip(
                node.outputs, [results] if isinstance(results, Value) else results
            ):
                net.bind(value, tensor)
            return
        except (UnsupportedError, ModelError) as error:
            node.refusal = error
    elif not node.op.domain:
        node.refusal = node.refusal or UnsupportedError(f"Barracuda has no layer for {node.op}")
    # Stand-ins let the layers after this one show their own problems.
    for value in node.outputs:
        if (shape := value.type.shape) is not None and 0 not in shape:
            net.bind(value, net.layer("Missing", [], framed(shape, frame_of(shape))))


def _as_tensor(port: Port, value: Value) -> tuple[Port, Shape]:
    shape = value.shape
    frame = frame_of(shape, kinds=range(len(shape)))
    if len(shape) == 1 and port.has_batch:
        frame = frame[::-1]
    axes = tuple((port.axes or ())[group[0]] if group else None for group in frame)
    return port._replace(axes=axes), framed(shape, frame)
