"""The errors that float16 adds in one layer of a trial, and their shares of the whole."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnconv.precision.miniature import mean_square, noise
from nnconv.tensor.half import LARGEST_HALF, Array, rounded

RELATIVE_ERROR = 2.1e-4
"""Of one rounding, as a root mean square."""
LEAST_ERROR = 1.7e-8
"""The same for numbers too small to have all their digits."""
_HEADROOM = 6


class Causes(NamedTuple):
    """A layer's own parts of the variance of an error."""

    arithmetic: float
    storage: float


class Rounding:
    def __init__(self, seed: int, stores_half: bool, adds_half: bool, doubt: float) -> None:
        """Real operands may be `doubt` times as large as the trial's."""
        self.stores_half, self.adds_half = stores_half, adds_half
        self.causes = Causes(0, 0)
        self.overflows = False
        """Whether a partial sum may, though the result does not."""
        self.has_huge_weights = False
        self.logits: tuple[float, Causes] | None = None
        """The mean square of the error that reaches a function such as Sigmoid, and its causes."""
        self._headroom = max(doubt, _HEADROOM)
        self._seed = 16 * seed

    def disturb(self, y: Array, sizes: Array | float, by_arithmetic: bool = False) -> Array:
        """Add errors of these sizes, and of either sign."""
        self._seed += 1
        return self.add(y, np.copysign(sizes, noise(y.shape[1:], self._seed)), by_arithmetic)

    def note_partial_sum(self, largest: float) -> None:
        self.overflows |= largest * self._headroom > LARGEST_HALF

    def note_logits(self, errors: Array) -> None:
        self.logits = mean_square(errors), self.causes

    def store(self, y: Array) -> Array:
        """The errors are the exact twin's, so that no last bit of a sum decides them."""
        return self.add(y, rounded(y[0]) - y[0])

    def add(self, y: Array, errors: Array, by_arithmetic: bool = False) -> Array:
        added = mean_square(errors)
        if not added:
            return y
        share = added / (added + mean_square(y[1] - y[0]))
        arithmetic, storage = self.causes
        arithmetic, storage = arithmetic * (1 - share), storage * (1 - share)
        if by_arithmetic:
            self.causes = Causes(arithmetic + share, storage)
        else:
            self.causes = Causes(arithmetic, storage + share)
        y = y.astype(np.float32)
        y[1] += errors if np.isfinite(errors).all() else np.nan_to_num(errors, posinf=0, neginf=0)
        return y
