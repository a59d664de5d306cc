"""TensorProtos as lazy tensors, in every encoding."""

from __future__ import annotations

from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from nnconv.errors import ModelError, within
from nnconv.formats.onnx.file.external import ExternalData, MissingDataError
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.spans import DataSpan
from nnconv.formats.onnx.file.types import PLAIN_DTYPES, dtype_of
from nnconv.limits import MAX_ELEMENTS, MAX_MADE_ELEMENTS
from nnconv.tensor import Deferred, MappedFile, Strided, Tensor

_TYPED_FIELDS = {1: ("float_data", "f4"), 7: ("int64_data", "i8"), 11: ("double_data", "f8")}
_TYPED_FIELDS |= dict.fromkeys((12, 13), ("uint64_data", "u8"))
_MAX_RANK = 32
_MAX_PER_STORED_ITEM = 4  # the narrowest types have two bits


class TensorReader:
    def __init__(self, path: Path, file: MappedFile | None, without_data: bool = False) -> None:
        self._file = file
        self._without_data = without_data
        self.external = ExternalData(path)
        self.verbatim: dict[Tensor, Any] = {}
        """The messages of sparse tensors and of rare element types, which are written as read."""

    def read(self, proto: pb.TensorProto, span: DataSpan | None = None) -> Tensor:
        with within(f"tensor {proto.name!r}"):
            return self._read(proto, span)

    def read_sparse(self, proto: pb.SparseTensorProto) -> Tensor:
        shape, about = tuple(proto.dims), f"sparse tensor {proto.values.name!r}"
        if _is_impossible(shape) or prod(shape) > MAX_MADE_ELEMENTS:
            raise ModelError(f"{about} has the shape {list(shape)}")
        self.inline(proto.values)
        self.inline(proto.indices)
        values, at = self.read(proto.values), self.read(proto.indices).numpy()
        if at.dtype.kind != "i" or at.shape not in (values.shape, (values.size, len(shape))):
            raise ModelError(f"{about} does not have one index for each value")
        if (
            len(values.shape) != 1
            or (at < 0).any()
            or (at >= (shape if at.ndim == 2 else prod(shape))).any()
        ):
            raise ModelError(f"{about} has an index outside its shape {list(shape)}")

        def load() -> Tensor:
            dense = np.zeros(shape, values.dtype)
            dense.flat[np.ravel_multi_index(at.T, shape) if at.ndim == 2 else at] = values.numpy()
            return Strided(dense)

        self.verbatim[tensor := Deferred(shape, values.dtype, load)] = proto
        return tensor

    def inline(self, proto: pb.TensorProto) -> None:
        """Put a tensor's external data into its message."""
        if proto.data_location == pb.TensorProto.EXTERNAL:
            dtype = PLAIN_DTYPES.get(proto.data_type)
            size = None if dtype is None else prod(proto.dims) * dtype.itemsize
            proto.raw_data = self.external.locate(proto, size).content.tobytes()
            proto.ClearField("data_location")
            proto.ClearField("external_data")

    def _read(self, proto: pb.TensorProto, span: DataSpan | None) -> Tensor:
        shape, code, file = tuple(proto.dims), proto.data_type, self._file
        if _is_impossible(shape):
            raise ModelError(f"its shape {list(shape)} is impossible")
        if (
            span
            and span.is_float_data
            and code not in (pb.TensorProto.FLOAT, pb.TensorProto.COMPLEX64)
        ):
            raise ModelError("it holds float data, but is not of type float")
        if code not in PLAIN_DTYPES:
            return self._read_rare(proto, span)
        dtype = PLAIN_DTYPES[code]
        if proto.data_location == pb.TensorProto.EXTERNAL:

            def load() -> Tensor:
                content, file = self.external.locate(proto, prod(shape) * dtype.itemsize)
                _check_size(content.size, prod(shape) * dtype.itemsize, "bytes")
                return Strided(content.view(dtype).reshape(shape), file)

            try:
                return load()
            except MissingDataError:
                if not self._without_data:
                    raise
            return Deferred(shape, dtype, load)
        if span and file:
            _check_size(span.end - span.start, prod(shape) * dtype.itemsize, "bytes")
            return Strided(file.array(span.start, dtype, shape), file)
        if raw := proto.raw_data:
            _check_size(len(raw), prod(shape) * dtype.itemsize, "bytes")
            return Strided(np.ndarray(shape, dtype, raw))
        field, field_dtype = _TYPED_FIELDS.get(code, ("int32_data", "i4"))
        numbers = getattr(proto, field)
        _check_size(len(numbers), prod(shape), "elements")
        array = np.fromiter(numbers, field_dtype, len(numbers))
        array = array.astype(np.uint16).view(dtype) if dtype == np.float16 else array.astype(dtype)
        return Strided(array.reshape(shape))

    def _read_rare(self, proto: pb.TensorProto, span: DataSpan | None) -> Tensor:
        import onnx

        self.inline(proto)
        if span and self._file:
            proto.raw_data = self._file.data[span.start : span.end]
        stored = (
            proto.raw_data,
            proto.int32_data,
            proto.string_data,
            proto.float_data,
            proto.double_data,
        )
        if prod(proto.dims) > _MAX_PER_STORED_ITEM * max(map(len, stored)):
            raise ModelError(f"its shape {list(proto.dims)} needs more data than it has")

        def load() -> Tensor:
            try:
                return Strided(onnx.numpy_helper.to_array(proto))
            except (ValueError, TypeError) as error:
                raise ModelError(f"its shape does not match its data: {error}") from None

        tensor = Deferred(tuple(proto.dims), dtype_of(proto.data_type), load)
        tensor.numpy()
        self.verbatim[tensor] = proto
        return tensor


def _is_impossible(shape: tuple[int, ...]) -> bool:
    return (
        len(shape) > _MAX_RANK
        or min(shape, default=0) < 0
        or prod(filter(None, shape)) > MAX_ELEMENTS
    )


def _check_size(found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ModelError(f"its shape needs {needed} {unit}, but it has {found}")
