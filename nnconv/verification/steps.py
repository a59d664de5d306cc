"""Inputs for a decoder: several steps of one text, each with the cache of the step before."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnconv.formats.interface import Arrays
from nnconv.ir import Graph
from nnconv.verification import feeds as feeding

_NEW_TOKENS = (5, 1, 3, 1)
_PADDING = 2
"""The position of a token that the mask hides."""


def decoder_steps(
    lifted: Graph, seed: int, run: Callable[[Arrays], Arrays]
) -> list[tuple[Arrays, Arrays]]:
    """The inputs and outputs of each step, from an empty cache on."""
    decoder, caches = lifted.info.decoder, lifted.info.caches or ()
    assert decoder is not None
    steps: list[tuple[Arrays, Arrays]] = []
    cached = 0
    for index, count in enumerate(_NEW_TOKENS):
        shapes = feeding.shapes_for(lifted, count, {})
        feeds = next(feeding.seeded_feeds(lifted, shapes, feeding.RANGES[0], seed + index))
        for past, present, axis in caches:
            if steps:
                feeds[past] = steps[-1][1][present]
            elif axis is not None:
                feeds[past] = feeds[past].take([], axis)
        counted = [name for name in (decoder.tokens, *decoder.positions) if name]
        end = cached + (feeds[counted[0]].shape[-1] if counted else count)
        rows = {name: np.arange(cached, end) for name in decoder.positions}
        rows |= {decoder.mask: np.arange(end) != _PADDING} if decoder.mask else {}
        for name, row in rows.items():
            feeds[name] = np.array(row, feeds[name].dtype, ndmin=feeds[name].ndim)
        steps.append((feeds, run(feeds)))
        cached = end
    return steps
