"""Ops that copy elements, in miniature."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.precision.miniature import (
    SAMPLES,
    bounded,
    corner,
    fitted,
    reshaped,
    shrunk,
    sizes_of,
    twins,
)
from nnconv.precision.rules.layer import Layer, rule
from nnconv.sizes import typical
from nnconv.tensor.half import Array


@rule(ops.Identity, ops.Expand, ops.Tile, ops.Resize)
def _same(layer: Layer, **attrs: Any) -> Array:
    return layer[0]


@rule(ops.Pad)
def _pad(layer: Layer, pads: ops.Pads, mode: str, value: float) -> Array:
    """Only channels are padded, since an image has no edges."""
    x, sizes = layer[0], layer.sizes()
    if x.ndim < 3 or x.shape[2] != sizes[1] or pads[1] == (0, 0) or mode != "constant":
        return x
    before, after = (min(typical(n), 2**12) if n else 0 for n in pads[1])
    return np.pad(x, [(0, 0), (0, 0), (before, after), *[(0, 0)] * (x.ndim - 3)])


@rule(ops.Reshape)
def _reshape(layer: Layer, **attrs: Any) -> Array:
    return reshaped(layer[0], layer.sizes(), sizes_of(layer.node.output))


@rule(ops.Transpose)
def _transpose(layer: Layer, perm: Sequence[int]) -> Array:
    return layer[0].transpose(0, *[axis + 1 for axis in perm])


@rule(ops.DepthToSpace, ops.SpaceToDepth)
def _blocks(layer: Layer, block: int, blocks_first: bool) -> Array:
    x, channels = layer[0], layer.sizes()[1]
    if layer.node.op is ops.SpaceToDepth:
        return (
            x
            if blocks_first
            else x[:, :, np.arange(min(channels * block**2, 2**12)) // block**2 % x.shape[2]]
        )
    return x[:, :, : max(channels // block**2, 1)] if blocks_first else x[:, :, :: block**2]


@rule(ops.Concat)
def _concat(layer: Layer, axis: int) -> Array:
    parts = [layer[i] for i in range(len(layer.node.inputs))]
    computed = [x for x, value in zip(parts, layer.node.inputs) if value.const is None] or parts
    sizes = list(bounded([max(each) for each in zip(*[x.shape[1:] for x in computed])]))
    fitting = [fitted(x, ops.replaced(tuple(sizes), axis, x.shape[axis + 1])) for x in parts]
    return np.concatenate(fitting, axis + 1)


def _part(x: Array, axis: int, start: int, count: int, step: int = 1) -> Array:
    return x.take(start + step * np.arange(min(count, x.shape[axis + 1])), axis + 1, mode="wrap")


@rule(ops.Split)
def _split(layer: Layer, axis: int, **attrs: Any) -> list[Array]:
    x, start, parts = layer[0], 0, []
    for value in layer.node.outputs:
        count = sizes_of(value)[axis]
        parts.append(_part(x, axis, start % x.shape[axis + 1], count))
        start += count
    return parts


@rule(ops.Slice)
def _slice(layer: Layer, spans: Sequence[ops.Span]) -> Array:
    x = layer[0]
    for axis, ((start, _, step), count) in enumerate(zip(spans, sizes_of(layer.node.output))):
        held = x.shape[axis + 1]
        x = _part(x, axis, (typical(start) if start else 0) % held, count, step % held)
    return x


@rule(ops.Gather)
def _gather(layer: Layer, axis: int) -> Array:
    """Any rows will do, but special tokens give the largest results, and lie at the ends."""
    table, places = layer.node.inputs[0].const, shrunk(layer[1].shape[1:], SAMPLES)
    if table is None:
        x = layer[0]
    else:
        count = table.shape[axis]
        rows = (range(min(count, 3)), range(count - 1, 2, -max(count // (SAMPLES - 3), 1)))
        parts = [table.slice(axis, each) for each in rows if each]
        x = twins(np.concatenate([corner(part, bounded(part.shape)) for part in parts], axis))
    return x.take(np.arange(prod(places)).reshape(places), axis + 1, mode="wrap")
