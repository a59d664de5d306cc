"""The measure for a model whose integers round what its source computes, or the other way round.

Single elements may then be far off, so each part of an output is judged by its root mean square
error over all samples, as a share of its own root mean square. Unlike a cosine, that also shows a
wrong scale.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnconv.formats import source_format
from nnconv.formats.interface import Quantised
from nnconv.ir import Graph
from nnconv.verification.converted import Converted
from nnconv.verification.differences import SMALLEST_SCALE, is_comparable
from nnconv.verification.judge import OutputCheck

QUANTISED_TOLERANCE = 0.2
"""A cosine of 0.98, or 4% of an output of integers."""


def rounds_differently(source: Graph, converted: Converted) -> bool:
    """Not for a copy of a quantised model, or for floats made of quantised weights alone."""
    format = source_format(source)
    parts = set(filter(None, map(format.quantised_part, source)))
    if format.name == converted.format.name:
        return converted.contents.is_quantised and not parts
    return converted.contents.is_quantised or Quantised.ACTIVATIONS in parts


def pooled(samples: Sequence[Sequence[OutputCheck]]) -> list[OutputCheck]:
    """Each output on its worst sample, with the error of all the samples."""
    return [_pooled(checks) for checks in zip(*samples)]


def _pooled(checks: Sequence[OutputCheck]) -> OutputCheck:
    if faulty := [check for check in checks if check.difference.fault]:
        return faulty[0]
    checks = [own for own in checks if is_comparable(own.got, own.expected)] or checks
    worst = max(checks, key=lambda check: check.difference.largest)
    if not is_comparable(worst.got, worst.expected):
        return worst
    parts = max(int(_parts(check).max()) for check in checks) + 1
    counts, errors, sizes = np.sum([_squares(check, parts) for check in checks], axis=0)
    sizes = np.maximum(sizes, np.maximum(counts, 1) * SMALLEST_SCALE**2)
    scale = np.sqrt(sizes / np.maximum(counts, 1))[_parts(worst)]
    error = float(np.sqrt(errors / sizes).max())
    return worst._replace(difference=worst.difference._replace(error=error), scale=scale)


def _parts(check: OutputCheck) -> Any:
    return np.zeros(check.got.shape, int) if check.makeup is None else check.makeup["part"]


def _squares(check: OutputCheck, parts: int) -> Any:
    """For each part: how many elements it has, and the squares of their errors and sizes."""
    finite = np.isfinite(check.expected)
    got, want = (x[finite].astype(np.float64) for x in (check.got, check.expected))
    ones = np.ones(want.shape)
    terms = (
        [(got - want) ** 2, want**2] if check.expected.dtype.kind == "f" else [got != want, ones]
    )
    return np.array([np.bincount(_parts(check)[finite], term, parts) for term in (ones, *terms)])
