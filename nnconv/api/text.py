"""A graph to and from the IR's text."""

from __future__ import annotations

from pathlib import Path

from nnconv import formats
from nnconv.api.conversion import FilePath
from nnconv.errors import OptionError, UnsupportedError, about
from nnconv.formats.backend.staging import StagedFiles
from nnconv.formats.text.file.parser import parse_text
from nnconv.ir import Graph
from nnconv.ir.graph import require_graph
from nnconv.ir.text.dump import Dump
from nnconv.tensor import write_chunks


def parse(text: str, target: str | None = None) -> Graph:
    """The graph that a text describes. `load` reads one from a file, with its weights.

    With a target, given here or in the text, the passes get the graph exactly as it is written.
    Without one it is a source like any other, which `optimize` lifts for any target.
    """
    if not isinstance(text, str):
        raise OptionError(f"`parse` takes text, not a {type(text).__name__}; `load` reads a file")
    return parse_text(text, target)


def dump(graph: Graph, path: FilePath) -> list[Path]:
    """Write the text, and any large constants to the same name plus `.bin`. Gives the files."""
    require_graph(graph, "dump")
    path = Path(path)
    if format := formats.written_as(path):
        raise OptionError(f"{str(path)!r} names a model for {format.name}; use .nnir for text")
    weights = path.with_name(f"{path.name}.bin") if path.name else path
    with about(graph.info.name):
        made = Dump(graph, weights.name)
        if made.fault:
            hint = "" if graph.target else "; `optimize` turns a source's layers into core ops"
            raise UnsupportedError(f"it cannot be written as text, because {made.fault}{hint}")
        is_in_place = graph.info.is_text and path.exists() and path.samefile(graph.info.path)
        with StagedFiles([] if is_in_place else graph.info.files) as files:
            files.stage(path).write_text(made.text + "\n", encoding="utf-8")
            if made.chunks:
                write_chunks(files.stage(weights, companion=True), made.chunks)
    return files.paths
