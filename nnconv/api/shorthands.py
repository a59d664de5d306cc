"""The options of a conversion that stand for passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nnconv import formats
from nnconv.errors import OptionError
from nnconv.passes.manager.options import setting
from nnconv.passes.manager.registry import Passes, listed_passes, parse_passes

if TYPE_CHECKING:
    from nnconv.data import Data, DataSource, Pixels

Numbers = float | Sequence[float] | None
WEIGHT_BITS = {"int8": 8, "int4": 4}
BOTH_KINDS = "give either --int8, which quantises the weights too, or --weights"


def pixels_of(mean: Numbers, std: Numbers, bgr: bool) -> Pixels | None:
    if mean is None and std is None and not bgr:
        return None
    from nnconv.data import Pixels

    return Pixels(_numbers("mean", mean, 0), _numbers("std", std, 1), bool(bgr))


def prepared_data(data: DataSource | Data, pixels: Pixels | None = None) -> Data:
    from nnconv.data import Data

    return data if isinstance(data, Data) else Data(data, pixels)


def _numbers(name: str, given: Any, default: float) -> tuple[float, ...]:
    import numpy as np

    try:
        return tuple(np.ravel(default if given is None else given).astype(float).tolist())
    except (TypeError, ValueError):
        raise OptionError(f"{name} must be a number or one for each channel: {given!r}") from None


def with_shorthands(passes: Passes, pixels: Pixels | None, weights: str | None) -> list[Any]:
    chosen = listed_passes(passes)
    if pixels:
        chosen.append("pixels" + "".join(setting(*item) for item in pixels._asdict().items()))
    if weights is not None:
        if weights not in WEIGHT_BITS:
            raise OptionError(f"weights must be 'int8' or 'int4', not {weights!r}")
        chosen.append("weights" + setting("bits", WEIGHT_BITS[weights]))
    return chosen


def with_int8(target: str, passes: Passes, data: object) -> list[Any]:
    """The passes of `--int8` come last, unless the list has its own place for them."""
    if data is None:
        raise OptionError(
            "--int8 needs samples to calibrate on: give them with --data. "
            "--weights int8 needs none, and quantises only the weights"
        )
    goal, passes = formats.target(target), listed_passes(passes)
    if goal.int8 is None:
        able = [own.name for own in formats.targets() if formats.target(own.name).int8]
        raise OptionError(f"--int8 is for {formats.listed(able, 'and')}, not {target}")
    is_listed = any(own.name == "calibrate" for own in parse_passes(passes, goal.default_passes))
    return passes if is_listed else [*passes, "int8"]
