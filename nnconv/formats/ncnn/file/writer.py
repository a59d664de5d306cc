"""Serialises a lowered graph, in the spellings that old and new runtimes read alike."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.backend.naming import Names, name_values
from nnconv.formats.backend.staging import StagedFiles
from nnconv.formats.interface import Protection, WriteOptions
from nnconv.formats.ncnn.file.param import spelt
from nnconv.formats.ncnn.file.paths import weights_beside
from nnconv.formats.ncnn.file.storage import Decoded, is_float16
from nnconv.formats.ncnn.file.vocabulary import MAGIC, RANK_IDS, Param
from nnconv.formats.ncnn.lower.masks import named_layers, protect
from nnconv.formats.ncnn.lower.net import size_params
from nnconv.ir import FLOAT32, Graph, Node
from nnconv.precision.plan import Plan, plan_precision
from nnconv.tensor import Chunk, Stored, Tensor, write_chunks

FLOAT32_TAG = bytes(4)
FLOAT16_TAG = (0x01306B47).to_bytes(4, "little")

_FLOAT16 = np.dtype(np.float16)
_SAFE_DEPTH = 2000  # fits in 512 KiB, the stack of a thread on iOS
_MAX_NAME_BYTES = 245  # of 255, leaving room for a number that makes it unique
_NOT_IN_NAMES = re.compile(r"[\s\x00-\x1f\x7f-\x9f]")


def write(graph: Graph, path: Path, files: StagedFiles, options: WriteOptions) -> None:
    kept = named_layers(graph, options.keep_fp32, _clean)
    chosen = options.protect if isinstance(options.protect, Protection) else Protection()
    files.stage(path)
    weights_path = files.stage(weights_beside(path), companion=True)
    written: list[Chunk] | None = None
    plan = Plan()

    def estimate() -> None:
        nonlocal plan
        assert graph.core is not None
        plan = plan_precision(graph.core)

    if options.protect == "auto":
        # The estimate takes about as long as the weights, and seldom changes them.
        written = _chunks(graph, options.fp16)
        too_large = write_chunks(weights_path, written, meanwhile=estimate)
    protect(graph, plan, chosen, kept)
    if (chunks := _chunks(graph, options.fp16)) != written:
        too_large = write_chunks(weights_path, chunks)
    if too_large:
        write_chunks(weights_path, _chunks(graph, options.fp16, too_large))

    layers = [node for node in graph if node.op is not ops.Output]
    if len(layers) > _SAFE_DEPTH:
        _note_depth(graph, layers)
    files.resume(path).write_bytes(_param_text(graph, layers).encode(errors="surrogateescape"))
    for node in layers:
        if any(weight.tensor in too_large for weight in node.attrs.get("weights", ())):
            graph.info.note(f"the weights of {node.name!r} exceed float16, so they stay float32")


def _note_depth(graph: Graph, layers: list[Node]) -> None:
    """ncnn recurses from an output to the inputs."""
    depths: dict[Node, int] = {}
    for node in layers:
        depths[node] = 1 + max((depths[value.producer] for value in node.inputs), default=0)
    if (depth := max(depths.values())) > _SAFE_DEPTH:
        graph.info.note(
            f"ncnn recurses through {depth:,} layers of this model, so run it on a thread with "
            f"at least {-(-depth // _SAFE_DEPTH)} MiB of stack"
        )


def _chunks(graph: Graph, fp16: bool, too_large: Collection[Tensor] = ()) -> list[Chunk]:
    chunks: list[Chunk] = []
    keeps_storage = graph.info.source_format == "ncnn"
    for node in graph:
        for tensor, tagged, exact, stored in node.attrs.get("weights", ()):
            if tagged and isinstance(tensor, Decoded):
                stored = tensor.stored
            is_halved = fp16 and not exact and tensor not in too_large
            if stored is not None:
                chunks.append(Stored(stored, stored.dtype))
            elif tagged and (is_halved or (keeps_storage and is_float16(tensor))):
                chunks += (FLOAT16_TAG, Stored(tensor, _FLOAT16), bytes(tensor.size % 2 * 2))
            else:
                chunks += (FLOAT32_TAG if tagged else b"", Stored(tensor, FLOAT32))
    return chunks


def _param_text(graph: Graph, layers: list[Node]) -> str:
    blobs, layer_names = name_values(graph, _clean), Names(_clean)
    lines = [str(MAGIC), f"{len(layers)} {len(blobs)}"]
    for node in layers:
        kind, name, params = node.op.name, node.name, node.attrs.get("params", {})
        if node.op is ops.Fanout:
            kind, name = "Split", f"{name}_split"
        elif node.op is ops.Input:
            params = _input_params(graph, node)
        words = [f"{kind:<24} {layer_names.claim(name):<24} {len(node.inputs)} {len(node.outputs)}"]
        words += [blobs[value] for value in (*node.inputs, *node.outputs)]
        try:
            words += [spelt(key, params[key]) for key in sorted(params)]
        except UnsupportedError as error:
            raise UnsupportedError(f"layer {node.name!r}: {error}") from None
        lines.append(" ".join(words))
    return "\n".join(lines) + "\n"


def _input_params(graph: Graph, node: Node) -> dict[int, Param]:
    """Free sizes are left out, but for the one that tells the rank, which is -1."""
    if graph.info.source_format == "ncnn" and node.position in graph.info.detail:
        return graph.info.detail[node.position]
    shape = node.output.type.shape
    sizes = size_params(shape) if shape else {}
    return {key: n for key, n in sizes.items() if n != -1 or key == RANK_IDS[len(sizes)]}


def _clean(name: str) -> str:
    encoded = _NOT_IN_NAMES.sub("_", name).encode(errors="replace")
    return encoded[:_MAX_NAME_BYTES].decode(errors="ignore") or "_"
