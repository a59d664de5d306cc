"""The size against which each element's error counts, so that large values hide no small ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnconv.verification.differences import SMALLEST_SCALE, whole_scale
from nnconv.verification.makeup import NO_CHANNEL, Kind, along, with_fields

_MANY = 16
"""So many values do not all pass near zero by chance."""
_FAINTEST_GAIN = 1e-4
"""Beside the largest value of its part. The weights of a fainter channel may be subnormal."""
_TAIL = 0.1


class Noise(NamedTuple):
    """How far rounding keeps small values from being judged on their own size alone."""

    headroom: float
    """The scale of a small part, as a multiple of its size."""
    faint_headroom: float
    """The same for a faint channel or probability, whose tail magnifies a logit's error."""
    floor: float
    """The least scale of a channel, as a share of what it could reach."""
    sparse_floor: float
    """The same for a channel of few values, or mostly zeros."""
    cancelled: float
    """The least scale of a sum, as a share of its gain."""
    sparse_cancelled: float
    """The same for a part of few values, or mostly zeros."""


SINGLE = Noise(1, 1, floor=0.02, sparse_floor=0.1, cancelled=0.01, sparse_cancelled=0.05)
HALF = Noise(2, 4, floor=0.001, sparse_floor=1, cancelled=0.05, sparse_cancelled=0.25)


def scales(makeup: Any, want: Any, noise: Noise, others: Sequence[Any] = ()) -> Any:
    """An array that broadcasts to `want`. `others` are the same tensor for other inputs."""
    with np.errstate(over="ignore"):
        sizes = np.abs(np.stack([want, *others]).astype(np.float32, copy=False))
    sizes[~np.isfinite(sizes)] = 0
    makeup = _with_channels(makeup, sizes)
    alike = (0, *[axis + 1 for axis, size in enumerate(makeup.shape) if size == 1])
    rows, index = _distinct(makeup.ravel())
    peaks = np.zeros(rows.size, np.float32)
    np.maximum.at(peaks, index, sizes.max(alike).ravel())
    counts = np.bincount(index) * (sizes.size // index.size)
    live = np.bincount(index, np.count_nonzero(sizes, alike).ravel())
    own = _own_scales(rows, peaks, counts, live, noise)
    # No scale is above the whole output's, but for an output that lies wholly in a tail.
    most = whole_scale(want)
    if Kind.SUM not in rows["kind"]:
        most = max(most, min(noise.headroom * most, _TAIL))
    return own.clip(SMALLEST_SCALE, most)[index].reshape(makeup.shape)


def _own_scales(rows: Any, peaks: Any, counts: Any, live: Any, noise: Noise) -> Any:
    """Each row of a makeup stands for `counts` values, of which `live` are not zero."""
    part, channel, gain, kind = (rows[name] for name in rows.dtype.names)
    is_sum = kind == Kind.SUM

    def is_sparse(groups: Any) -> Any:
        enough = np.maximum(_MANY, np.bincount(groups, counts) / 2)
        return (np.bincount(groups, live) < enough)[groups]

    # Within a part, the element that is largest for its gain shows what the others could reach.
    # Probabilities with unlike factors are unlike things, such as boxes in pixels and scores.
    decade = np.log10(gain, out=np.zeros_like(gain), where=~is_sum & (gain > 0)).astype(np.int32)
    peers = _numbered(part, decade)
    drive = _largest(peers, np.divide(peaks, np.where(gain > 0, gain, np.inf), dtype=np.float64))
    as_probability = np.maximum(drive, np.minimum(noise.faint_headroom * drive, 1))
    reach = gain * np.where(is_sum, noise.headroom * drive, as_probability)

    channels = _numbered(part, channel)
    floor = reach * np.where(is_sparse(channels), noise.sparse_floor, noise.floor)
    own = np.clip(noise.faint_headroom * _largest(channels, peaks), floor, reach)

    cancelled = gain * np.where(is_sparse(part), noise.sparse_cancelled, noise.cancelled)
    least = np.maximum(cancelled, _FAINTEST_GAIN * _largest(part, peaks))
    return np.where(is_sum, np.maximum(own, least), own)


def _distinct(makeup: Any) -> tuple[Any, Any]:
    """(rows, index) with `rows[index] == makeup`: one row for each channel, if that will do."""
    numbers = _numbered(makeup["part"], makeup["channel"])
    index = (np.cumsum(np.bincount(numbers) > 0) - 1)[numbers]
    places = np.zeros(index.max() + 1, np.intp)
    places[index] = np.arange(index.size)
    rows = makeup[places]
    if all(np.array_equal(rows[name][index], makeup[name]) for name in ("gain", "kind")):
        return rows, index
    return makeup, np.arange(index.size)


def _with_channels(makeup: Any, sizes: Any) -> Any:
    """Where the graph shows no channels, they lie along the axis that has the faintest slice."""
    is_unknown = makeup["channel"] == NO_CHANNEL
    shape = sizes.shape[1:]
    if not is_unknown.any() or not shape:
        return makeup

    def merit(axis: int) -> tuple[bool, float]:
        peaks = sizes.max(tuple(other for other in range(sizes.ndim) if other != axis + 1))
        has_many = peaks.size > 1 and sizes.size >= _MANY * peaks.size
        return has_many, -peaks.min(initial=np.inf, where=peaks > 0)

    axis = max(range(len(shape)), key=merit)
    places = along(axis, len(shape), np.arange(shape[axis]) + makeup["channel"].max() + 1)
    return with_fields(makeup, channel=np.where(is_unknown, places, makeup["channel"]))


def _numbered(part: Any, member: Any) -> Any:
    """One small number for each member of each part."""
    member = member - member.min()
    counts = np.zeros(part.max() + 1, member.dtype)
    np.maximum.at(counts, part, member + 1)
    return (counts.cumsum() - counts)[part] + member


def _largest(groups: Any, values: Any) -> Any:
    """For each element, the largest value of its group."""
    largest = np.zeros(groups.max() + 1, values.dtype)
    np.maximum.at(largest, groups, values)
    return largest[groups]
