"""Reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.context import OnnxNode, known_ints
from nnconv.formats.onnx.registry import onnx_op
from nnconv.ir import Value
from nnconv.ops import Builder

Reduction = Callable[[Builder, Value, Sequence[int]], Value]


def _plain(kind: str) -> Reduction:
    return lambda build, x, axes: build.reduce(kind, x, axes)


def _log_sum_exp(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    largest = build.reduce("max", x, axes)
    return build.Add(
        build.Log(build.reduce("sum", build.Exp(build.Sub(x, largest)), axes)), largest
    )


_REDUCTIONS: dict[str, Reduction] = {
    **{f"Reduce{kind.title()}": _plain(kind) for kind in ("sum", "mean", "max", "min", "prod")},
    "ReduceL1": lambda build, x, axes: build.reduce("sum", build.Abs(x), axes),
    "ReduceSumSquare": lambda build, x, axes: build.reduce("sum", build.Square(x), axes),
    "ReduceL2": lambda build, x, axes: build.Sqrt(build.reduce("sum", build.Square(x), axes)),
    "ReduceLogSum": lambda build, x, axes: build.Log(build.reduce("sum", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}
_EXACT_ON_INTEGERS = ("Sum", "Max", "Min", "Prod", "L1", "SumSquare")


@onnx_op(*_REDUCTIONS)
def reduce(
    node: OnnxNode,
    build: Builder,
    x: Value,
    given: Value | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    if x.dtype.kind != "f" and node.op_type.removeprefix("Reduce") not in _EXACT_ON_INTEGERS:
        raise UnsupportedError("it rounds its result to an integer")
    if 0 in x.shape:
        raise UnsupportedError("it reduces an empty tensor")
    axes = axes if given is None else known_ints(given, "axes")
    if not axes and not noop_with_empty_axes:
        axes = range(x.rank)
    y = _REDUCTIONS[node.op_type](build, x, axes)
    return y if keepdims else build.squeeze(y, axes)


@onnx_op("ArgMax", "ArgMin")
def arg_extreme(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Value:
    if node.op_type == "ArgMin":
        if x.dtype.kind == "u":
            raise UnsupportedError("it works on unsigned integers")
        x = build.Neg(x)
    y = build.ArgMax(x, axis=ops.normal_axis(axis, x.rank), last=bool(select_last_index))
    return y if keepdims else build.squeeze(y, [axis])


@onnx_op("CumSum")
def cumulative_sum(
    node: OnnxNode, build: Builder, x: Value, given: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    axis = ops.normal_axis(known_ints(given, "axis")[0], x.rank)
    size = x.shape[axis]

    def flipped(x: Value) -> Value:
        return build.slice(x, axis, size - 1, -1, -1) if reverse else x

    y = build.CumSum(flipped(x), axis=axis)
    if exclusive:
        y = build.slice(
            build.Pad(y, pads=ops.replaced(((0, 0),) * x.rank, axis, (1, 0))), axis, 0, size
        )
    return flipped(y)
