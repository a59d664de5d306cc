"""Fetches the tensors inside a converted model, as far as it runs."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress
from pathlib import Path

from nnconv import api
from nnconv.errors import NnconvError
from nnconv.ir import Port
from nnconv.verification.converted import Converted
from nnconv.verification.runtime import Arrays


def converted_tensors(
    converted: Converted, feeds: Arrays, names: list[str], scratch: Path
) -> Arrays:
    """All of `names`, which are in running order, or those before the first that fails."""
    with suppress(NnconvError):
        return converted.tensors(feeds, names)
    longest: Arrays = {}

    def fails(count: int) -> bool:
        try:
            longest.update(_run_part(converted, feeds, names[: count + 1], scratch))
        except NnconvError:
            return True
        return False

    if bisect_left(range(len(names)), True, key=fails) == 0 and converted.target == "ncnn":
        # Weights that do not load fail every blob alike, which says nothing of the first.
        return converted.tensors(feeds, names[:1])
    return longest


def _run_part(converted: Converted, feeds: Arrays, names: list[str], scratch: Path) -> Arrays:
    if (graph := getattr(converted, "graph", None)) is None:  # ncnn runs only what is asked for
        return converted.tensors(feeds, names)
    part = graph.copy()
    values = {value.label.name: value for node in part for value in node.outputs if value.label}
    values |= {port.name: value for port, value in zip(part.output_ports, part.outputs)}
    part.set_outputs([values[name] for name in names], [Port(name, name) for name in names])
    part.erase_dead()
    report = api.save(part, scratch / "part.onnx")
    given = {port.name: feeds[port.name] for port in report.inputs}
    return converted.runner.run(converted.runtime, Path(report.files[0]), given, names)
