"""What a conversion made, and how to feed it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nnconv.ir import CONSTANT, OUTPUT, Graph, Port, Shape, Value
from nnconv.ir.model import Columns, Decoder, Detector, Quantisation
from nnconv.sizes import is_fixed

FORMAT_VERSION = 1
_MAX_PORTS = 12


class PortReport(NamedTuple):
    name: str
    source_name: str
    source_shape: list[int | None] | None
    axes: list[int | None] | None
    """The source axis that each axis holds. None is an added axis; one left out has size 1."""
    dtype: str
    shape: list[int | None] | None
    layout: list[str] | None = None
    """For an image, what each axis counts: batch, channels, depth, height or width."""
    grows: int | None = None
    """For a decoder's past, the axis that has length 0 on the first run and then grows."""


class Report(NamedTuple):
    source: str
    source_format: str
    target_format: str
    files: list[str]
    inputs: list[PortReport]
    outputs: list[PortReport]
    metadata: dict[str, Any]
    source_layers: int
    target_layers: int
    layer_counts: dict[str, int]
    timings: list[tuple[str, float]]
    """(step, seconds), in the order run."""
    notes: list[str]
    constants: list[PortReport]
    """Further outputs, for the source's constants that apps read by name."""
    states: dict[str, str]
    """For each output that is streaming state, the input that takes it on the next run."""
    float32_share: float | None = None
    """The share of the multiply-adds that phones compute in float32, to be right."""
    rewrites: Sequence[tuple[str, int]] = ()
    """(pass, count) for each optional pass, in the order run."""
    decoder: Decoder | None = None
    detector: Detector | None = None
    int8: Quantisation | None = None

    def to_json(self) -> str:
        fields = {"format_version": FORMAT_VERSION, **self._asdict()}
        for key in ("inputs", "outputs", "constants"):
            fields[key] = [port._asdict() for port in getattr(self, key)]
        fields["timings"] = [{"step": step, "seconds": seconds} for step, seconds in self.timings]
        fields["rewrites"] = [{"pass": name, "count": count} for name, count in self.rewrites]
        fields["int8"] = self.int8 and self.int8._asdict()
        fields["decoder"] = self.decoder and self.decoder._asdict()
        fields["detector"] = self.detector and {
            key: own._asdict() if isinstance(own, Columns) else own
            for key, own in self.detector._asdict().items()
        }
        return json.dumps(fields, indent=2) + "\n"

    def port_lines(self, verbose: bool) -> Iterator[str]:
        """How to feed the model, in words."""
        sides = {"input": self.inputs, "output": self.outputs, "constant": self.constants}
        for side, ports in sides.items():
            listed = ports if verbose else ports[:_MAX_PORTS]
            for port in listed:
                yield f"{side:<6} {_port_line(port, self, side == 'output', verbose)}"
            if len(listed) < len(ports):
                yield f"and {len(ports) - len(listed)} more {side}s, which -v lists"
        if any(None in (port.shape or ()) for port in self.inputs):
            yield "? is a free size, which each run takes from its inputs"


def report_of(graph: Graph, files: Sequence[Path]) -> Report:
    """Describe a graph that has just been written."""
    assert graph.target is not None
    info = graph.info
    kinds = [node.op.name for node in graph if node.op not in (OUTPUT, CONSTANT)]
    outputs = list(zip(graph.output_ports, graph.outputs))
    inputs = {port.source_name: port.name for port in graph.input_ports}
    names = {port.source_name: port.name for port in graph.output_ports}
    caches = [own for own in info.caches or () if own.past in inputs and own.present in names]
    states = {port.name: inputs[port.feeds] for port, _ in outputs if port.feeds in inputs}
    states |= {names[cache.present]: inputs[cache.past] for cache in caches}
    axes = {cache.past: cache.axis for cache in caches}
    return Report(
        info.name,
        info.source_format,
        graph.target.name,
        [str(path) for path in files],
        [
            _port_report(port, value, axes.get(port.source_name))
            for port, value in zip(graph.input_ports, graph.inputs)
        ],
        [_port_report(port, value) for port, value in outputs if not port.is_setting],
        info.metadata,
        info.source_layers,
        len(kinds),
        dict(Counter("Split" if kind == "Fanout" else kind for kind in kinds).most_common()),
        info.timings,
        info.notes,
        [_port_report(port, value) for port, value in outputs if port.is_setting],
        states,
        info.float32_share,
        info.rewrite_counts,
        info.decoder and _converted_decoder(info.decoder, inputs, names),
        info.detector and _converted_detector(info.detector, graph.output_ports),
        info.quantisation,
    )


def _converted_decoder(
    decoder: Decoder, inputs: dict[str, str], outputs: dict[str, str]
) -> Decoder:
    """With the converted model's names. A pass may have taken a port away."""
    tokens, logits, mask = (name or "" for name in decoder[:3])
    positions = tuple(inputs[name] for name in decoder.positions if name in inputs)
    return Decoder(inputs.get(tokens), outputs.get(logits), inputs.get(mask), positions)


def _converted_detector(detector: Detector, outputs: list[Port]) -> Detector | None:
    """With the converted model's names and axes."""
    ports = {port.source_name: port for port in outputs}
    found = []
    for columns in filter(None, detector[:3]):
        port = ports.get(columns.output)
        if port is None or columns.axis not in (axes := port.axes or ()):
            return None
        found.append(columns._replace(output=port.name, axis=axes.index(columns.axis)))
    return Detector(found[0], found[1], found[2] if found[2:] else None, detector.has_corners)


def _port_report(port: Port, value: Value, growing: int | None = None) -> PortReport:
    axes = None if port.axes is None else list(port.axes)
    source_shape, shape = _sizes(port.source_shape), _sizes(value.type.shape)
    layout = [port.axis_names.get(a, "1") for a in axes] if axes and port.axis_names else None
    dtype = str(value.type.dtype)
    grows = axes.index(growing) if axes and growing is not None else None
    return PortReport(port.name, port.source_name, source_shape, axes, dtype, shape, layout, grows)


def _sizes(shape: Shape | None) -> list[int | None] | None:
    return None if shape is None else [int(size) if is_fixed(size) else None for size in shape]


def _port_line(port: PortReport, report: Report, is_output: bool, verbose: bool) -> str:
    line = f"{port.name!r}: {port.dtype}[{shape_in_words(port.shape)}]"
    if port.layout:
        line += f" as {', '.join(port.layout)}"
    elif port.axes and port.source_shape and 0 not in port.axes:
        line += " without the batch axis"
    if is_output and port.name in report.states:
        line += f"; state: feed it to {report.states[port.name]!r} on the next run"
    elif port.grows is not None:
        line += f"; state: empty on the first run, then it grows along axis {port.grows}"
    elif not is_output and port.name in report.states.values():
        line += "; state: zeros on the first run"
    if verbose:
        line += f"; in the source {port.source_name!r} [{shape_in_words(port.source_shape)}]"
    return line


def shape_in_words(shape: Sequence[int | None] | None) -> str:
    return "..." if shape is None else ", ".join("?" if n is None else str(n) for n in shape)
