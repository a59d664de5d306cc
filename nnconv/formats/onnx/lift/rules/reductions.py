"""Reductions."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.context import known_ints
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import INT32, Value
from nnconv.ops import Builder
from nnconv.ops.library import algebra

_EXACT_ON_INTEGERS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "SumSquare")


@onnx_op(*[f"Reduce{kind}" for kind in algebra.REDUCTIONS])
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
    kind = node.op_type.removeprefix("Reduce")
    if x.dtype.kind != "f" and kind not in _EXACT_ON_INTEGERS:
        raise UnsupportedError("it rounds its result to an integer")
    if 0 in x.shape and (x.const is None or node.op_type not in ("ReduceSum", "ReduceProd")):
        raise UnsupportedError("it reduces an empty tensor")
    axes = axes if given is None else known_ints(given, "axes")
    if not axes and not noop_with_empty_axes:
        axes = range(x.rank)
    y = algebra.REDUCTIONS[kind](build, x, axes)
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
        if x.dtype.kind in "iu" and x.dtype.itemsize <= 2:  # negating would wrap round
            x = build.cast(x, INT32)
        if x.dtype.kind == "u":
            raise UnsupportedError("it works on unsigned integers")
        x = build.Neg(x)
    y = build.ArgMax(x, axis=ops.normal_axis(axis, x.rank), last=bool(select_last_index))
    return y if keepdims else build.squeeze(y, [axis])


@onnx_op("CumSum")
def cumulative_sum(
    node: OnnxNode, build: Builder, x: Value, given: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    (axis,) = known_ints(given, "axis")
    return algebra.cumulative_sum(build, x, axis, bool(exclusive), bool(reverse))
