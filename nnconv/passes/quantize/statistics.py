"""What calibration remembers of a tensor, in memory that does not depend on the samples' number."""

from __future__ import annotations

import numpy as np

from nnconv.passes.quantize.plan import Array

_MAX_CORRELATED = 4096
_ROWS_AT_ONCE = 512


class Statistics:
    """Each array has a number for each channel."""

    def __init__(self, axis: int, channels: int, correlates: bool) -> None:
        self.axis = axis
        self.low, self.high = np.zeros((2, channels), np.float32)
        self.second_peak = np.zeros(channels, np.float32)
        """The peak if the sample that has the largest were left out."""
        self.places = 0
        """How many numbers of each channel the peaks were taken from."""
        self.rows = 0
        """How many of those the moments were taken from."""
        self.ratios = np.ones(channels, np.float32)
        """The channels are divided by these before they are quantised."""
        self.headroom = 1.0
        """The quantised range over the one that was seen."""
        self._sums = np.zeros((3, channels))
        self._origin = np.zeros(channels, np.float32)
        self._pending: list[Array] = []
        is_affordable = correlates and channels <= _MAX_CORRELATED
        self._products = np.zeros((channels, channels), np.float32) if is_affordable else None

    def add(self, low: Array, high: Array, rows: Array, places: int) -> None:
        """One sample's extremes, and the channels at some of its places."""
        self.second_peak = np.maximum(self.second_peak, np.minimum(self.peak, np.fmax(high, -low)))
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        if not self.rows and len(rows):
            self._origin = rows.mean(0)  # sums about it keep their digits
        self.places, self.rows = self.places + places, self.rows + len(rows)
        shifted = rows - self._origin
        self._sums += shifted.sum(0), np.square(shifted).sum(0), np.count_nonzero(rows, 0)
        if self._products is not None:
            self._pending.append(shifted)
            if sum(map(len, self._pending)) >= _ROWS_AT_ONCE:
                self._flush()

    def _flush(self) -> None:
        if self._pending and self._products is not None:
            rows, self._pending = np.concatenate(self._pending), []
            self._products += rows.T @ rows

    def divide(self, factors: Array) -> None:
        """Follow a tensor whose channels have been divided by these."""
        self._flush()
        for own in (self.low, self.high, self.second_peak, self._origin):
            own /= factors
        self._sums[:2] /= factors, np.square(factors)
        if self._products is not None:
            self._products /= np.outer(factors, factors)

    @property
    def peak(self) -> Array:
        return np.maximum(self.high, -self.low)

    @property
    def _means(self) -> Array:
        return self._sums / max(self.rows, 1)

    @property
    def mean(self) -> Array:
        return self._origin + self._means[0]

    @property
    def variance(self) -> Array:
        return np.maximum(self._means[1] - np.square(self._means[0]), 0)

    @property
    def nonzero_share(self) -> Array:
        return self._means[2]

    def covariance(self) -> Array | None:
        self._flush()
        if self._products is None:
            return None
        return self._products / max(self.rows, 1) - np.outer(self._means[0], self._means[0])
