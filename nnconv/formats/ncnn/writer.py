"""Serialises a lowered graph, in the spellings that old and new runtimes read alike."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from nnconv import ops
from nnconv.formats.interface import WriteOptions
from nnconv.formats.naming import Names, name_values
from nnconv.formats.ncnn.net import FEATURE_MASK, Param, size_params
from nnconv.formats.staging import StagedFiles
from nnconv.ir import FLOAT32, INT32, Graph, Node
from nnconv.tensor import Chunk, Stored, Tensor, write_chunks

MAGIC = 7767517
ARRAY_BASE = -23300
FLOAT32_TAG = bytes(4)
FLOAT16_TAG = (0x01306B47).to_bytes(4, "little")

_FLOAT16 = np.dtype(np.float16)
_LARGEST = float(np.finfo(np.float32).max)
_FULL_PRECISION = {FEATURE_MASK: 7}  # neither float16 arithmetic, nor float16 or bfloat16 storage
_KEEP_32_BITS = 6  # float16 and bfloat16 storage would destroy int32 ids
_RANK_IDS = {1: 0, 2: 1, 3: 2, 4: 11}
_MAX_NAME_BYTES = 245  # of 255, leaving room for a number that makes it unique
_NOT_IN_NAMES = re.compile(r"[\s\x00-\x1f\x7f-\x9f]")


def write(graph: Graph, path: Path, files: StagedFiles, options: WriteOptions) -> None:
    layers = [node for node in graph if node.op is not ops.Output]
    for node in layers if options.keep_fp32 else ():
        if node.inputs and any(origin.name in options.keep_fp32 for origin in node.origins):
            weights = [weight._replace(exact=True) for weight in node.attrs.get("weights", ())]
            params = node.attrs.get("params", {}) | _FULL_PRECISION
            graph.update(node, attrs={"params": params, "weights": weights})
    files.stage(path).write_bytes(_param_text(graph, layers).encode())
    weights_path = files.stage(path.with_suffix(".bin"), companion=True)
    too_large = write_chunks(weights_path, list(_chunks(layers, options.fp16)))
    if too_large:
        write_chunks(weights_path, list(_chunks(layers, options.fp16, too_large)))
    for node in layers:
        if any(weight.tensor in too_large for weight in node.attrs.get("weights", ())):
            graph.info.note(f"the weights of {node.name!r} exceed float16, so they stay float32")


def _chunks(layers: list[Node], fp16: bool, too_large: Collection[Tensor] = ()) -> Iterator[Chunk]:
    for node in layers:
        for tensor, tagged, exact, stored in node.attrs.get("weights", ()):
            if stored is not None:
                yield Stored(stored, stored.dtype)
            elif tagged and fp16 and not exact and tensor not in too_large:
                yield from (FLOAT16_TAG, Stored(tensor, _FLOAT16), bytes(tensor.size % 2 * 2))
            else:
                yield from (FLOAT32_TAG if tagged else b"", Stored(tensor, FLOAT32))


def _param_text(graph: Graph, layers: list[Node]) -> str:
    blobs, layer_names = name_values(graph, _clean), Names(_clean)
    lines = [str(MAGIC), f"{len(layers)} {len(blobs)}"]
    for node in layers:
        kind, name, params = node.op.name, node.name, node.attrs.get("params", {})
        if node.op is ops.Fanout:
            kind, name = "Split", f"{name}_split"
        elif node.op is ops.Input:
            params = _input_params(graph, node)
        if node.inputs and node.inputs[0].dtype == INT32:
            mask = params.get(FEATURE_MASK)
            params = params | {FEATURE_MASK: _KEEP_32_BITS | (mask if type(mask) is int else 0)}
        words = [f"{kind:<24} {layer_names.claim(name):<24} {len(node.inputs)} {len(node.outputs)}"]
        words += [blobs[value] for value in (*node.inputs, *node.outputs)]
        words += [_spelt(key, params[key]) for key in sorted(params)]
        lines.append(" ".join(words))
    return "\n".join(lines) + "\n"


def _input_params(graph: Graph, node: Node) -> dict[int, Param]:
    """Free sizes are left out, but for the one that tells the rank, which is -1."""
    if graph.info.source_format == "ncnn" and node.position in graph.info.detail:
        return graph.info.detail[node.position]
    shape = node.output.type.shape
    sizes = size_params(shape) if shape else {}
    return {key: n for key, n in sizes.items() if n != -1 or key == _RANK_IDS[len(sizes)]}


def _clean(name: str) -> str:
    encoded = _NOT_IN_NAMES.sub("_", name).encode(errors="replace")
    return encoded[:_MAX_NAME_BYTES].decode(errors="ignore") or "_"


def _spelt(key: int, value: Param) -> str:
    if isinstance(value, str):
        is_word = value[:1].isalpha() and value.isalnum()
        return f"{key}={value}" if is_word else f'{key}="{value}"'
    if isinstance(value, int | float | np.number):
        return f"{key}={_number(value)}"
    return f"{ARRAY_BASE - key}={','.join([str(len(value)), *map(_number, value)])}"


def _number(value: float | np.number) -> str:
    if isinstance(value, int | np.integer):
        return str(int(value))
    # Nine digits give back every float32, and old runtimes misread more.
    return f"{np.float32(min(max(float(value), -_LARGEST), _LARGEST)):.8e}"
