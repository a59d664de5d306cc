"""ONNX: damaged wire bytes, and changes to any field of any message."""

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tests.fuzz.mutations import FLOATS, TEXTS, damaged, integer, integers, repeats, resized

_SCHEMAS = {s.name: s for s in sorted(onnx.defs.get_all_schemas(), key=lambda s: s.name)}
_DTYPES = ["f4", "f2", "f8", "i8", "i4", "u1", "i1", "u8", "?", "c8"]
_WORDS = "SAME_UPPER VALID NOTSET linear nearest cubic reflect wrap reverse add ij,jk->ik Relu"


def write_input(rng, seeds, folder):
    data, source = rng.choice(seeds).read_bytes(), folder / "model.onnx"
    if rng.random() < 0.15:
        source.write_bytes(damaged(rng, data))
        return source
    model = onnx.ModelProto.FromString(data)
    if rng.random() < 0.5:  # a declared type would refuse most changes before any rule sees them
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
    if rng.random() < 0.1:
        _move_data_out(rng, model, folder)
    for _ in repeats(rng):
        messages = _messages(model)
        kind, change = rng.choice(_CHANGES)
        chosen = [message for message in messages if isinstance(message, kind)]
        (change if chosen else _change_field)(rng, rng.choice(chosen or messages), messages)
    source.write_bytes(model.SerializeToString())
    return source


def _messages(model):
    messages = [model]
    for message in messages:
        for field, value in message.ListFields():
            if field.message_type:
                messages += value if field.is_repeated else [value]
    return messages


def _move_data_out(rng, model, folder):
    data = b""
    for tensor in model.graph.initializer:
        entries = {"location": "data", "offset": len(data), "length": len(tensor.raw_data)}
        if rng.random() < 0.3:
            key = rng.choice(list(entries))
            entries[key] = rng.choice([integer(rng), rng.choice(TEXTS), "model.onnx", "out"])
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        data, tensor.data_location = data + tensor.raw_data, TensorProto.EXTERNAL
        tensor.ClearField("raw_data")
    (folder / "data").write_bytes(data if rng.random() < 0.9 else damaged(rng, data))


def _scalar(rng, field, old, messages):
    if field.type == field.TYPE_STRING:
        names = [name for m in messages if isinstance(m, onnx.NodeProto) for name in m.input]
        return rng.choice(rng.choice([names or TEXTS, names or TEXTS, TEXTS]))
    if field.type == field.TYPE_BYTES:
        return rng.choice([damaged(rng, old or b""), rng.choice(_WORDS.split()).encode()])
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return rng.choice(FLOATS)
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.type == field.TYPE_INT32:  # element types, mostly
        return rng.choice([rng.randrange(28), integer(rng, old or 0, 32)])
    number = integer(rng, old or 0, 64)
    return abs(number) if field.type == field.TYPE_UINT64 else number


def _change_field(rng, message, messages):
    present = [field for field, _ in message.ListFields() if field.name != "name"]
    field = rng.choice(present if present and rng.random() < 0.85 else message.DESCRIPTOR.fields)
    old = getattr(message, field.name)
    if rng.random() < 0.1 or (field.message_type and not field.is_repeated):
        message.ClearField(field.name)
    elif field.message_type:
        items = resized(rng, old, None)
        copies = [b"" if item is None else item.SerializeToString() for item in items]
        del old[:]
        for copy in copies:
            old.add().ParseFromString(copy)
    elif not field.is_repeated:
        setattr(message, field.name, _scalar(rng, field, old, messages))
    elif old and rng.random() < 0.7:
        at = rng.randrange(len(old))
        old[at] = _scalar(rng, field, old[at], messages)
    else:
        old[:] = resized(rng, old, _scalar(rng, field, None, messages))


def _change_values(rng, tensor, messages):
    """The tensor stays well formed, so that rules see it."""
    try:
        if tensor.external_data or not 0 < np.prod(tensor.dims, dtype=float) < 10**6:
            return
        array = numpy_helper.to_array(tensor).copy()
        with np.errstate(all="ignore"):
            if rng.random() < 0.15:
                array = array.real.astype(rng.choice(_DTYPES))
            elif rng.random() < 0.3:
                array = np.resize(array, [abs(n) % 9 for n in integers(rng, array.shape)[:5]])
            elif array.dtype.kind == "f":
                array.flat[rng.randrange(array.size)] = rng.choice(FLOATS)
            else:
                numbers = np.array(integers(rng, array.ravel().tolist(), 64)).astype(array.dtype)
                array = numbers.reshape(array.shape) if numbers.size == array.size else numbers
    except (ValueError, TypeError, KeyError):  # an earlier change has spoilt it
        return
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_operator(rng, node, messages):
    """Become another op that takes as many operands, or gain an attribute of its schema."""
    if node.op_type not in _SCHEMAS or rng.random() < 0.5:
        fitting = [s for s in _SCHEMAS.values() if s.min_input <= len(node.input) <= s.max_input]
        schema = rng.choice(fitting)
        node.op_type, node.domain = schema.name, schema.domain
        del node.attribute[:]
    present = {attribute.name for attribute in node.attribute}
    for name, declared in sorted(_SCHEMAS[node.op_type].attributes.items()):
        value = {
            AttributeProto.INT: integer(rng, 1, 64),
            AttributeProto.INTS: integers(rng, [1, 1], 64) or [1],
            AttributeProto.FLOAT: rng.choice(FLOATS),
            AttributeProto.FLOATS: rng.choices(FLOATS, k=2),
            AttributeProto.STRING: rng.choice(_WORDS.split()),
            AttributeProto.STRINGS: rng.choices(_WORDS.split(), k=2),
        }.get(int(declared.type))
        if value is not None and name not in present and (declared.required or rng.random() < 0.3):
            node.attribute.append(helper.make_attribute(name, value))


_CHANGES = [
    *[(AttributeProto, _change_field), (TensorProto, _change_values)] * 3,
    *[(onnx.NodeProto, _change_operator), (onnx.TensorShapeProto.Dimension, _change_field)] * 2,
    *[(object, _change_field)] * 2,
    *[(kind, _change_field) for kind in (onnx.NodeProto, TensorProto, onnx.OperatorSetIdProto)],
]
