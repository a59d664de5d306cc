"""Turns a legal graph of core ops into a graph of ncnn layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frames import MAX_RANK, fit, framed
from nnconv.formats.ncnn.ids import find_ids
from nnconv.formats.ncnn.net import Net, Weight
from nnconv.ir import FLOAT32, INT32, Graph, Node, Op, Port, Shape, Trait, Type, Value
from nnconv.rewrite import Replacement, Rule, raise_refusals
from nnconv.tensor import Strided

Lowering = TypeVar("Lowering", bound=Callable[..., Value | Sequence[Value]])

LOWERINGS: dict[Op, Callable[..., Value | Sequence[Value]]] = {}
RESPELLINGS: list[Rule] = []


def lowers(*lowered: Op) -> Callable[[Lowering], Lowering]:
    """Declare `function(net, node, *operands, **attrs)`, which gives a blob for each output.

    The operands are core values; `net.blob` gives their blobs. A result may have any shape that
    holds the output's elements in order.
    """

    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(lowered, function))
        return function

    return register


def respells(*matches: Op | Trait) -> Callable[[Callable[[Node, ops.Builder], Replacement]], Rule]:
    """Declare a rewrite rule for the cases of an op that its lowering does not cover."""

    def register(function: Callable[[Node, ops.Builder], Replacement]) -> Rule:
        RESPELLINGS.append(Rule(function, matches))
        return RESPELLINGS[-1]

    return register


def lower(core: Graph) -> Graph:
    graph = Graph(core.info, core.target)
    net = Net(graph)
    order = core.sorted()[:-1]
    ids = find_ids(core, order)
    id_net = net.add_ids() if ids else net
    for value, port in zip(core.inputs, core.input_ports):
        port, shape = _as_blob(port, value, "input")
        holder, dtype = (id_net, INT32) if value in ids else (net, FLOAT32)
        holder.bind(value, graph.add_input(port, Type(dtype, shape), value.producer.origins))
        if value in ids:
            graph.info.note(f"feed {port.name!r} as int32 ids, from 0 to the last row of its table")
        elif value.dtype.kind != "f":
            graph.info.note(
                f"feed {port.name!r} as float32: ncnn cannot compute with {value.dtype}"
            )

    is_complete = True
    for node in order:
        if node.op is ops.Constant:
            continue
        net.origins = id_net.origins = node.origins
        if ids and node.outputs and node.output in ids:
            if node.op is ops.Cast:
                id_net.bind(node.output, id_net.blob(node.inputs[0]))
            elif node.op is not ops.Input:
                is_complete &= _lower_node(id_net, node)
            for value in filter(ids.get, node.outputs):
                numbers = Weight(Strided(np.arange(ids[value], dtype=FLOAT32)), True, exact=True)
                net.bind(value, net.embed(id_net.blob(value), numbers))
        elif node.op is not ops.Input:
            is_complete &= _lower_node(net, node)
    if not is_complete:
        raise_refusals(core)
        stuck = next(node for node in order if node.op.domain and node.op not in LOWERINGS)
        raise UnsupportedError(f"the types of the inputs of layer {stuck.name!r} are unknown")

    blobs, ports = [], []
    for value, port in zip(core.outputs, core.output_ports):
        port, shape = _as_blob(port, value, "output")
        net.origins = value.producer.origins
        blob = net.blob(value, shape)
        # A blob has one name, and an input's is taken.
        blobs.append(net.layer("Noop", [blob]) if blob.op is ops.Input else blob)
        ports.append(port)
    graph.set_outputs(blobs, ports)
    graph.erase_dead()
    return graph


def _lower_node(net: Net, node: Node) -> bool:
    if node.op in LOWERINGS and not node.refusal:
        try:
            blobs = LOWERINGS[node.op](net, node, *node.inputs, **node.attrs)
            for value, blob in zip(node.outputs, [blobs] if isinstance(blobs, Value) else blobs):
                net.bind(value, blob)
            return True
        except (UnsupportedError, ModelError) as error:
            node.refusal = error
    elif not node.op.domain:
        node.refusal = node.refusal or UnsupportedError(f"ncnn has no layer for {node.op}")
    # Stand-ins let the layers after this one show their own problems.
    for value in node.outputs:
        if (shape := value.type.shape) is not None and 0 not in shape:
            net.bind(value, net.layer("Missing", [], framed(shape, fit(shape))))
    return False


def _as_blob(port: Port, value: Value, side: str) -> tuple[Port, Shape]:
    """A model input or output loses its batch axis and, past ncnn's rank, other axes of size 1."""
    shape, source_axes = value.shape, port.axes or ()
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
    axes = tuple([source_axes[axis] for axis in kept]) or (None,)
    return port._replace(axes=axes), tuple([shape[axis] for axis in kept]) or (1,)
