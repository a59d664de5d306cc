"""ncnn as a source."""

from pathlib import Path

from nnconv.formats.interface import ReadOptions
from nnconv.formats.ncnn.file.reader import read_graph
from nnconv.formats.ncnn.lift.inputs import guess_input_types
from nnconv.formats.ncnn.lift.lifting import lift
from nnconv.ir import Graph

__all__ = ["lift", "read"]


def read(path: Path, options: ReadOptions) -> Graph:
    graph = read_graph(path)
    guess_input_types(graph)
    return graph
