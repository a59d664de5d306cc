"""Serialises a lowered graph, in the forms that old and new runtimes read alike."""

from __future__ import annotations

import re
from collections.abc import Collection
from math import prod

import numpy as np

from nnconv.errors import within
from nnconv.formats.backend.naming import UniqueNames, name_values
from nnconv.formats.ncnn.file.layouts import Counts, memory_shape
from nnconv.formats.ncnn.file.param import format_param
from nnconv.formats.ncnn.file.storage import Decoded, is_float16
from nnconv.formats.ncnn.file.vocabulary import MAGIC, PLACEHOLDER, RANK_IDS, Param, size_params
from nnconv.ir import FLOAT32, INPUT, OUTPUT, Graph, Node, Value
from nnconv.tensor import Chunk, Stored, Tensor

FLOAT32_TAG = bytes(4)
FLOAT16_TAG = (0x01306B47).to_bytes(4, "little")
INT8_TAG = (0x000D4B38).to_bytes(4, "little")

_FLOAT16 = np.dtype(np.float16)
_MAX_NAME_BYTES = 245  # of 255, leaving room for a number that makes it unique
_NOT_IN_NAMES = re.compile(r"[\s\x00-\x1f\x7f-\x9f]")


def weight_chunks(
    graph: Graph, fp16: bool, tied: Collection[Tensor] = (), too_large: Collection[Tensor] = ()
) -> list[Chunk]:
    chunks: list[Chunk] = []
    keeps_storage = graph.info.source_format == "ncnn"
    for node in graph:
        if node.op is INPUT and PLACEHOLDER in (params := _input_params(graph, node)):
            chunks.append(bytes(FLOAT32.itemsize * prod(memory_shape(Counts("Input", params)))))
        for tensor, tagged, exact, stored in node.attrs.get("weights", ()):
            if tagged and isinstance(tensor, Decoded):
                stored = tensor.stored
            is_halved = tensor in tied or (fp16 and not exact and tensor not in too_large)
            if stored is not None:
                chunks.append(Stored(stored, stored.dtype))
            elif tensor.dtype.itemsize == 1:
                padding = bytes(-tensor.size % 4)
                chunks += (INT8_TAG if tagged else b"", Stored(tensor, tensor.dtype), padding)
            elif tagged and (is_halved or (keeps_storage and is_float16(tensor))):
                chunks += (FLOAT16_TAG, Stored(tensor, _FLOAT16), bytes(tensor.size % 2 * 2))
            else:
                chunks += (FLOAT32_TAG if tagged else b"", Stored(tensor, FLOAT32))
    return chunks


def blob_names(graph: Graph) -> dict[Value, str]:
    return name_values(graph, clean_name)


def param_text(graph: Graph) -> str:
    layers = [node for node in graph if node.op is not OUTPUT]
    blobs, layer_names = blob_names(graph), UniqueNames(clean_name)
    lines = [str(MAGIC), f"{len(layers)} {len(blobs)}"]
    for node in layers:
        kind, name, params = node.op.name, node.name, node.attrs.get("params", {})
        if node.op is INPUT:
            params = _input_params(graph, node)
            kind = "MemoryData" if PLACEHOLDER in params else kind
        elif not node.op.domain:  # the copies that the `split` pass adds after lowering
            kind, name = "Split", f"{name}_split"
        words = [f"{kind:<24} {layer_names.claim(name):<24} {len(node.inputs)} {len(node.outputs)}"]
        words += [blobs[value] for value in (*node.inputs, *node.outputs)]
        with within(f"layer {node.name!r}"):
            words += [format_param(key, params[key]) for key in sorted(params)]
        lines.append(" ".join(words))
    return "\n".join(lines) + "\n"


def _input_params(graph: Graph, node: Node) -> dict[int, Param]:
    """Free sizes are left out, but for the one that tells the rank, which is -1."""
    if placeholder := graph.info.placeholders.get(node.attrs["port"].source_name):
        return placeholder
    if graph.info.source_format == "ncnn" and node.position in graph.info.detail:
        return graph.info.detail[node.position]
    shape = node.output.type.shape
    sizes = size_params(shape) if shape else {}
    return {key: n for key, n in sizes.items() if n != -1 or key == RANK_IDS[len(sizes)]}


def clean_name(name: str) -> str:
    encoded = _NOT_IN_NAMES.sub("_", name).encode(errors="replace")
    return encoded[:_MAX_NAME_BYTES].decode(errors="ignore") or "_"
