"""Finds the layers that float16 would make wrong, and not just less precise."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

import numpy as np

from nnconv import ops
from nnconv.ir import BOOL, Node, Trait, Value
from nnconv.precision.miniature import MAX_ELEMENTS, corner, peak, shrunk
from nnconv.tensor.half import LARGEST_HALF, LARGEST_WHOLE_HALF

_WITHIN_ONE = {ops.Sigmoid, ops.HardSigmoid, ops.Tanh, ops.Erf, ops.Sin, ops.Cos, ops.Softmax}
_WITHIN_ONE |= {ops.L2Normalize}
_GROWING = {ops.Square, ops.Exp, ops.Pow}
_KEEPING = {ops.Abs, ops.Neg, ops.Relu, ops.LeakyRelu, ops.Floor, ops.Ceil, ops.Round, ops.Trunc}
_KEEPING |= {ops.Cast, ops.Max, ops.Min, ops.MaxPool, ops.AveragePool, ops.GlobalPool, ops.Resize}
_KEEPING |= {ops.Clip, ops.Pad, ops.Gather}
_STEPS = {ops.Floor, ops.Ceil, ops.Round, ops.Trunc, ops.Greater, ops.Sin, ops.Cos, ops.Tan}
_STEPS |= {ops.Softmax, ops.LayerNorm, ops.GroupNorm}
"""Their results depend on an operand's last digits, however large it is."""
_STEEP = {ops.Log: 0, ops.Reciprocal: 0, ops.Pow: 0, ops.Div: 1}
"""They magnify this operand where it is tiny, as a sum with an epsilon is."""
_MIXING = {ops.Dense, ops.Gemm, ops.Conv, ops.ConvTranspose, ops.Activated, ops.MatMul}
_MIXING |= {ops.RowProducts, ops.Attention, ops.MultiHeadAttention, ops.Recurrent}
_MIXING |= {ops.PackedDense, ops.PackedRecurrent}


def beyond_half(order: Iterable[Node]) -> set[Node]:
    """Each stretch from where numbers leave float16, or need more than its digits, to its end."""
    limits: dict[Value, float | None] = {}
    inexact: set[Value] = set()
    """Those that have been through weights, and so are rounded already."""
    found: set[Node] = set()
    demanding: list[Value] = []
    for node in order:
        if node.op is ops.Constant or node.op is ops.Output:
            continue
        is_lookup = node.op is ops.Gather and node.output.dtype.kind == "f" and node.inputs[0].const
        if node.op.domain or node.op in _MIXING or is_lookup or inexact.intersection(node.inputs):
            inexact.update(node.outputs)
        if node.op.domain:
            continue
        data = _data(node)
        for value in data:
            if value not in limits:
                limits[value] = _constant_limit(value)
        limit = _limit(node, [limits[value] for value in data])
        for value in node.outputs:
            limits[value] = _of_integers(value, limit) if value.dtype.kind in "iu" else limit
        is_beyond = any(_is_beyond(value, limits[value]) for value in (*data, *node.outputs))
        # SDPA sums its scores before it scales them, and loses the weights of thousands of keys.
        if (is_beyond and not _tests_for_zero(node)) or node.op is ops.Attention:
            found.add(node)
        if demanded := _demanded(node, inexact):
            found.add(node)
            demanding += demanded
    return found | _sources(demanding, inexact)


def _data(node: Node) -> tuple[Value, ...]:
    """The operands but for weights, which the trial reads."""
    if node.op is ops.MultiHeadAttention:
        return (*node.inputs[:3], *node.inputs[11:])
    if node.op is ops.Gather and node.inputs[0].dtype.kind == "f" and node.inputs[0].const:
        return node.inputs[1:]
    return node.inputs[:1] if node.op is ops.Recurrent else node.inputs[: node.op.data_operands]


def _constant_limit(value: Value) -> float | None:
    if value.const is None or value.const.dtype.kind not in "fiub":
        return None
    return peak(corner(value.const, shrunk(value.const.shape, 8 * MAX_ELEMENTS)))


def _limit(node: Node, limits: list[float | None]) -> float | None:
    """The largest magnitude that the results can have. None is that of ordinary, learnt values."""
    op = node.op
    if op in _WITHIN_ONE or node.output.dtype == BOOL:
        return 1
    if op is ops.Gather:
        limits = limits[:-1]
    elif op is ops.Pad:
        limits = [*limits, abs(node.attrs["value"]) if np.isfinite(node.attrs["value"]) else 0]
    elif op is ops.Clip and (bound := max(-node.attrs["low"], node.attrs["high"])) < LARGEST_HALF:
        return abs(bound)
    known = [limit for limit in limits if limit is not None]
    largest = max(known, default=0.0)
    is_known, is_huge = bool(known) and len(known) == len(limits), largest > LARGEST_HALF
    is_square = op is ops.Mul and node.inputs[0] is node.inputs[1]
    if op in _GROWING or is_square or (op is ops.Reduce and node.attrs["kind"] == "prod"):
        return largest**2 if is_known and largest < 256 and op is ops.Square else inf
    if op in (ops.Mul, ops.Div) and (factor := node.inputs[1].scalar) and np.isfinite(factor):
        scale = abs(factor if op is ops.Mul else 1 / factor)
        return limits[0] * scale if limits[0] is not None else inf if scale > 2**12 else None
    if op is ops.Mul:
        return largest if is_huge or (is_known and largest <= 1) else None
    if op in (ops.Add, ops.Sub):
        return sum(known) if is_known or is_huge else None
    if op in _KEEPING or Trait.MOVES_DATA in op.traits:
        return largest if is_known or is_huge else None
    if op in (ops.Reduce, ops.CumSum, ops.WeightedSum):
        return largest if is_huge else None
    return None


def _of_integers(value: Value, limit: float | None) -> float:
    return min(float(np.iinfo(value.dtype).max), inf if limit is None else limit)


def _is_beyond(value: Value, limit: float | None) -> bool:
    is_whole = value.dtype.kind in "iu"
    return limit is not None and limit > (LARGEST_WHOLE_HALF if is_whole else LARGEST_HALF)


def _tests_for_zero(node: Node) -> bool:
    """As the mask of an embedding does. Rounding makes no other whole number zero."""
    return node.op is ops.Cast and node.output.dtype == BOOL and node.inputs[0].dtype.kind != "f"


def _demanded(node: Node, inexact: set[Value]) -> list[Value]:
    """The operands that must reach the node as they were computed."""
    if node.op in _STEEP:
        operands = [node.inputs[_STEEP[node.op]]]
    elif node.op in _STEPS or (node.op is ops.Cast and node.output.dtype.kind != "f"):
        operands = [x for x in node.inputs if x.dtype.kind == "f" and x not in inexact]
    else:
        operands = list(node.inputs[1:]) if node.op is ops.GridSample else []
    return [x for x in operands if x.const is None]


def _sources(pending: list[Value], inexact: set[Value]) -> set[Node]:
    """The cheap layers that lead to these values, back to weights or a sum of rounded values."""
    found: set[Node] = set()
    while pending:
        node = pending.pop().producer
        if node in found or node.op in _MIXING or node.op.domain or not node.inputs:
            continue
        found.add(node)
        if sum(value in inexact for value in node.inputs) < 2 or node.op in (ops.Mul, ops.Div):
            pending += node.inputs
    return found
