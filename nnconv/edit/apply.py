"""Applies a group of edits, and checks the result as a whole."""

from __future__ import annotations

from collections.abc import Iterable

from nnconv.edit import batch, ends, nodes, weights  # noqa: F401  (they register operations)
from nnconv.edit.script import Edit, Step, as_steps, checked_fields
from nnconv.edit.session import DELETED, OPERATIONS, Session
from nnconv.edit.source_types import Types, known_types, plainly_lifted, types_in
from nnconv.errors import EditError, ModelError, NnconvError, UnsupportedError, about
from nnconv.ir import CONSTANT, Graph, Node


def apply_edits(graph: Graph, edits: Iterable[Edit | Step]) -> Graph:
    """A new graph with the edits made in order. `graph`, which `load` gave, stays as it was."""
    with about(graph.info.path):
        return edited_with_types(graph, edits)[0]


def edited_with_types(
    graph: Graph, edits: Iterable[Edit | Step], source: Types | None = None
) -> tuple[Graph, Types]:
    """`source` gives the types of `graph`, for a caller that has them already."""
    if graph.target is not None:
        raise EditError("edits name a source's own layers, so they come before `optimize`")
    session = Session(graph.copy(), None)
    if session.is_onnx:
        session.onnx.own_declarations(session.graph)
    steps = as_steps(edits)
    session.graph.info.is_changed |= bool(steps)
    weight_uses = _weight_uses(session.graph)
    for edit, session.folder, place in steps:
        try:
            fields = checked_fields(edit)
            OPERATIONS[edit["op"]](session, **fields)
            _check_weight_uses(session.graph, weight_uses)  # the next edit may lift the graph
        except NnconvError as error:
            name = edit.get("op") if isinstance(edit, dict) else None
            named = f" ({name})" if isinstance(name, str) and name in OPERATIONS else ""
            raise EditError(f"{place}{named}: {error.args[0]}") from error
    edited = session.graph
    edited.info.source_layers = sum(node.op is not CONSTANT for node in edited) - 1
    if fault := _fault_of_layers(session) or _fault_of_links(edited):
        raise _invalid(fault)
    types = _checked_types(edited)
    if session.is_onnx:
        before = {
            v.label.name: type for v, type in (source or known_types(graph)).items() if v.label
        }
        for old, new in session.renamed:
            before |= {new: before[old]} if old in before else {}
        session.onnx.declare_types(edited, types, before, session.declare_all_types)
    return edited, types


def _invalid(fault: str) -> EditError:
    return EditError(f"after these edits the model would be invalid: {fault}", is_whole=True)


def _weight_uses(graph: Graph) -> dict[Node, list[bool]]:
    """Only ONNX nodes take computed operands wherever they take constants."""
    layers = [node for node in graph.sorted()[:-1] if node.op.domain != "onnx"]
    return {node: [value.const is not None for value in node.inputs] for node in layers}


def _check_weight_uses(graph: Graph, weight_uses: dict[Node, list[bool]]) -> None:
    for node, uses in weight_uses.items():
        for position, (value, was) in enumerate(zip(node.inputs, uses)):
            if was != (value.const is not None) and node in graph:
                needed = "a weight" if was else "computed"
                raise EditError(f"input {position} of {node.name!r} must stay {needed}")


def _fault_of_layers(session: Session) -> str | None:
    for node in session.graph:
        if node in session.changed and (fault := session.onnx.schema_fault(session.graph, node)):
            return f"layer {node.name!r} ({node.op.name}): {fault}"
    return None


def _fault_of_links(graph: Graph) -> str | None:
    if not graph.outputs:
        return "it has no outputs"
    for node in [node for node in graph if node.op is DELETED]:
        if node.is_used:
            return f"{node.output.users[0].name!r} still reads the deleted {node.name!r}"
        graph.erase_if_dead(node)
    return None


def _checked_types(graph: Graph) -> Types:
    """Refuse a graph that contradicts itself. A layer that nnconv does not know is no fault."""
    own_format = graph.info.source_format
    types: Types = {}
    # ONNX's own checks and nnconv's rules each catch faults that the other lets through.
    for target in [own_format, ""] if own_format == "onnx" else [own_format]:
        try:
            lifted = plainly_lifted(graph, target)
        except UnsupportedError:
            continue
        except ModelError as error:
            raise _invalid(str(error)) from error
        for node in lifted:
            if isinstance(node.refusal, ModelError):
                raise _invalid(f"layer {node.name!r} ({node.op.name}): {node.refusal}")
        types = types or types_in(lifted, graph)
    return types
