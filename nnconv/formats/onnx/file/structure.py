"""The order of nodes, and the soundness of subgraphs and functions, which may be only copied."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from nnconv.errors import ModelError, within
from nnconv.formats.onnx.file.nodes import captured_names, domain_of, given_names, subgraphs
from nnconv.formats.onnx.file.proto import pb
from nnconv.limits import MAX_NESTING, MAX_NODES

FunctionKey = tuple[str, str, str]
Entry = tuple[int, pb.NodeProto, tuple[str, ...]]


def describe(node: pb.NodeProto) -> str:
    return f"node {node.name or next(filter(None, node.output), '')!r} ({node.op_type})"


def in_order(nodes: Sequence[pb.NodeProto], given: Container[str]) -> Iterator[Entry]:
    """(position, node, captured names), producers first and otherwise as listed."""
    ready = [(i, node, tuple(captured_names(node))) for i, node in enumerate(nodes)][::-1]
    made = {""}
    waiting: dict[str, list[Entry]] = {}
    awaited: dict[int, int] = {}
    while ready:
        entry = index, node, captured = ready.pop()
        if missing := [n for n in (*node.input, *captured) if n not in made and n not in given]:
            awaited[index] = len(missing)
            for name in missing:
                waiting.setdefault(name, []).append(entry)
            continue
        for name in filter(None, node.output):
            if name in made or name in given:
                raise ModelError(f"{describe(node)} defines {name!r} a second time")
            made.add(name)
            for user in reversed(waiting.pop(name, ())):
                awaited[user[0]] -= 1
                if not awaited[user[0]]:
                    ready.append(user)
        yield entry
    if waiting:
        produced = {name for node in nodes for name in node.output}
        name = next((name for name in waiting if name not in produced), next(iter(waiting)))
        fault = "depends on a cycle of nodes" if name in produced else "nothing produces"
        raise ModelError(f"{describe(waiting[name][0][1])} reads {name!r}, which {fault}")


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
