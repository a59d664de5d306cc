"""New nodes, attributes and declared types."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from nnconv.errors import EditError
from nnconv.formats.backend.naming import UniqueNames
from nnconv.formats.onnx.file.nodes import (
    DOMAIN,
    FIRST_IR_WITH_PLAIN_WEIGHTS,
    NEW_IR_VERSION,
    NEW_OPSET,
    ModelDetail,
    NodeDetail,
    attribute_value,
    domain_of,
    node_op,
    opset_of,
    set_attribute,
    subgraphs,
)
from nnconv.formats.onnx.file.proto import compiled, pb
from nnconv.formats.onnx.file.tensors import TensorReader
from nnconv.formats.onnx.file.types import declared_type, held_type, type_proto
from nnconv.formats.onnx.lift.lifting import node_lifter
from nnconv.formats.onnx.passthrough.bodies import follow_captures, refit_bodies
from nnconv.formats.onnx.passthrough.inference import strict_fault
from nnconv.formats.onnx.passthrough.validity import attribute_fault, misfit
from nnconv.ir import UNKNOWN, Graph, Node, Op, Origin, Type, Value
from nnconv.ir.attributes import Attributes
from nnconv.sizes import depends_on_data

_Kind = pb.AttributeProto
_FLOAT_KINDS = (_Kind.FLOAT, _Kind.FLOATS)
_LIST_KINDS = (_Kind.INTS, _Kind.FLOATS, _Kind.STRINGS)
_MAX_FORMULA = 64


def _model_of(graph: Graph) -> ModelDetail:
    """The source's, or an empty one for ONNX nodes that are added to another format's graph."""
    if isinstance(graph.info.detail, ModelDetail):
        return graph.info.detail
    proto = pb.ModelProto(ir_version=NEW_IR_VERSION, opset_import=[{"version": NEW_OPSET}])
    return ModelDetail(proto, {"": NEW_OPSET}, TensorReader(Path(graph.info.path), None), {})


def add_node(
    graph: Graph,
    origin: Origin,
    domain: str,
    inputs: Sequence[Value | None],
    outputs: int,
    attributes: Mapping[str, Any],
) -> Node:
    slots = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    proto = pb.NodeProto(op_type=origin.kind, name=origin.name, input=slots, output=results)
    proto.domain = domain
    model, op = _model_of(graph), node_op(origin.kind, domain_of(proto))
    if not domain_of(proto):
        _schema(graph, proto)
    if graph.info.source_format != DOMAIN:
        op = Op(op.name, DOMAIN, lifter=lambda target: node_lifter(model, target))
    operands = [value for value in inputs if value is not None]
    node = graph.add(op, operands, {}, [UNKNOWN] * outputs, (origin,), NodeDetail(proto))
    for name, value in attributes.items():
        change_attribute(graph, node, name, value)
    return node


def _schema(graph: Graph, proto: pb.NodeProto) -> Any:
    try:
        return compiled().defs.get_schema(proto.op_type, opset_of(graph), "")
    except compiled().defs.SchemaError:
        raise EditError(
            f"opset {opset_of(graph)} has no op {proto.op_type!r}; a custom op needs a domain"
        ) from None


def schema_fault(graph: Graph, node: Node) -> str | None:
    """Why a node's attributes or number of operands do not fit its op."""
    checker = compiled().checker
    proto, context = deepcopy(node.detail.proto), checker.CheckerContext()
    if domain_of(proto):
        return None
    for body in subgraphs(proto):  # it reads names from outside
        body.CopyFrom(pb.GraphProto(name="body"))
    context.ir_version, context.opset_imports = pb.IR_VERSION, {"": opset_of(graph)}
    try:
        checker.check_node(proto.SerializeToString(), context, checker.LexicalScopeContext())
    except checker.ValidationError as error:
        return str(error).partition("\n")[0]
    return attribute_fault(node, opset_of(graph))


def operand_faults(graph: Graph, types: Mapping[Value, Type]) -> Iterator[tuple[Node, str]]:
    """The nodes whose attributes and operands do not suit each other, and why."""
    for node in graph:
        if node.op.domain == DOMAIN and not domain_of(node.detail.proto):
            shapes = [types.get(value, value.type).shape for value in node.inputs]
            if fault := misfit(node, shapes, opset_of(graph)):
                yield node, fault


def change_attribute(graph: Graph, node: Node, name: str, value: Any) -> None:
    """None removes it. A number takes the kind that the attribute has, or ONNX gives it."""
    proto = deepcopy(node.detail.proto)
    kind = next((old.type for old in proto.attribute if old.name == name), None)
    if (
        kind is None
        and not domain_of(proto)
        and name in (known := _schema(graph, proto).attributes)
    ):
        kind = int(known[name].type)
    for old in [old for old in proto.attribute if old.name == name]:
        proto.attribute.remove(old)
    items = value if isinstance(value, list) else [value]
    if value is not None and kind == _Kind.TENSOR:
        import onnx

        try:
            is_whole = all(isinstance(item, int) for item in np.ravel(value).tolist())
            array = np.array(value, "i8" if is_whole else "f4", ndmin=1)
        except (ValueError, TypeError):
            raise EditError(f"{name!r} takes numbers, in lists of equal lengths") from None
        tensor = onnx.numpy_helper.from_array(array)
        proto.attribute.add(name=name, type=kind, t=tensor)
    elif value is not None:
        if len({isinstance(item, str) for item in items}) > 1 or not all(
            isinstance(item, int | float | str) for item in items
        ):
            raise EditError(f"an ONNX attribute holds numbers or text, not {value!r}")
        items = [float(n) if kind in _FLOAT_KINDS and isinstance(n, int) else n for n in items]
        is_list = isinstance(value, list) or kind in _LIST_KINDS
        set_attribute(proto, name, items if is_list else items[0])
    tensors = _model_of(graph).tensors
    node.detail = node.detail._replace(proto=proto)
    node.attrs = Attributes({own.name: attribute_value(own, tensors) for own in proto.attribute})


def rename_node(node: Node, name: str) -> None:
    node.detail = node.detail._replace(proto=deepcopy(node.detail.proto))
    node.detail.proto.name = name


def _name_nodes_once(graph: Graph) -> None:
    """Runtimes refuse two nodes of one name, so the later takes the name that edits know it by."""
    nodes = [node for node in graph if node.detail and node.detail.proto.name]
    names, seen = UniqueNames(taken=[node.detail.proto.name for node in nodes]), set()
    for node in sorted(nodes, key=lambda node: (not node.origins, node.position)):
        if (name := node.detail.proto.name) in seen:
            rename_node(node, names.claim(node.name if node.origins else name))
        seen.add(name)


def rename_declared(graph: Graph, renames: Sequence[tuple[str, str]]) -> None:
    """`renames` are the old and the new names, in the order of the edits."""
    proto = graph.info.detail.proto.graph
    fields: dict[str, list[tuple[Any, str]]] = {}
    for entry in (*proto.input, *proto.output, *proto.value_info, *proto.initializer):
        fields.setdefault(entry.name, []).append((entry, "name"))
    for note in proto.quantization_annotation:
        fields.setdefault(note.tensor_name, []).append((note, "tensor_name"))
    for old, new in renames:
        moved = fields.pop(old, [])
        fields.setdefault(new, []).extend(moved)
    for name, places in fields.items():
        for entry, field in places:
            setattr(entry, field, name)


def declare_types(
    graph: Graph, types: Mapping[Value, Type], before: Mapping[str, Type], everywhere: bool
) -> None:
    """Declare again the types that changed or were stale; with `everywhere`, all known ones."""
    model: pb.ModelProto = graph.info.detail.proto
    proto = model.graph
    _name_nodes_once(graph)
    is_resized = any(
        _outline(value.type)[1] != _outline(before.get(port.name, value.type))[1]
        for port, value in zip(graph.input_ports, graph.inputs)
    )
    named = {value.label.name: value for value in types if value.label}
    named |= {port.source_name: v for port, v in zip(graph.output_ports, graph.outputs)}
    declared = [*proto.input, *proto.output, *proto.value_info]
    if everywhere:
        known = {entry.name for entry in declared}
        missing = [name for name, v in named.items() if name not in known and v.const is None]
        declared += [
            proto.value_info.add(name=name)
            for name in missing
            if types[named[name]].dtype is not None
        ]
    for entry in declared:
        if (value := named.get(entry.name)) is None:
            continue
        type = types[value]
        if is_resized and value.producer.inputs and None in (_outline(type)[1] or [None]):
            for dim in entry.type.tensor_type.shape.dim:  # nothing vouches for them any more
                dim.ClearField("value")
        if type.dtype is None:
            continue
        if type.shape is None and value in graph.outputs and before.get(entry.name, type).shape:
            fault = f"after these edits the output {entry.name!r} would have no known rank"
            raise EditError(fault, is_whole=True)
        held = held_type(entry.type)
        if held.WhichOneof("value") not in (None, "tensor_type"):
            continue
        is_stale = declared_type(held, {}).contradicts(type) or not held.HasField("tensor_type")
        is_stale |= is_resized and bool(value.producer.inputs) and type.shape is not None
        if is_stale or _outline(type) != _outline(before.get(entry.name, UNKNOWN)):
            held.CopyFrom(type_proto(type))
            for dim, size in zip(held.tensor_type.shape.dim, _outline(type)[1] or ()):
                if size is None or (len(str(size)) > _MAX_FORMULA and value.producer.inputs):
                    dim.Clear()
    _check_operands(graph, before)
    follow_captures(graph)
    weights = {name for name, v in named.items() if v.const and v.producer.detail is None}
    if weights - {tensor.name for tensor in proto.initializer}:  # older files list them as inputs
        model.ir_version = max(model.ir_version, FIRST_IR_WITH_PLAIN_WEIGHTS)


def _check_operands(graph: Graph, before: Mapping[str, Type]) -> None:
    """ONNX is stricter than the rules about the types and ranks of operands, and about bodies."""
    for node in graph:
        if node.op.domain != DOMAIN or domain_of(proto := node.detail.proto):
            continue
        slots = [*filter(None, proto.input), *node.detail.captured]
        pairs = [(v.type, before.get(name, UNKNOWN)) for name, v in zip(slots, node.inputs)]
        fault = None
        if any(subgraphs(proto)):
            if any(_outline(new) != _outline(old) for new, old in pairs):
                fault = refit_bodies(graph, node)
        elif any(
            old.dtype is None
            or new.dtype != old.dtype
            or len(new.shape or ()) != len(old.shape or ())
            for new, old in pairs
        ):
            fault = strict_fault(graph.info.detail, node.detail, node.inputs)
        if fault:
            fault = f"after these edits the model would be invalid: layer {node.name!r}: {fault}"
            raise EditError(fault, is_whole=True)


def _outline(type: Type) -> tuple[Any, list[Any] | None]:
    """A type without the identities of its unknown sizes."""
    if type.shape is None:
        return str(type.dtype), None
    return str(type.dtype), [None if depends_on_data(size) else size for size in type.shape]
