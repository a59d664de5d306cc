"""ONNX's types and the IR's."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.onnx.file.encoding import as_utf8
from nnconv.formats.onnx.file.proto import pb
from nnconv.ir import UNKNOWN, Graph, Size, Type
from nnconv.ir.types import DType
from nnconv.sizes import at_most, free, is_fixed, leaves, unknown

_PLAIN_NAMES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?"}
_PLAIN_NAMES |= {10: "f2", 11: "f8", 12: "u4", 13: "u8"}
PLAIN_DTYPES: dict[int, DType] = {code: np.dtype(name) for code, name in _PLAIN_NAMES.items()}
"""The element types that NumPy has by itself and ONNX stores as NumPy does."""
PLAIN_CODES = {dtype: code for code, dtype in PLAIN_DTYPES.items()}

_NO_NAMES = ("", "?", "-1", "None", "unk")
_SEQUENCE_WORDS = ("seq", "time", "len", "frame", "token", "step", "point", "box", "node")
_HISTORY_WORDS = ("past", "cache")


def dtype_of(code: int) -> DType:
    if code in PLAIN_DTYPES:
        return PLAIN_DTYPES[code]
    import onnx

    try:
        return onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ModelError(f"element type {code} does not exist") from None


def code_of(dtype: DType) -> int:
    if dtype in PLAIN_CODES:
        return PLAIN_CODES[dtype]
    import onnx

    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def declared_type(proto: pb.TypeProto, sizes: Mapping[str, Size]) -> Type:
    """A size that is neither a number nor named in `sizes` is unknown."""
    if not proto.HasField("tensor_type"):
        return UNKNOWN
    tensor = proto.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return Type(dtype, None)
    shape = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else sizes.get(dim.dim_param) or unknown()
        for dim in tensor.shape.dim
    ]
    return Type(dtype, tuple(shape))


def held_type(proto: pb.TypeProto) -> pb.TypeProto:
    """An optional tensor is fed as a tensor."""
    return proto.optional_type.elem_type if proto.HasField("optional_type") else proto


def input_type(declared: pb.ValueInfoProto) -> Type:
    """Inputs share a free size by its name. Exporters also reuse one name for height and width."""
    proto = held_type(declared.type)
    type = declared_type(proto, {})
    if type.shape is None:
        return type
    shape: list[Size] = []
    for axis, (size, dim) in enumerate(zip(type.shape, proto.tensor_type.shape.dim)):
        is_named = dim.dim_param not in _NO_NAMES and free(dim.dim_param) not in shape
        name = dim.dim_param if is_named else f"{declared.name}_{axis}"
        shape.append(size if is_fixed(size) else free(name))
    return Type(type.dtype, tuple(shape))


def possibly_empty_sizes(graph: Graph) -> dict[str, Size]:
    """A free size is taken to be at least 1, but a decoder's history starts out empty."""
    sizes: dict[str, Size] = {}
    for port, value in zip(graph.input_ports, graph.inputs):
        for axis, size in enumerate(value.type.shape or ()):
            for name in (atom.name for atom in leaves(size) if atom.kind == "free"):
                is_length = bool(axis) and "batch" not in name.lower()
                text = f"{name} {port.source_name if is_length else ''}".lower()
                if "+" not in name and any(word in text for word in _HISTORY_WORDS):
                    sizes[name] = free(name, low=0)
    return sizes


def may_be_empty(size: Size) -> bool:
    return any(atom.kind == "free" and atom.low == 0 for atom in leaves(size)) and not at_most(
        1, size
    )


def inner_size_names(inputs: Iterable[pb.ValueInfoProto]) -> set[str]:
    return {dim.dim_param for x in inputs for dim in x.type.tensor_type.shape.dim[1:]}


def has_batch(declared: pb.ValueInfoProto, inner_names: Container[str]) -> bool:
    """ONNX does not say. Axis 0 is a batch if it is 1, or free and not named like a length."""
    tensor = declared.type.tensor_type
    dims = tensor.shape.dim
    if len(dims) < 2:
        return not tensor.HasField("shape")
    if dims[0].dim_value > 0:
        return dims[0].dim_value == 1
    first, *others = (dim.dim_param.lower() for dim in dims)
    if "batch" in first:
        return True
    if dims[0].dim_param not in _NO_NAMES and dims[0].dim_param in inner_names:
        return False  # as the rows of a square mask
    if len(dims) >= 4:
        return True
    is_length = first == "t" or any(word in first for word in _SEQUENCE_WORDS)
    return not is_length and not any("batch" in name for name in others)


def type_proto(type: Type) -> pb.TypeProto:
    proto = pb.TypeProto()
    if type.dtype is not None:
        proto.tensor_type.elem_type = code_of(type.dtype)
    if type.shape is not None:
        proto.tensor_type.shape.SetInParent()
        for size in type.shape:
            dim = proto.tensor_type.shape.dim.add()
            if is_fixed(size):
                dim.dim_value = size
            else:
                dim.dim_param = as_utf8(str(size))
    return proto
