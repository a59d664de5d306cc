"""`--snippet`: a whole program that loads the converted model and runs it once."""

from __future__ import annotations

from nnconv.api.report import Report
from nnconv.cli.snippets import cpp, python
from nnconv.errors import OptionError
from nnconv.ir import Graph

_WRITERS = {
    ("cpp", "ncnn"): cpp.for_ncnn,
    ("cpp", "onnx"): cpp.for_onnxruntime,
    ("python", "ncnn"): python.for_ncnn,
    ("python", "onnx"): python.for_onnxruntime,
}


def check_target(language: str, target: str) -> None:
    if (language, target) not in _WRITERS:
        raise OptionError(f"there is no snippet for {target}, only for .param and .onnx targets")


def check_inputs(graph: Graph) -> None:
    for port, value in zip(graph.input_ports, graph.inputs):
        if value.type.shape is None or str(value.type.dtype) not in cpp.ELEMENT_TYPES:
            raise OptionError(
                f"there is no snippet for input {port.name!r}, which is {value.type}: "
                "it must be a tensor of plain numbers, of known rank"
            )


def snippet(language: str, report: Report) -> str:
    return "\n".join(_WRITERS[language, report.target_format](report))
