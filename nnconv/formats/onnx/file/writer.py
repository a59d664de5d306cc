"""Serialises a graph of ONNX nodes. Protobuf encodes the small parts; weights stream past it."""

from __future__ import annotations

from collections.abc import Collection
from itertools import count
from pathlib import Path

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.backend.staging import StagedFiles
from nnconv.formats.interface import WriteOptions
from nnconv.formats.onnx.file.envelope import envelope_of
from nnconv.formats.onnx.file.names import Naming
from nnconv.formats.onnx.file.nodes import (
    FIRST_IR_WITH_PLAIN_WEIGHTS,
    ModelDetail,
    NodeDetail,
    opset_of,
    set_attribute,
    unlist_weights,
)
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.spans import FieldNumbers, header
from nnconv.formats.onnx.file.types import PLAIN_CODES
from nnconv.ir import CONSTANT, FLOAT32, Graph, Node
from nnconv.tensor import Chunk, Stored, Tensor, write_chunks

MAX_FILE_BYTES = 2**31 - 1
"""Protobuf's limit. A larger model keeps its weights in a second file."""

_FLOAT16 = np.dtype(np.float16)
_MIN_HALF_ELEMENTS = 2**8  # below this are settings such as scales, and the Cast outweighs the gain
_MIN_EXTERNAL_BYTES = 2**10
_ALIGNMENT = 2**12
_CONTROL = ("If", "Loop", "Scan")


def write(graph: Graph, path: Path, files: StagedFiles, options: WriteOptions) -> None:
    naming = Naming(graph)
    staged, data_path = files.stage(path), None
    too_large: set[Tensor] = set()
    for attempt in count():
        encoder = _Encoder(graph, naming, options.fp16, too_large, None)
        if _size(chunks := encoder.model()) > MAX_FILE_BYTES:
            encoder = _Encoder(graph, naming, options.fp16, too_large, f"{path.name}.data")
            if _size(chunks := encoder.model()) > MAX_FILE_BYTES:
                raise UnsupportedError("its subgraphs alone are larger than an ONNX file can be")
            data_path = data_path or files.stage(
                path.with_name(f"{path.name}.data"), companion=True
            )
            too_large |= write_chunks(data_path, encoder.external)
        too_large |= write_chunks(staged, chunks)
        if attempt or not too_large:
            break
    for node in graph:
        if node.op is CONSTANT and node.attrs["value"] in too_large:
            name = naming.values[node.output]
            graph.info.note(f"the weight {name!r} exceeds float16, so it stays float32")


def _size(chunks: list[Chunk]) -> int:
    return sum(len(chunk) if isinstance(chunk, bytes) else chunk.nbytes for chunk in chunks)


def _field(number: int, *chunks: Chunk) -> list[Chunk]:
    return [header(number, _size(list(chunks))), *chunks]


class _Encoder:
    def __init__(
        self,
        graph: Graph,
        naming: Naming,
        fp16: bool,
        too_large: Collection[Tensor],
        data_file: str | None,
    ) -> None:
        self.graph = graph
        self.naming = naming
        self.fp16 = fp16
        self.too_large = too_large
        self.data_file = data_file
        self.external: list[Chunk] = []
        self.external_size = 0
        self.nodes: list[Chunk] = []
        self.weights: list[Chunk] = []
        source = graph.info.detail
        is_onnx = isinstance(source, ModelDetail)
        self.verbatim = source.tensors.verbatim if is_onnx else {}
        self.stored = {t.name: t for t in source.proto.graph.initializer} if is_onnx else {}

    def model(self) -> list[Chunk]:
        model, graph = envelope_of(self.graph, self.naming, self.fp16)
        for node in self.graph:
            if node.op is CONSTANT:
                self._constant(node)
            elif node.detail is not None:
                proto = self._proto(node)
                if proto.op_type in _CONTROL and model.ir_version >= FIRST_IR_WITH_PLAIN_WEIGHTS:
                    unlist_weights(proto)
                self._node(proto)
            for value in node.outputs:
                for alias in self.naming.aliases.get(value, ()):
                    name = self.naming.values[value]
                    self._node(pb.NodeProto(op_type="Identity", input=[name], output=[alias]))
        parts = [*self.nodes, graph.SerializeToString(), *self.weights]
        return [model.SerializeToString(), *_field(FieldNumbers.GRAPH, *parts)]

    def _node(self, proto: pb.NodeProto) -> None:
        self.nodes += _field(FieldNumbers.NODE, proto.SerializeToString())

    def _proto(self, node: Node) -> pb.NodeProto:
        detail: NodeDetail = node.detail
        proto, names = pb.NodeProto(), self.naming.values
        proto.CopyFrom(detail.proto)
        operands = iter(node.inputs)
        proto.input[:] = [names[next(operands)] if slot else "" for slot in proto.input]
        proto.output[:] = [names[v] if slot else "" for slot, v in zip(proto.output, node.outputs)]
        if name := self.naming.nodes.get(node):
            proto.name = name
        return proto

    def _constant(self, node: Node) -> None:
        tensor, name = node.attrs["value"], self.naming.values[node.output]
        is_weight = tensor.dtype == FLOAT32 and tensor.size >= _MIN_HALF_ELEMENTS
        if self.fp16 and is_weight and tensor not in self.too_large:
            half = self.naming.half_name(name)
            self.weights += _field(FieldNumbers.INITIALIZER, *self._tensor(tensor, half, _FLOAT16))
            cast = pb.NodeProto(op_type="Cast", input=[half], output=[name])
            set_attribute(cast, "to", "FLOAT" if opset_of(self.graph) < 6 else pb.TensorProto.FLOAT)
            self._node(cast)
        elif node.detail is not None:
            self._constant_node(self._proto(node), tensor)
        elif isinstance(sparse := self.verbatim.get(tensor), pb.SparseTensorProto):
            sparse.values.name = name
            self.weights += _field(FieldNumbers.SPARSE_INITIALIZER, sparse.SerializeToString())
        else:
            self.weights += _field(
                FieldNumbers.INITIALIZER, *self._tensor(tensor, name, tensor.dtype)
            )

    def _constant_node(self, proto: pb.NodeProto, tensor: Tensor) -> None:
        """The source's own Constant node, whose data may have been left in the file."""
        if not proto.attribute[0].HasField("t"):
            return self._node(proto)
        attribute = proto.attribute.pop()
        data = self._tensor(tensor, attribute.t.name, tensor.dtype)
        attribute.ClearField("t")
        whole = _field(
            FieldNumbers.ATTRIBUTE,
            attribute.SerializeToString(),
            *_field(FieldNumbers.TENSOR, *data),
        )
        self.nodes += _field(FieldNumbers.NODE, proto.SerializeToString(), *whole)
        return None

    def _tensor(self, tensor: Tensor, name: str, dtype: np.dtype) -> list[Chunk]:
        proto = pb.TensorProto()
        if dtype not in PLAIN_CODES:
            import onnx

            proto.CopyFrom(
                self.verbatim.get(tensor) or onnx.numpy_helper.from_array(tensor.numpy())
            )
            proto.name = name
            return [proto.SerializeToString()]
        if name in self.stored:
            if self.stored[name].doc_string:
                proto.doc_string = self.stored[name].doc_string
            proto.metadata_props.extend(self.stored[name].metadata_props)
        if name:
            proto.name = name
        proto.data_type, proto.dims[:] = PLAIN_CODES[dtype], tensor.shape
        data = Stored(tensor, dtype)
        if self.data_file is None or data.nbytes < _MIN_EXTERNAL_BYTES:
            return [proto.SerializeToString(), *_field(FieldNumbers.RAW_DATA, data)]
        gap = -self.external_size % _ALIGNMENT
        proto.data_location = pb.TensorProto.EXTERNAL
        place = {
            "location": self.data_file,
            "offset": self.external_size + gap,
            "length": data.nbytes,
        }
        for key, value in place.items():
            proto.external_data.add(key=key, value=str(value))
        self.external += [bytes(gap), data]
        self.external_size += gap + data.nbytes
        return [proto.SerializeToString()]
