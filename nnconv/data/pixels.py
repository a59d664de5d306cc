"""How pixels are prepared for a model."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nnconv.errors import OptionError


class Pixels(NamedTuple):
    """The source takes (pixel - mean) / std, of pixels from 0 to 255.

    With `bgr` it takes blue first, and `mean` and `std` are in that order too.
    """

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    def for_channels(self, count: int) -> tuple[Any, Any]:
        """The mean and std of each channel."""
        for name, numbers in (("mean", self.mean), ("std", self.std)):
            if len(numbers) not in (1, count):
                raise OptionError(f"--{name} has {len(numbers)} numbers for {count} channel(s)")
            if not np.isfinite(numbers).all() or (name == "std" and 0 in numbers):
                raise OptionError(f"--{name} cannot be {', '.join(map(str, numbers))}")
        if self.bgr and count != 3:
            raise OptionError(f"--bgr needs an image of 3 channels, not {count}")
        return np.resize(np.array(self.mean, "f"), count), np.resize(np.array(self.std, "f"), count)

    def prepared(self, raw: Any, axis: int) -> Any:
        """What the source takes for RGB pixels, whose channels lie along `axis`."""
        mean, std = self.for_channels(raw.shape[axis])
        last = np.moveaxis(np.flip(raw, axis) if self.bgr else raw, axis, -1)
        return np.moveaxis((last - mean) / std, -1, axis)

    def raw(self, prepared: Any) -> Any:
        """The inverse of `prepared`, for (batch, channel, *space)."""
        mean, std = self.for_channels(prepared.shape[1])
        pixels = np.moveaxis(np.moveaxis(prepared, 1, -1) * std + mean, -1, 1)
        return np.flip(pixels, 1) if self.bgr else pixels
