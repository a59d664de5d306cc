"""Turns a legal graph of core ops into a graph of ncnn layers."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.backend.frames import MAX_RANK
from nnconv.formats.backend.lowering import Lowerings, raise_failures
from nnconv.formats.ncnn.lower.ids import find_ids
from nnconv.formats.ncnn.lower.net import Net, Weight, check_shape
from nnconv.ir import FLOAT32, INT32, Graph, Node, Port, Shape, Type, Value
from nnconv.tensor import Strided

LOWERINGS = Lowerings("ncnn")
"""A lowering's operands are core values, and `net.blob` gives their blobs. A result may have any
shape that holds the output's elements in order."""
lowers, respells = LOWERINGS.lowers, LOWERINGS.respells


def lower(core: Graph) -> Graph:
    graph = Graph(core.info, core.target)
    graph.core = core
    net = Net(graph)
    order = core.sorted()[:-1]
    ids = find_ids(core, order)
    id_net = net.add_ids() if ids else net
    for value, port in zip(core.inputs, core.input_ports):
        port, shape = _as_blob(port, value, "input")
        holder, dtype = (id_net, INT32) if value in ids else (net, FLOAT32)
        if core.info.source_format == "ncnn":  # its Embed layers are kept, and read ids as before
            dtype = value.dtype
        holder.bind(value, graph.add_input(port, Type(dtype, shape), value.producer.origins))
        if dtype == INT32:
            graph.info.note(f"feed {port.name!r} as int32 ids, from 0 to the last row of its table")
        elif value.dtype.kind != "f":
            graph.info.note(
                f"feed {port.name!r} as float32: ncnn cannot compute with {value.dtype}"
            )

    failed: list[Node] = []
    for node in order:
        if node.op is ops.Constant:
            continue
        net.origins = id_net.origins = node.origins
        net.lowering = id_net.lowering = node
        is_kept = node.op.domain == "ncnn" and not node.refusal
        if is_kept and failed:  # it may lack its inputs, and has no problems of its own to show
            net.stand_in(node)
        elif is_kept:
            from nnconv.formats.ncnn.lower.kept import lower_kept

            for value, blob in zip(node.outputs, lower_kept(net, node)):
                net.bind(value, blob)
        elif ids and node.outputs and node.output in ids:
            if node.op is ops.Cast:
                id_net.bind(node.output, id_net.blob(node.inputs[0]))
            elif node.op is not ops.Input and not LOWERINGS.lower_node(id_net, node):
                failed.append(node)
            for value in filter(ids.get, node.outputs):
                numbers = Weight(Strided(np.arange(ids[value], dtype=FLOAT32)), True, exact=True)
                net.bind(value, net.embed(id_net.blob(value), numbers))
        elif node.op is not ops.Input and not LOWERINGS.lower_node(net, node):
            failed.append(node)
    raise_failures(core, failed)

    blobs, ports = [], []
    for value, port in zip(core.outputs, core.output_ports):
        port, shape = _as_blob(port, value, "output")
        net.origins, net.lowering = value.producer.origins, value.producer
        blob = net.blob(value, shape)
        # A blob has one name, and an input's is taken.
        blobs.append(net.noop(blob) if blob.op is ops.Input else blob)
        ports.append(port)
    graph.set_outputs(blobs, ports)
    graph.erase_dead()
    return graph


def _as_blob(port: Port, value: Value, side: str) -> tuple[Port, Shape | None]:
    """A model input or output loses its batch axis and, past ncnn's rank, other axes of size 1."""
    shape, source_axes = value.type.shape, port.axes or ()
    if shape is None:
        return port, None
    kept = list(range(len(shape)))
    if port.has_batch and shape and shape[0] == 1:
        del kept[0]
    for axis in list(kept):
        if len(kept) > MAX_RANK and shape[axis] == 1:
            kept.remove(axis)
    if len(kept) > MAX_RANK:
        raise UnsupportedError(
            f"{side} {port.source_name!r} has {len(kept)} axes, and ncnn's tensors have at most "
            f"{MAX_RANK}; if one is a batch, set it to 1 with --input-shape"
        )
    if side == "input":
        try:
            check_shape(shape)
        except UnsupportedError as error:
            raise UnsupportedError(f"input {port.source_name!r}: {error}") from None
    axes = tuple([source_axes[axis] for axis in kept]) or (None,)
    return port._replace(axes=axes), tuple([shape[axis] for axis in kept]) or (1,)
