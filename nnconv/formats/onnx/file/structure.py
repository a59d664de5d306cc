"""The order of nodes, and the soundness of subgraphs and functions, which may be only copied."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

import networkx

from nnconv.errors import ModelError, within
from nnconv.formats.onnx.file.nodes import captured_names, domain_of, given_names, subgraphs
from nnconv.formats.onnx.file.proto import pb
from nnconv.limits import MAX_NESTING, MAX_NODES

FunctionKey = tuple[str, str, str]
Entry = tuple[int, pb.NodeProto, tuple[str, ...]]


def describe(node: pb.NodeProto) -> str:
    return f"node {node.name or next(filter(None, node.output), '')!r} ({node.op_type})"


def in_order(nodes: Sequence[pb.NodeProto], given: Container[str]) -> list[Entry]:
    """(position, node, captured names), producers first and otherwise as listed."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                raise ModelError(f"{describe(node)} defines {name!r} a second time")
            producers[name] = index
    entries = [(index, node, tuple(captured_names(node))) for index, node in enumerate(nodes)]
    reads = []
    for index, node, captured in entries:
        for name in filter(None, (*node.input, *captured)):
            if name in producers:
                reads.append((producers[name], index, name))
            elif name not in given:
                raise ModelError(f"{describe(node)} reads {name!r}, which nothing produces")
    if all(producer < user for producer, user, _ in reads):  # as in nearly every file
        return entries
    links = networkx.empty_graph(len(nodes), networkx.DiGraph)
    links.add_weighted_edges_from(reads, "name")
    try:
        return [entries[index] for index in networkx.lexicographical_topological_sort(links)]
    except networkx.NetworkXUnfeasible:
        producer, user = networkx.find_cycle(links)[-1]
        read = f"{describe(nodes[user])} reads {links.edges[producer, user]['name']!r}"
        raise ModelError(f"{read}, which depends on a cycle of nodes") from None


def sort_subgraphs(node: pb.NodeProto) -> None:
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        read = {name for inner in graph.node for name in (*inner.input, *captured_names(inner))}
        _sort(graph, (read - own).union(given_names(graph)))


def _sort(body: pb.GraphProto | pb.FunctionProto, given: Container[str]) -> None:
    order = [index for index, _, _ in in_order(body.node, given)]
    if order != sorted(order):
        nodes = [pb.NodeProto.FromString(body.node[i].SerializeToString()) for i in order]
        del body.node[:]
        body.node.extend(nodes)
    for node in body.node:
        sort_subgraphs(node)


def functions_of(model: pb.ModelProto) -> dict[FunctionKey, pb.FunctionProto]:
    """Checked, and with their nodes sorted."""
    functions: dict[FunctionKey, pb.FunctionProto] = {}
    for function in model.functions:
        key = (domain_of(function), function.name, function.overload)
        with within(f"function {function.name!r}"):
            _sort(function, set(function.input))
            made = {*function.input, *(name for node in function.node for name in node.output)}
            if missing := [name for name in function.output if name not in made]:
                raise ModelError(f"nothing produces its output {missing[0]!r}")
            if functions.setdefault(key, function) != function:
                raise ModelError("it has two different definitions")
    if functions and _inlined_size(model.graph.node, functions, {}, ()) > MAX_NODES:
        raise ModelError(f"its functions expand to more than {MAX_NODES:,} nodes")
    return functions


def _inlined_size(
    nodes: Iterable[pb.NodeProto],
    functions: Mapping[FunctionKey, pb.FunctionProto],
    sizes: dict[FunctionKey, int],
    callers: tuple[FunctionKey | None, ...],
) -> int:
    if len(callers) > MAX_NESTING:
        raise ModelError(f"its functions or subgraphs are nested more than {MAX_NESTING} deep")
    total = 0
    for node in nodes:
        key = (domain_of(node), node.op_type, node.overload)
        if key in callers:
            raise ModelError(f"function {node.op_type!r} calls itself")
        if key in functions and key not in sizes:
            sizes[key] = _inlined_size(functions[key].node, functions, sizes, (*callers, key))
        total += 1 + sizes.get(key, 0)
        for graph in subgraphs(node):
            total += _inlined_size(graph.node, functions, sizes, (*callers, None))
    return total
