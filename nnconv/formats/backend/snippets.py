"""What `--snippet` shares among targets. Names and paths appear only as ASCII literals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from nnconv.errors import OptionError
from nnconv.formats.backend.boxes import python_boxes
from nnconv.ir import Graph
from nnconv.ir.model import PLAIN_TYPES

if TYPE_CHECKING:
    from nnconv.api.report import PortReport, Report

_ESCAPED = b'"\\?'  # two question marks can start a trigraph
_FREE_SIZES = {"batch": 1, "height": 224, "width": 224}
_OTHER_FREE_SIZE = 32
_FED_TYPES = PLAIN_TYPES | {"float16", "float64"}


def check_inputs(graph: Graph) -> None:
    for port, value in zip(graph.input_ports, graph.inputs):
        if value.type.shape is None or str(value.type.dtype) not in _FED_TYPES:
            raise OptionError(
                f"there is no snippet for input {port.name!r}, which is {value.type}: "
                "it must be a tensor of plain numbers, of known rank"
            )


def sizes(port: PortReport) -> list[int]:
    shape = port.shape or []
    words = port.layout or ["batch" if axis == 0 else "" for axis in port.axes or range(len(shape))]
    usual = [
        _FREE_SIZES.get(word, _OTHER_FREE_SIZE) if size is None else size
        for size, word in zip(shape, words)
    ]
    return [0 if axis == port.grows else size for axis, size in enumerate(usual)]


def filling(port: PortReport, report: Report) -> int:
    """Zero is a valid id, and the first value of a state."""
    is_mask = report.decoder is not None and "mask" in port.source_name.lower()
    is_data = port.dtype.startswith("float") and port.name not in report.states.values()
    return 1 if is_data or is_mask else 0


def remark(port: PortReport, comment: str, *first: str) -> str:
    free = [str(axis) for axis, size in enumerate(port.shape or ()) if size is None]
    parts = [*first, ", ".join(port.layout or ()), f"free axes: {', '.join(free)}" if free else ""]
    return f"  {comment} {'; '.join(filter(None, parts))}" if any(parts) else ""


def cpp_ending(report: Report, fed: str, result: str) -> Iterator[str]:
    inputs = {port.name: i for i, port in enumerate(report.inputs)}
    if report.states:
        yield "\n    // The next run goes on from these states."
    for i, port in enumerate(report.outputs):
        if port.name in report.states:
            yield f"    {fed.format(inputs[report.states[port.name]])} = {result.format(i)};"
    yield "    return 0;\n}"


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def cpp_literal(text: bytes) -> str:
    characters = (chr(b) if 32 <= b < 127 and b not in _ESCAPED else f"\\{b:03o}" for b in text)
    return f'"{"".join(characters)}"'


def python_array(port: PortReport, value: int) -> str:
    return f"np.{'ones' if value else 'zeros'}({tuple(sizes(port))}, {port.dtype!a})"


def python_inputs(report: Report) -> Iterator[str]:
    yield "# Put your data here, with these element types."
    yield "inputs = {"
    for port in report.inputs:
        array = python_array(port, filling(port, report))
        yield f"    {port.name!a}: {array},{remark(port, '#')}"
    yield "}\n"


def python_results(report: Report) -> Iterator[str]:
    if report.detector:
        yield from python_boxes(report)
        return
    yield "for name, result in outputs.items():"
    yield "    print(ascii(name), result)"
    if report.states:
        yield "\n# The next run goes on from these states."
    for output, fed in report.states.items():
        yield f"inputs[{fed!a}] = outputs[{output!a}]"
