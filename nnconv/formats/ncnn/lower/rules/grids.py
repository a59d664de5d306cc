"""GridSample, on a grid that avoids the places where ncnn's layer differs."""

from __future__ import annotations

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.ncnn.lower.net import Net, decomposes, lowers
from nnconv.formats.ncnn.lower.rules.movement import permute
from nnconv.ir import Node, Value
from nnconv.ops.grids import GridSample
from nnconv.rewrite import Replacement
from nnconv.sizes import at_most, fixed

_MODES = {"linear": 1, "cubic": 3}
_PADDINGS = {"zeros": 1, "border": 2}
_COORDINATES_FIRST = 3


@decomposes(GridSample)
def one_grid_at_a_time(node: Node, build: ops.Builder) -> Replacement:
    if node.output.shape[0] == 1:
        return None
    ones = [1] * fixed(node.output.shape[0], "the number of images")
    pairs = zip(*[build.split(value, 0, ones) for value in node.inputs])
    return build.concat([build.like(node, *pair) for pair in pairs], 0)


@decomposes(GridSample)
def rounded_and_reflected(node: Node, build: ops.Builder) -> Replacement:
    """ncnn rounds halves up instead of to even, and reflects only once."""
    (x, grid), attrs = node.inputs, node.attrs
    is_nearest, reflects = attrs["mode"] == "nearest", attrs["padding"] == "reflection"
    if attrs["mode"] == "cubic" or not (is_nearest or reflects):
        return None
    if not is_nearest:
        grid = build.Sub(build.Abs(build.Sub(build.Mod(build.Sub(grid, 1), 4), 2)), 1)
        return build.like(node, x, grid, padding="border")
    sizes = build.slice(build.shape_of(x, grid.dtype), 0, x.rank - 1, 1, -1)
    if attrs["align_corners"]:
        span = build.Sub(sizes, 1)
        cells = build.Round(build.Mul(build.Mul(build.Add(grid, 1), 0.5), span))
        grid = build.Sub(build.Div(build.Mul(cells, 2), build.Max(span, 1)), 1)
    else:
        cells = build.Round(build.Mul(build.Sub(build.Mul(build.Add(grid, 1), sizes), 1), 0.5))
        grid = build.Sub(build.Div(build.Add(build.Mul(cells, 2), 1), sizes), 1)
    return build.like(node, x, grid, mode="linear")


@lowers(GridSample)
def grid_sample(
    net: Net, node: Node, x: Value, grid: Value, mode: str, padding: str, align_corners: bool
) -> Value:
    if x.rank not in (4, 5) or padding not in _PADDINGS or (mode == "cubic" and x.rank == 5):
        raise UnsupportedError(
            f"ncnn has no exact {mode} sampling of {x.rank - 2} axes with {padding} padding"
        )
    blobs = [net.blob(value, value.shape[1:]) for value in (x, grid)]
    params = {0: _MODES[mode], 1: _PADDINGS[padding], 2: int(align_corners)}
    if not at_most(x.rank - 2, grid.shape[1]):
        # Off x86, ncnn makes room for as many coordinates as the grid's outermost axis is long.
        blobs[1] = permute(net, blobs[1], (x.rank - 2, *range(x.rank - 2)))
        params[_COORDINATES_FIRST] = 1
    return net.layer("GridSample", blobs, node.output.shape[1:], params)
