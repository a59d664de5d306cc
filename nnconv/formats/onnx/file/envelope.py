"""Everything in an ONNX file but its nodes and weights."""

from __future__ import annotations

from nnconv import __version__
from nnconv.formats.onnx.file.encoding import as_utf8
from nnconv.formats.onnx.file.names import Naming
from nnconv.formats.onnx.file.nodes import (
    FIRST_IR_WITH_PLAIN_WEIGHTS,
    NEW_IR_VERSION,
    NEW_OPSET,
    ModelDetail,
    NodeDetail,
    domain_of,
)
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.types import held_type, input_type, type_proto
from nnconv.ir import CONSTANT, Graph, Port, Type, Value
from nnconv.sizes import depends_on_data, is_fixed

_CONTENT = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")


def envelope_of(graph: Graph, naming: Naming, fp16: bool) -> tuple[pb.ModelProto, pb.GraphProto]:
    """The model without its graph, and the graph without its nodes and weights."""
    model, proto = pb.ModelProto(), pb.GraphProto()
    detail = graph.info.detail
    if isinstance(detail, ModelDetail):
        model.CopyFrom(detail.proto)
    else:
        model.ir_version, model.graph.name = NEW_IR_VERSION, "main"
        model.producer_name, model.producer_version = "nnconv", __version__
        model.opset_import.add(domain="", version=NEW_OPSET)
        for key, text in graph.info.metadata.items():
            model.metadata_props.add(key=as_utf8(key), value=as_utf8(str(text)))
    domains = {domain_of(n.detail.proto) for n in graph if isinstance(n.detail, NodeDetail)}
    for domain in sorted(domains - {""} - {entry.domain for entry in model.opset_import}):
        model.opset_import.add(domain=domain, version=1)  # of a node that an edit added
    source = model.graph
    proto.CopyFrom(source)
    for field in _CONTENT:
        proto.ClearField(field)

    declared = {info.name: info for info in (*source.value_info, *source.output, *source.input)}
    for side, values, ports in (
        (proto.input, graph.inputs, graph.input_ports),
        (proto.output, graph.outputs, graph.output_ports),
    ):
        side.extend(_port_info(*end, declared) for end in zip(values, ports))
    named = {name: value for value, name in naming.values.items()}
    same_inputs = all(
        port.source_name in declared and value.type == input_type(declared[port.source_name])
        for value, port in zip(graph.inputs, graph.input_ports)
    )
    # Runtimes can work out the types of ONNX's own ops, but not those of other domains.
    proto.value_info.extend(
        info
        for info in source.value_info
        if same_inputs
        and info.name in named
        and (not graph.is_lifted or _is_foreign(named[info.name]))
    )
    defaults = [i for i in source.input if i.name in named and named[i.name].op is CONSTANT]
    if graph.is_lifted or fp16:
        if defaults and model.ir_version >= FIRST_IR_WITH_PLAIN_WEIGHTS:
            graph.info.note("weights that were also listed as inputs are now constants")
        model.ir_version = max(model.ir_version, FIRST_IR_WITH_PLAIN_WEIGHTS)
    elif defaults:
        order = {info.name: position for position, info in enumerate(source.input)}
        proto.input.extend(defaults)
        proto.input.sort(key=lambda info: order.get(info.name, -1))
    model.ClearField("graph")
    return model, proto


def _is_foreign(value: Value) -> bool:
    return value.producer.detail is not None and bool(value.producer.detail.proto.domain)


def _port_info(
    value: Value, port: Port, declared: dict[str, pb.ValueInfoProto]
) -> pb.ValueInfoProto:
    """The source's description, with the sizes that have since been fixed or reordered."""
    info = pb.ValueInfoProto()
    if port.source_name in declared:
        info.CopyFrom(declared[port.source_name])
    info.name = port.name
    dtype, shape = value.type
    if held_type(info.type).WhichOneof("value") not in (None, "tensor_type"):
        return info
    tensor = held_type(info.type).tensor_type
    if dtype is not None and not tensor.elem_type:
        tensor.elem_type = type_proto(Type(dtype, None)).tensor_type.elem_type
    if shape is None:
        return info
    is_reordered = port.axes is not None and port.axes != tuple(range(len(shape)))
    if is_reordered or not tensor.HasField("shape") or len(tensor.shape.dim) != len(shape):
        tensor.shape.CopyFrom(type_proto(Type(None, shape)).tensor_type.shape)
        for dim, size in zip(tensor.shape.dim, shape):
            if depends_on_data(size):
                dim.Clear()
    for dim, size in zip(tensor.shape.dim, shape):
        if is_fixed(size):
            dim.dim_value = size
    return info
