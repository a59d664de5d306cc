"""Reading images at computed places."""

from __future__ import annotations

from typing import Literal

from nnconv.ir import Type, Value
from nnconv.ir.types import same_size
from nnconv.ops.define import op, require


@op()
def GridSample(
    x: Value,
    grid: Value,
    *,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Type:
    """Reads x at the places in grid, interpolating by `mode`.

    x is (batch, channel, *space), grid (batch, *new space, axes) and the result (batch, channel,
    *new space). Places run from -1 to 1, with the last axis of x first. With `align_corners` those
    are the centres of the outer cells, otherwise their edges. `padding` says what lies outside.
    """
    require(x.rank == grid.rank > 2, "its grid does not fit the rank of its input")
    same_size(grid.shape[-1], x.rank - 2, "the axes of its grid and its input")
    batch = same_size(x.shape[0], grid.shape[0], "the batches of its grid and its input")
    return Type(x.dtype, (batch, x.shape[1], *grid.shape[1:-1]))
