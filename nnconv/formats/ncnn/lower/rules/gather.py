"""Gather: slices or sampling for constant indices, Embed for input ids, else a one-hot product."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.ncnn.file.vocabulary import LARGEST
from nnconv.formats.ncnn.lower.net import Net, decomposes, lowers, weight_of
from nnconv.ir import FLOAT32, Node, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops.define import require
from nnconv.ops.known import as_span
from nnconv.ops.library.indexing import one_hot
from nnconv.ops.library.scatter import from_start
from nnconv.rewrite import Replacement
from nnconv.sizes import fixed, is_fixed, product

_FEW_SLICES, _MAX_SLICES = 8, 4096
_MAX_SAMPLED_ROWS = 2**21  # float32 finds each of them to within a quarter of a cell
_NEAREST, _BORDER = 2, 2
_MAX_COMPARED_ROWS = 2**21  # float32 holds every half below twice this
_SUBTRACT, _SUBTRACT_FROM, _ABS = 1, 7, 0


@decomposes(ops.Gather)
def gather_by_slices(node: Node, build: ops.Builder) -> Replacement:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if indices.const is None or indices.const.size == 0:
        return None
    size, wanted = x.shape[axis], indices.const.numpy().ravel().astype(np.int64)
    if is_fixed(size):
        require(-size <= wanted.min() and wanted.max() < size, "one of its indices is out of range")
        wanted = wanted % size
    breaks = np.flatnonzero((np.diff(wanted) != 1) | (wanted[1:] == 0)) + 1
    if len(breaks) > 1 and (span := as_span(wanted)):
        return build.Identity(build.reshape(build.slice(x, axis, *span), node.output.shape))
    can_sample = is_fixed(size) and size <= _MAX_SAMPLED_ROWS
    if len(breaks) >= (_FEW_SLICES if can_sample else _MAX_SLICES):
        return None
    parts = []
    for run in np.split(wanted, breaks):
        start = int(run[0]) + (size if run[0] < 0 else 0)
        parts.append(build.slice(x, axis, start, start + len(run)))
    return build.Identity(build.reshape(build.concat(parts, axis), node.output.shape))


@decomposes(ops.Gather)
def table_rows_first(node: Node, build: ops.Builder) -> Replacement:
    (table, indices), axis = node.inputs, node.attrs["axis"]
    if table.const is None or axis == 0:
        return None
    y = build.Gather(build.move_axis(table, axis, 0), indices, axis=0)
    leading = range(indices.rank, indices.rank + axis)
    return build.transpose(y, [*leading, *range(indices.rank), *range(leading.stop, y.rank)])


@decomposes(ops.Gather)
def gather_on_a_free_axis(node: Node, build: ops.Builder) -> Replacement:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if is_fixed(rows := x.shape[axis]):
        return None
    outer, inner = product(x.shape[:axis]), product(x.shape[axis + 1 :])
    places = from_start(build, build.reshape(indices, (1, product(indices.shape))), rows)
    chosen = build.cast(one_hot(build, places, rows, -1), FLOAT32)
    data = build.cast(build.reshape(x, (outer, rows, inner)), FLOAT32)
    # Zero times infinity would spoil the rows that were chosen.
    y = build.MatMul(chosen, build.Clip(data, low=-LARGEST, high=LARGEST))
    return build.cast(build.reshape(y, node.output.shape), x.dtype)


@lowers(ops.Gather)
def gather(net: Net, node: Node, x: Value, indices: Value, axis: int) -> Value:
    if x.const is not None and net.ids and net.ids.held(indices):
        table = weight_of(x, tagged=True, keeps_int8=True)._replace(exact=x.dtype.kind != "f")
        return net.embed(net.ids.blob(indices), table)
    rows = fixed(x.shape[axis], "the length of an axis with computed indices")
    count = product(indices.shape)
    outer, inner = product(x.shape[:axis]), product(x.shape[axis + 1 :])
    if indices.const is not None and 0 < rows <= _MAX_SAMPLED_ROWS:
        return _sample(net, net.blob(x, (outer, rows, inner)), indices.const.numpy().ravel(), rows)
    if rows > _MAX_COMPARED_ROWS or (is_fixed(count) and count * rows > MAX_MADE_ELEMENTS):
        raise UnsupportedError(
            f"ncnn can look up only ids that come straight from an input, and {rows:,} rows are "
            "too many to compare with each computed index"
        )
    lead = () if outer == 1 else (outer,)
    # Zero times infinity would spoil the rows that were chosen.
    data = net.layer("Clip", [net.blob(x, (*lead, rows, inner))], params={0: -LARGEST, 1: LARGEST})
    chosen = net.reshape(_one_hot(net, indices, rows), (*[1] * len(lead), count, rows))
    return net.layer("MatMul", [chosen, data], (*lead, count, inner))


def _sample(net: Net, blob: Value, places: NDArray[Any], rows: int) -> Value:
    """Picks along the middle axis. GridSample's nearest mode copies cells, whatever they hold."""
    (outer, _, inner), count = blob.shape, len(places)
    if inner != 1:
        blob = net.layer("Permute", [blob], (outer, inner, rows), {0: 1})
    centres = (2 * (places.astype(np.int64) % rows) + 1) / rows - 1
    inputs = [net.reshape(blob, (outer * inner, 1, rows)), net.data([[centres], [0 * centres]])]
    y = net.layer("GridSample", inputs, (outer * inner, 1, count), {0: _NEAREST, 1: _BORDER, 3: 1})
    if inner == 1:
        return y
    return net.layer(
        "Permute", [net.reshape(y, (outer, inner, count))], (outer, count, inner), {0: 1}
    )


def _one_hot(net: Net, indices: Value, rows: int) -> Value:
    """Index i picks row j if i - j is 0 or -rows, which are both rows / 2 away from -rows / 2."""
    count = product(indices.shape)
    centres = net.data(np.arange(rows, dtype=FLOAT32)[None] - rows / 2)
    y = net.layer(
        "BinaryOp", [net.blob(indices, (count, 1)), centres], (count, rows), {0: _SUBTRACT}
    )
    y = net.layer("UnaryOp", [y], params={0: _ABS})
    y = net.layer("BinaryOp", [y], params={0: _SUBTRACT, 1: 1, 2: rows / 2})
    y = net.layer("UnaryOp", [y], params={0: _ABS})
    y = net.layer("Threshold", [y], params={0: 0.25})
    return net.layer("BinaryOp", [y], params={0: _SUBTRACT_FROM, 1: 1, 2: 1.0})
