"""Applies a group of edits, and checks the result as a whole."""

from __future__ import annotations

from collections.abc import Iterable

from nnconv import formats
from nnconv.edit import batch, ends, nodes, weights  # noqa: F401  (they register operations)
from nnconv.edit.names import DELETED
from nnconv.edit.script import Edit, Step, as_steps, checked_fields
from nnconv.edit.session import OPERATIONS, Session
from nnconv.edit.source_types import Types, known_types, types_in
from nnconv.errors import EditError, ModelError, NnconvError, UnsupportedError, about
from nnconv.ir import CONSTANT, Graph, Shape, Type, Value
from nnconv.ir.graph import require_graph


def apply_edits(graph: Graph, edits: Iterable[Edit | Step]) -> Graph:
    """A new graph with the edits made in order. `graph`, which `load` gave, stays as it was."""
    require_graph(graph, "apply_edits")
    with about(graph.info.name):
        return edited_with_types(graph, edits)[0]


def edited_with_types(
    graph: Graph, edits: Iterable[Edit | Step], source: Types | None = None
) -> tuple[Graph, Types]:
    """`source` gives the types of `graph`, for a caller that has them already."""
    if graph.target is not None:
        raise EditError("edits name a source's own layers, so they come before `optimize`")
    session = Session(graph.copy(), None)
    steps = as_steps(edits)
    session.graph.info.is_changed |= bool(steps)
    for edit, session.folder, place in steps:
        try:
            fields = checked_fields(edit)
            if edit["op"] in ("batch", "extract"):  # they go by the shapes inside the model
                batch.follow_input_shapes(session)
            OPERATIONS[edit["op"]](session, **fields)
        except NnconvError as error:
            name = edit.get("op") if isinstance(edit, dict) else None
            named = f" ({name})" if isinstance(name, str) and name in OPERATIONS else ""
            raise EditError(f"{place}{named}: {error.args[0]}") from error
    edited = session.graph
    edited.info.source_layers = sum(node.op is not CONSTANT for node in edited) - 1
    if fault := _fault_of_layers(session) or _fault_of_links(edited):
        raise _invalid(fault)
    try:
        batch.follow_input_shapes(session)
    except EditError as error:
        raise EditError(error.args[0], is_whole=True) from error
    types = _checked_types(edited)
    if session.editor.declares_types:
        source = source or known_types(graph)
    for editor in dict.fromkeys([session.editor, *map(session.editor_of, session.changed)]):
        # What the source did already is no fault of the edits, and some runtime may allow it.
        known = {(node.position, why) for node, why in editor.operand_faults(graph, source or {})}
        for node, fault in editor.operand_faults(edited, types):
            if (node.position, fault) not in known:
                raise _invalid(f"layer {node.name!r} ({node.op.name}): {fault}")
    before = _by_name(source or {})
    for old, new in session.renamed:
        before |= {new: before[old]} if old in before else {}
    session.editor.declare_types(types, before)
    return edited, types


def follow_batch(graph: Graph, olds: dict[Value, Shape]) -> None:
    """Fit a graph, in place, to the batch size of inputs that had the shapes `olds`."""
    session = Session(graph, None)
    session.resized, graph.info.is_changed = olds, True
    batch.follow_input_shapes(session)
    if session.editor.declares_types:
        types = _checked_types(graph)
        before = types | {value: Type(value.type.dtype, old) for value, old in olds.items()}
        session.editor.declare_types(types, _by_name(before))


def _by_name(types: Types) -> dict[str, Type]:
    return {value.label.name: type for value, type in types.items() if value.label}


def _invalid(fault: str) -> EditError:
    return EditError(f"after these edits the model would be invalid: {fault}", is_whole=True)


def _fault_of_layers(session: Session) -> str | None:
    for node in session.graph:
        if node in session.changed and (fault := session.editor_of(node).layer_fault(node)):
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
    format = formats.source_format(graph)
    types: Types = {}
    # A format's own inference and nnconv's rules each catch faults that the other lets through.
    for lift in filter(None, [format.lift_for_types, lambda graph: format.lift(graph, None)]):
        try:
            lifted = lift(graph)
        except UnsupportedError:
            continue
        except ModelError as error:
            raise _invalid(str(error)) from error
        for node in lifted:
            if isinstance(node.refusal, ModelError):
                raise _invalid(f"layer {node.name!r} ({node.op.name}): {node.refusal}")
        types = types or types_in(lifted, graph)
        if lift is format.lift_for_types:  # so that the rules see what follows a node with none
            for value, type in types.items():
                value.type = (
                    type if value.producer.inputs and type.dtype is not None else value.type
                )
    return types
