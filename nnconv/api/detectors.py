"""Finds a YOLO-style head in a lifted graph: a box and class scores for each candidate.

Families order their columns differently, so each column is followed back to the op that makes it.
"""

from __future__ import annotations

from itertools import groupby
from math import prod

from nnconv import ops
from nnconv.ir import Graph, Op, Value
from nnconv.ir.model import Columns, Detector
from nnconv.sizes import is_fixed, is_static

_MAX_COLUMNS = 2**13
_MAX_STEPS = 256
_BOX = 4
_CORNERS = [ops.Sub, ops.Sub, ops.Add, ops.Add]
_ARITHMETIC = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow, ops.Exp)

Column = tuple[Op, Value]
"""The last op that computes it, and the part of the table that it came in."""


def find_detector(graph: Graph) -> Detector | None:
    if not any(x.type.shape is not None and x.rank == 4 for x in graph.inputs):
        return None
    tables = [
        (port.source_name, y, axis, columns)
        for port, y in zip(graph.output_ports, graph.outputs)
        if y.type.shape is not None and y.rank == 3 and y.type.dtype == "float32"
        for axis in (1, 2)
        if (columns := _Tracer().columns(y, axis))
    ]
    for name, y, axis, columns in tables:
        makers = [op for op, _ in columns[:_BOX]]
        if len(makers) < _BOX or not _is_box(makers):
            continue
        boxes, has_corners = Columns(name, axis, 0, _BOX), makers == _CORNERS
        if widths := _score_widths(columns[_BOX:]):
            # Older heads join centres, sizes and the rest, whose first column is the objectness.
            is_joined_at_once = len({part for _, part in columns[:_BOX]}) > 1
            if widths[0] == 1 < len(widths):
                count = widths[1]
            elif widths[0] > 1 and is_joined_at_once:
                count = widths[0] - 1
            else:
                scores = Columns(name, axis, _BOX, _BOX + widths[0])
                return Detector(boxes, scores, None, has_corners)
            scores = Columns(name, axis, _BOX + 1, _BOX + 1 + count)
            return Detector(boxes, scores, Columns(name, axis, _BOX, _BOX + 1), has_corners)
        for other, scores_value, other_axis, own in tables:
            is_beside = scores_value.shape[3 - other_axis] == y.shape[3 - axis]
            if is_beside and sum(_score_widths(own)) == len(own):
                return Detector(boxes, Columns(other, other_axis, 0, len(own)), None, has_corners)
    return None


def _is_box(makers: list[Op]) -> bool:
    """Positions and sizes are computed differently, unlike the columns of any other layer."""
    return all(op in _ARITHMETIC for op in makers) and makers[0] is not makers[2]


def _score_widths(columns: list[Column]) -> list[int]:
    """Those of the parts at the start that hold probabilities."""
    widths = []
    for (op, _), part in groupby(columns):
        if op is not ops.Sigmoid:
            break
        widths.append(len(list(part)))
    return widths


class _Tracer:
    def __init__(self) -> None:
        self._steps = 0

    def columns(self, value: Value, axis: int, part: Value | None = None) -> list[Column] | None:
        """`part` is the operand of the outermost Concat that joins columns."""
        self._steps += 1
        node, op = value.producer, value.op
        if value.type.shape is None or any(x.type.shape is None for x in node.inputs):
            return None
        width = value.shape[axis]
        if not is_fixed(width) or width > _MAX_COLUMNS or self._steps > _MAX_STEPS:
            return None
        if op is ops.Concat and node.attrs["axis"] == axis:
            parts = [self.columns(x, axis, part or x) for x in node.inputs]
            return None if None in parts else [column for own in parts for column in own or ()]
        if op in (ops.Identity, ops.Cast, ops.Concat):  # every level of a head is built alike
            return self.columns(node.inputs[0], axis, part)
        if op is ops.Transpose:
            return self.columns(node.inputs[0], node.attrs["perm"][axis], part)
        if op is ops.Reshape and (before := _axis_before(node.inputs[0], value, axis)) is not None:
            return self.columns(node.inputs[0], before, part)
        if op in (ops.Slice, ops.Split):
            whole = self.columns(node.inputs[0], axis, part)
            return whole and _cut(whole, value, axis)
        if op in (ops.Mul, ops.Div) and (scaled := _scaled(value, axis)):
            return self.columns(scaled, axis, part)
        return [(op, part or value)] * width


def _axis_before(x: Value, reshaped: Value, axis: int) -> int | None:
    after = prod(reshaped.shape[axis + 1 :])
    fitting = (
        own
        for own, size in enumerate(x.shape)
        if size == reshaped.shape[axis] and prod(x.shape[own + 1 :]) == after
    )
    return next(fitting, None)


def _cut(whole: list[Column], piece: Value, axis: int) -> list[Column] | None:
    attrs = piece.producer.attrs
    if piece.op is ops.Slice:
        span = attrs["spans"][axis]
    elif attrs["axis"] == axis:
        start = sum(attrs["sizes"][: piece.index])
        span = (start, start + piece.shape[axis], 1)
    else:
        return whole
    return [whole[index] for index in range(*span)] if is_static(span) else None


def _scaled(product: Value, axis: int) -> Value | None:
    """The operand that a stride or a constant scales. Scores may be scaled by their objectness."""
    x, factor = product.producer.inputs
    for own, other in [(x, factor), (factor, x)]:
        has_columns = own.rank == product.rank and own.shape[axis] == product.shape[axis]
        behind = product.rank - axis
        is_shared = other.rank < behind or other.shape[-behind] == 1
        if has_columns and own.const is None and (is_shared or other.const is not None):
            return own
    return None
