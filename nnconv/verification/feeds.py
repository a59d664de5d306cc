"""Inputs to run a model on: seeded and sensible, or the user's own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.interface import Arrays
from nnconv.ir import FLOAT32, Graph, Trait, Value
from nnconv.precision.inputs import likely_input, unstandardised
from nnconv.sizes import evaluate, is_fixed, static

RANGES = ((-1.0, 1.0), (0.0, 1.0), (0.5, 1.5), (0.0, 255.0), (0.0, 0.01))
"""Tried in turn until the source's outputs are finite and depend on the input."""

_INTEGER_RANGES = dict(zip(RANGES, ((1, 100), (0, 2), (1, 2), (1, 4), (0, 1))))
_PIXELS = (0.0, 255.0)
_STANDARD = (-1.7, 1.7)
"""Stands for the inputs that the model's first layers turn into such numbers."""

_UNUSUAL = 16

FREE_SIZES = (64, 224, 16, 512, 1)
"""Tried in turn until the source runs."""


def _table_rows(value: Value) -> int | None:
    """The rows of the smallest table that the value indexes."""
    rows, seen, pending = [], {value}, [value]
    while pending:
        for user, position in pending.pop().uses:
            if user.op is ops.Gather and position == 1:
                rows.append(user.inputs[0].shape[user.attrs["axis"]])
            elif user.op is ops.Cast or Trait.MOVES_DATA in user.op.traits:
                pending += [output for output in user.outputs if output not in seen]
                seen.update(user.outputs)
    return min(filter(is_fixed, rows), default=None)


def ranges_for(lifted: Graph) -> list[tuple[float, float]]:
    """A model's first layers may tell what it takes."""
    ranges = list(RANGES)
    for value in lifted.inputs:
        x = likely_input(value, 0) if value.type.dtype == FLOAT32 else np.ones(1)
        if x.min() >= 0 and 64 < x.max() <= 255:
            ranges.insert(0, _PIXELS)
        elif not 1 / _UNUSUAL < np.abs(x).max() < _UNUSUAL:
            ranges.insert(0, _STANDARD)
    return list(dict.fromkeys(ranges))


def _texture(random: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """Values in [0, 1]: noise on waves, which outlast pooling as the shapes in a picture do."""
    noise = random.random(shape)
    if noise.size < 2**10:
        return noise
    grid = np.ix_(*(np.arange(size) / size for size in shape))
    waves = sum(
        np.sin(sum(x * random.normal(0, pace) for x in grid) + random.uniform(0, 7))
        for pace in (3, 8, 25)
    )
    return 0.25 * noise + 0.75 * (0.5 + waves / 6)


def shapes_for(lifted: Graph, free_size: int, known: Mapping[str, int]) -> list[tuple[int, ...]]:
    """A batch is 1, and `known` has the sizes that the converted model fixes."""
    shapes = [value.shape for value in lifted.inputs]
    sizes = {str(size): free_size for shape in shapes for size in shape if not is_fixed(size)}
    sizes |= dict.fromkeys(map(str, lifted.batch_sizes), 1)
    return [
        static([evaluate(size, sizes | {**known}) for size in shape], "a size") for shape in shapes
    ]


def seeded_feeds(
    lifted: Graph, shapes: list[tuple[int, ...]], bounds: tuple[float, float], seed: int
) -> Iterator[Arrays]:
    """Endless samples, by source name."""
    random = np.random.default_rng(seed)

    def sample(value: Value, name: str, shape: tuple[int, ...]) -> Any:
        if rows := _table_rows(value):
            return random.integers(0, rows, shape)
        if value.dtype.kind == "f":
            x = bounds[0] + (bounds[1] - bounds[0]) * _texture(random, shape)
            return unstandardised(value, x) if bounds == _STANDARD else x
        if "mask" in name.lower() and shape:  # the last quarter is padding
            return np.broadcast_to(np.arange(shape[-1]) < shape[-1] - shape[-1] // 4, shape)
        if value.dtype.kind == "b":
            return random.integers(0, 2, shape)
        # Integers may be divisors, sizes or indices, so the ranges narrow for them too.
        low, high = _INTEGER_RANGES.get(bounds, (0, 100))
        return random.integers(low, high, shape)

    while True:
        yield {
            port.source_name: np.array(sample(value, port.source_name, shape), value.dtype)
            for value, port, shape in zip(lifted.inputs, lifted.input_ports, shapes)
        }
