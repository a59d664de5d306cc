"""Writes a lowered graph, with the feature masks that its estimate of precision calls for."""

from __future__ import annotations

from pathlib import Path

import networkx as nx

from nnconv.formats.backend.staging import StagedFiles
from nnconv.formats.interface import Protection, WriteOptions
from nnconv.formats.ncnn.file.paths import weights_beside
from nnconv.formats.ncnn.file.tied import halved_tied_weights
from nnconv.formats.ncnn.file.writer import clean_name, param_text, weight_chunks
from nnconv.formats.ncnn.lower.masks import avoid_faulty_kernels, named_layers, protect
from nnconv.ir import Graph
from nnconv.precision.plan import Plan, plan_precision
from nnconv.tensor import Chunk, write_chunks

_SAFE_DEPTH = 2000  # fits in 512 KiB, the stack of a thread on iOS


def write(graph: Graph, path: Path, files: StagedFiles, options: WriteOptions) -> None:
    kept = named_layers(graph, options.keep_fp32, clean_name)
    chosen = options.protect if isinstance(options.protect, Protection) else Protection()
    files.stage(path)
    weights_path = files.stage(weights_beside(path), companion=True)
    written: list[Chunk] | None = None
    plan, tied = Plan(), halved_tied_weights(graph)

    def estimate() -> None:
        nonlocal plan
        assert graph.core is not None
        plan = plan_precision(graph.core)

    if options.protect == "auto":
        # The estimate takes about as long as the weights, and seldom changes them.
        written = weight_chunks(graph, options.fp16, tied)
        too_large = write_chunks(weights_path, written, meanwhile=estimate)
    if options.protect != "none":
        avoid_faulty_kernels(graph)
    protect(graph, plan, chosen, kept)
    if (chunks := weight_chunks(graph, options.fp16, tied)) != written:
        too_large = write_chunks(weights_path, chunks)
    if too_large:
        write_chunks(weights_path, weight_chunks(graph, options.fp16, tied, too_large))

    if len(graph) > _SAFE_DEPTH:
        _note_depth(graph)
    files.resume(path).write_bytes(param_text(graph).encode(errors="surrogateescape"))
    for node in graph:
        if any(weight.tensor in too_large for weight in node.attrs.get("weights", ())):
            graph.info.note(f"the weights of {node.name!r} exceed float16, so they stay float32")


def _note_depth(graph: Graph) -> None:
    """ncnn recurses from an output to the inputs."""
    if (depth := nx.dag_longest_path_length(graph.nx)) > _SAFE_DEPTH:
        graph.info.note(
            f"ncnn recurses through {depth:,} layers of this model, so run it on a thread with "
            f"at least {-(-depth // _SAFE_DEPTH)} MiB of stack"
        )
