"""Pairs a converted model's inputs and outputs with the source's, from the two files alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnconv import api, formats
from nnconv.blame import blaming
from nnconv.errors import MismatchError, UnsupportedError
from nnconv.formats.interface import Arrays, Format
from nnconv.ir import Graph, Port
from nnconv.sizes import is_fixed
from nnconv.verification.converted import Converted


class Link(NamedTuple):
    source_name: str
    name: str
    axes: tuple[int | None, ...] | None

    def arranged(self, array: Any) -> Any:
        """A source tensor as the converted model holds it, if the axes it lacks have size 1."""
        kept = [axis for axis in self.axes or () if axis is not None]
        if self.axes is None or max(kept, default=-1) >= array.ndim:
            return array
        dropped = [axis for axis in range(array.ndim) if axis not in kept]
        if any(array.shape[axis] != 1 for axis in dropped):
            raise MismatchError(
                f"the converted model takes {self.source_name!r} one sample at a time"
            )
        sizes = [1 if axis is None else array.shape[axis] for axis in self.axes]
        return array.transpose(dropped + kept).reshape(sizes)


class Wiring(NamedTuple):
    io_layout: str
    inputs: list[Link]
    outputs: list[Link]

    def feeds(self, converted: Converted, arrays: Arrays) -> Arrays:
        for name, change in converted.input_changes:
            with blaming(f"`from_old` for input {name!r}"):
                arrays = {**arrays, name: change(arrays[name])}
        dtypes = {port.name: port.dtype for port in converted.contents.inputs}
        feeds = {}
        for link in self.inputs:
            array = link.arranged(arrays[link.source_name])
            if link.axes is None and converted.format.lacks_batch_axis and array.shape[:1] == (1,):
                array = array[0]  # a tensor of any rank, which has no batch axis either
            feeds[link.name] = np.array(array, dtypes[link.name], order="C")
        return feeds


def plain(name: str) -> str:
    """A name with what targets replace in names taken out."""
    return re.sub(r"[^!-~]", "_", name)[:245]


def _linked(
    ports: Sequence[Port], names: Sequence[str], others: Sequence[str], side: str
) -> list[Link]:
    """By name under any scheme, else in order. An output may also be found among `others`."""
    others = others if len(ports) != len(names) else ()
    by_plain = {plain(name): name for name in (*others, *names)} | {name: name for name in names}
    schemes = [
        [[port.name, plain(port.name)] for port in ports],
        [[plain(port.aliases.get("keras2ncnn", f"{port.name}_blob"))] for port in ports],
        [[f"{side}{index}"] for index in range(len(ports))],
    ]
    for scheme in schemes:
        found = [next((by_plain[n] for n in own if n in by_plain), None) for own in scheme]
        if None not in found and len(set(found)) == len(found):
            return [Link(p.source_name, str(name), p.axes) for p, name in zip(ports, found)]
    if len(ports) != len(names):
        wanted = [port.source_name for port in ports]
        raise MismatchError(
            f"its {side}puts {list(names)} cannot be paired with the source's {wanted}"
        )
    return [Link(port.source_name, name, port.axes) for port, name in zip(ports, names)]


def _expected_ports(source: Graph, target: Format, io_layout: str) -> Sequence[list[Port]]:
    try:
        return api.target_ports(source, target.name, io_layout)
    except UnsupportedError:
        if not target.lacks_batch_axis:
            raise
    # Another tool converted what nnconv cannot. They all leave out the batch axis.
    return [
        [p._replace(axes=p.axes[1:]) if p.has_batch and p.axes and p.axes[1:] else p for p in side]
        for side in api.target_ports(source, formats.INTERCHANGE.name, io_layout)
    ]


def wirings(source: Graph, converted: Converted) -> list[Wiring]:
    """Each way in which the model may take and give images, the likeliest first."""
    usual = formats.target(converted.format.name).default_io_layout
    found: list[Wiring] = []
    for io_layout in sorted(("native", "source"), key=lambda layout: layout != usual):
        inputs, outputs = _expected_ports(source, converted.format, io_layout)
        settings = {port.source_name for port in outputs if port.is_setting}
        links = _linked(outputs, converted.contents.outputs, list(converted.contents.layers), "out")
        wiring = Wiring(
            io_layout,
            _linked(inputs, [port.name for port in converted.contents.inputs], (), "in"),
            [link for link in links if link.source_name not in settings],
        )
        if all(wiring[1:] != other[1:] for other in found):
            found.append(wiring)
    return sorted(found, key=lambda wiring: fixed_sizes(source, converted, wiring) is None)


def fixed_sizes(source: Graph, converted: Converted, wiring: Wiring) -> dict[str, int] | None:
    """The free sizes that the converted model fixes, or None if its inputs cannot be so wired."""
    shapes = {port.source_name: v.type.shape for port, v in zip(source.input_ports, source.inputs)}
    declared = {port.name: port.shape for port in converted.contents.inputs}
    sizes = {}
    for link in wiring.inputs:
        shape, own, axes = shapes.get(link.source_name), declared[link.name], link.axes or ()
        if shape is None or own is None or len(own) != len(axes):
            continue
        for axis, size in zip(axes, own):
            if axis is not None and size is not None:
                if is_fixed(shape[axis]) and shape[axis] != size:
                    return None
                sizes[str(shape[axis])] = size
    return sizes
