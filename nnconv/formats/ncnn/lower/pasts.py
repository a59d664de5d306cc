"""The inputs of a decoder that are empty on its first step."""

from __future__ import annotations

from nnconv.ir import Graph, Size, Value


def growing_pasts(core: Graph) -> dict[Value, int]:
    """The axis along which each grows."""
    axes = {cache.past: cache.axis for cache in core.info.caches or ()}
    return {
        value: port.axes.index(axis)
        for value, port in zip(core.inputs, core.input_ports)
        if port.axes and (axis := axes.get(port.source_name)) is not None
    }


def past_lengths(core: Graph) -> set[Size]:
    return {past.shape[axis] for past, axis in growing_pasts(core).items()}
