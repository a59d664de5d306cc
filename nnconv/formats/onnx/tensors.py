"""TensorProtos as lazy tensors, in every encoding."""

from __future__ import annotations

from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.onnx.proto import pb
from nnconv.formats.onnx.spans import Span
from nnconv.formats.onnx.types import PLAIN_DTYPES, dtype_of
from nnconv.limits import MAX_ELEMENTS, MAX_MADE_ELEMENTS
from nnconv.tensor import Deferred, MappedFile, Strided, Tensor

_TYPED_FIELDS = {1: "float_data", 7: "int64_data", 11: "double_data"}
_TYPED_FIELDS |= dict.fromkeys((12, 13), "uint64_data")


class TensorReader:
    def __init__(self, path: Path, file: MappedFile | None) -> None:
        self._folder = path.parent
        self._file = file
        self._external: dict[str, MappedFile] = {}
        self.external_paths: list[Path] = []
        self.verbatim: dict[Tensor, Any] = {}
        """The messages of sparse tensors and of rare element types, which are written as read."""

    def read(self, proto: pb.TensorProto, span: Span | None = None) -> Tensor:
        try:
            return self._read(proto, span)
        except ModelError as error:
            raise ModelError(f"tensor {proto.name!r}: {error}") from None

    def read_sparse(self, proto: pb.SparseTensorProto) -> Tensor:
        shape = tuple(proto.dims)
        if min(shape, default=0) < 0 or prod(shape) > MAX_MADE_ELEMENTS:
            raise ModelError(f"sparse tensor {proto.values.name!r} has the shape {list(shape)}")
        values, indices = self.read(proto.values), self.read(proto.indices)

        def load() -> Tensor:
            dense, at = np.zeros(shape, values.dtype), indices.numpy()
            try:
                dense.flat[np.ravel_multi_index(at.T, shape) if at.ndim == 2 else at] = (
                    values.numpy()
                )
            except (IndexError, ValueError, TypeError) as error:
                raise ModelError(f"sparse tensor {proto.values.name!r}: {error}") from None
            return Strided(dense)

        self.verbatim[tensor := Deferred(shape, values.dtype, load)] = proto
        return tensor

    def inline(self, proto: pb.TensorProto) -> None:
        """Put a tensor's external data into its message."""
        if proto.data_location == pb.TensorProto.EXTERNAL:
            file, span = self._locate(proto)
            proto.raw_data = file.data[span.start : span.end]
            proto.ClearField("data_location")
            proto.ClearField("external_data")

    def _read(self, proto: pb.TensorProto, span: Span | None) -> Tensor:
        shape, code, file = tuple(proto.dims), proto.data_type, self._file
        if min(shape, default=0) < 0 or prod(filter(None, shape)) > MAX_ELEMENTS or len(shape) > 32:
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
            file, span = self._locate(proto, prod(shape) * dtype.itemsize)
        if span and file:
            _check_size(span.end - span.start, prod(shape) * dtype.itemsize, "bytes")
            return Strided(file.array(span.start, dtype, shape), file)
        if proto.HasField("raw_data"):
            _check_size(len(raw := proto.raw_data), prod(shape) * dtype.itemsize, "bytes")
            return Strided(np.ndarray(shape, dtype, raw))
        numbers = getattr(proto, _TYPED_FIELDS.get(code, "int32_data"))
        _check_size(len(numbers), prod(shape), "elements")
        array = np.array(numbers, dtype if code in _TYPED_FIELDS else np.int32)
        array = array.astype(np.uint16).view(dtype) if dtype == np.float16 else array.astype(dtype)
        return Strided(array.reshape(shape))

    def _read_rare(self, proto: pb.TensorProto, span: Span | None) -> Tensor:
        import onnx

        self.inline(proto)
        if span and self._file:
            proto.raw_data = self._file.data[span.start : span.end]

        def load() -> Tensor:
            try:
                return Strided(onnx.numpy_helper.to_array(proto))
            except (ValueError, TypeError) as error:
                raise ModelError(
                    f"tensor {proto.name!r} does not match its data: {error}"
                ) from None

        tensor = Deferred(tuple(proto.dims), dtype_of(proto.data_type), load)
        tensor.numpy()
        self.verbatim[tensor] = proto
        return tensor

    def _locate(self, proto: pb.TensorProto, size: int | None = None) -> tuple[MappedFile, Span]:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        if location not in self._external:
            self._external[location] = self._open(location)
        file = self._external[location]
        try:
            start = int(entries.get("offset", 0))
            end = start + int(
                entries.get("length", len(file.data) - start if size is None else size)
            )
        except ValueError:
            raise ModelError("the position of its external data is not a number") from None
        if not 0 <= start <= end <= len(file.data):
            raise ModelError(f"its data lies past the end of {location!r}, which may be truncated")
        return file, Span(start, end)

    def _open(self, location: str) -> MappedFile:
        try:
            path = (self._folder / location).resolve()
            if Path(location).is_absolute() or not path.is_relative_to(self._folder.resolve()):
                raise ModelError(f"its data file {location!r} is outside the model's folder")
            if not path.is_file():
                raise ModelError(f"its data file {location!r} is missing from the model's folder")
            self.external_paths.append(path)
            return MappedFile(path)
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read its data file {location!r}: {error}") from None


def _check_size(found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ModelError(f"its shape needs {needed} {unit}, but it has {found}")
