"""How far two tensors are apart."""

from __future__ import annotations

from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

SMALLEST_SCALE = 1e-6
_MAX_ORDERED_AXES = 5
_SAMPLED_ELEMENTS = 2**10


class Difference(NamedTuple):
    error: float
    """The largest difference, each over its scale; infinite for a wrong shape or NaN."""
    largest: float
    cosine: float
    fault: str = ""


def is_comparable(got: Any, want: Any) -> bool:
    return bool(got.shape == want.shape and want.size and want.dtype.kind in "fiub")


def whole_scale(want: Any) -> float:
    """The largest finite magnitude."""
    sizes = np.abs(want, dtype=np.float64)
    return float(sizes.max(initial=SMALLEST_SCALE, where=np.isfinite(sizes)))


def errors(got: Any, want: Any, scale: Any) -> Any:
    """Of each element; 0 where the reference is not finite."""
    with np.errstate(all="ignore"):
        apart = np.abs(np.subtract(got, want, dtype=np.float64))
        return np.where(np.isfinite(want), apart / scale, 0)


def difference(got: Any, want: Any, scale: Any = None) -> Difference:
    """Without a `scale` for each element, all are judged on that of the largest."""
    if got.shape != want.shape:
        return Difference(
            np.inf, np.inf, np.nan, f"shape {list(got.shape)}, not {list(want.shape)}"
        )
    if want.dtype.kind not in "fiub":
        is_same = np.array_equal(got, want)
        return (
            Difference(0, 0, 1) if is_same else Difference(np.inf, np.inf, np.nan, "other values")
        )
    finite = np.isfinite(want)
    a, b = got[finite].astype(np.float64), want[finite].astype(np.float64)
    if not np.isfinite(a).all():
        return Difference(np.inf, np.inf, np.nan, "NaN or infinity where the source is finite")
    largest = float(np.abs(a - b).max(initial=0))
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    cosine = float(a @ b / norms) if norms else float(not largest)
    error = largest / whole_scale(b) if scale is None else errors(got, want, scale).max(initial=0)
    return Difference(float(error), largest, cosine)


def in_closest_order(got: Any, want: Any) -> tuple[Any, Any]:
    """A file does not say in which axis order it holds an inner tensor, so take the best."""
    want = want.squeeze()
    if got.size != want.size:
        return got.squeeze(), want
    orders = (
        permutations(range(want.ndim)) if want.ndim <= _MAX_ORDERED_AXES else [range(want.ndim)]
    )
    flat = got.ravel()
    sample = np.random.default_rng(0).integers(
        0, max(flat.size, 1), min(flat.size, _SAMPLED_ELEMENTS)
    )

    def distance(view: Any) -> float:
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.abs(view.flat[sample].astype(np.float64) - flat[sample])).sum()

    want = min((want.transpose(order) for order in orders), key=distance)
    return flat.reshape(want.shape), want
