"""How a resize weighs source cells, along one axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnconv.ops.define import require

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_COORDINATES = (
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)


class Sampling(NamedTuple):
    """The fields are ONNX's. Modes beyond nearest, linear and cubic are TensorFlow's filters."""

    mode: str
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_ceil"
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    table_steps: int = 0
    """If set, positions are rounded to this many steps per cell, as for a table of weights."""
    window: tuple[float, ...] = (0.0, 1.0)
    """The part of the axis that tf_crop_and_resize reads."""

    def as_call(self) -> tuple[str, list[Any], dict[str, Any]]:
        """For the IR's text."""
        usual = self._field_defaults
        unusual = {key: own for key, own in self._asdict().items() if usual.get(key, own) != own}
        return "Sampling", [self.mode], unusual

    def check(self) -> None:
        modes = ("nearest", "area", "cubic", *_FILTERS)
        for given, known in zip(self, (modes, _COORDINATES, tuple(_ROUNDINGS))):
            require(given in known, f"its sampling has {given!r} for one of {', '.join(known)}")

    def repeats(self, factor: int) -> bool:
        """Whether enlarging by a whole factor just repeats each cell, at any size."""
        if factor > 1 and (
            self.mode not in ("nearest", "area") or self.coordinates == "align_corners"
        ):
            return False
        if factor > 2**10 or self.coordinates == "tf_crop_and_resize":
            return False
        expected = np.repeat(np.eye(5), factor, axis=0)
        return bool(np.allclose(self.matrix(5, 5 * factor), expected, rtol=0, atol=1e-7))

    def positions(self, old: int, new: int, scale: float | None = None) -> Array:
        """Where each new cell lies on the old axis."""
        if self.coordinates == "tf_crop_and_resize":
            start, end = np.array(self.window, np.float32)
            if new == 1:
                return np.array([(start + end) / 2 * (old - 1)])
            steps = np.arange(new, dtype=np.float32) * (end - start) * (old - 1)
            return start * (old - 1) + steps / (new - 1)
        # Sources that state a scale divide by it in float32, which decides the nearest cell.
        is_single = scale and self.mode == "nearest"
        cells: Array = np.arange(new, dtype=np.float32 if is_single else np.float64)
        if self.coordinates == "align_corners":
            return cells * (old - 1) / max(new - 1, 1)
        # Multiplying first keeps ties exact where the ratio of the sizes is the scale.
        top, bottom = (old, new) if scale is None else (1, scale)
        if self.coordinates == "asymmetric":
            return cells * top / bottom
        centres = (cells + 0.5) * top / bottom
        if self.coordinates == "tf_half_pixel_for_nn":
            return centres
        if self.coordinates == "pytorch_half_pixel" and new == 1:
            return cells
        if self.coordinates == "half_pixel_symmetric" and is_single:
            offset = np.float32(old / 2) * (1 - np.float32(new) / (np.float32(bottom) * old))
            return (offset + (np.arange(new) + 0.5) / bottom - 0.5).astype(np.float32)
        if self.coordinates == "half_pixel_symmetric":
            centres += (old - new * top / bottom) / 2
        return centres - 0.5

    def nearest(self, old: int, new: int, scale: float | None = None) -> Array:
        indices = _ROUNDINGS[self.rounding](self.positions(old, new, scale))
        return np.clip(indices, 0, old - 1).astype(np.int64)

    def matrix(self, old: int, new: int, scale: float | None = None) -> Array:
        """(new, old) weights."""
        if self.mode == "nearest":
            return np.equal.outer(self.nearest(old, new, scale), np.arange(old)).astype(np.float32)
        width = old / new if scale is None else 1 / scale
        stretch = max(width, 1) if self.antialias else 1
        margin = 0 if self.exclude_outside else int(6 * stretch)
        cells = np.arange(-margin, old + margin)
        positions = self.positions(old, new, scale)
        if self.coordinates == "tf_crop_and_resize":
            positions = np.clip(positions, 0, old - 1)
        if self.table_steps:
            positions = np.rint(positions * self.table_steps) / self.table_steps
        distance = np.abs(cells - positions[:, None])
        if self.mode == "area":
            weights = np.clip((width + 1) / 2 - distance, 0, min(width, 1))
        elif self.mode == "cubic":
            weights = _cubic(distance / stretch, 0, -self.cubic_a)
        else:
            weights = _FILTERS[self.mode](distance / stretch)
        # Cells beyond the ends repeat the first and last.
        weights = np.add.reduceat(weights, [0, *range(margin + 1, margin + old)], axis=1)
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _cubic(d: Array, b: float, c: float) -> Array:
    """The Mitchell-Netravali family."""
    near = np.polyval([12 - 9 * b - 6 * c, 12 * b + 6 * c - 18, 0, 6 - 2 * b], d)
    far = np.polyval([-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c], d)
    return np.where(d < 1, near, far) * (d < 2) / 6


_FILTERS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda d: np.maximum(1 - d, 0),
    "lanczos3": lambda d: np.sinc(d) * np.sinc(d / 3) * (d < 3),
    "lanczos5": lambda d: np.sinc(d) * np.sinc(d / 5) * (d < 5),
    "gaussian": lambda d: np.exp(-2 * d * d) * (d < 1.5),
    "mitchellcubic": lambda d: _cubic(d, 1 / 3, 1 / 3),
}

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
