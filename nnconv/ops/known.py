"""What can be told about a tensor before the model runs, even though it is not a constant."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv.ir import CONSTANT, Size, Trait, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops.elementwise import Add, Cast, Mul
from nnconv.ops.movement import Identity, Reshape, Slice, Span
from nnconv.ops.size_tensors import Range, sizes_of
from nnconv.sizes import is_static, product
from nnconv.tensor import Strided

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAX_SEARCHED = 256


def elements_of(value: Value) -> NDArray[Any] | None:
    """The elements of a constant, or of what stayed an op only because folding would grow it."""
    arrays: dict[Value, NDArray[Any]] = {}
    pending, budget = [value], MAX_MADE_ELEMENTS
    while pending:
        if (last := pending.pop()) in arrays:
            continue
        node, op, shape = last.producer, last.op, last.type.shape
        if op is CONSTANT:
            arrays[last] = node.attrs["value"].numpy()
            continue
        if not (op.fold or op.view or op is Range) or shape is None or not is_static(shape):
            return None
        if missing := [x for x in node.inputs if x not in arrays]:
            pending += [last, *missing]
            if len(pending) + len(arrays) > _MAX_SEARCHED:
                return None
            continue
        if (budget := budget - prod(shape)) < 0:
            return None
        operands = [arrays[x] for x in node.inputs]
        with np.errstate(all="ignore"):
            if op.view:
                result = op.view(*map(Strided, operands), **node.attrs).numpy()
            else:
                result = op.fold(*operands, **node.attrs) if op.fold else np.arange(shape[0])
        arrays[last] = np.asarray(result, last.dtype)
    return arrays[value]


def is_zero(value: Value) -> bool:
    """Exporters write an absent state as zeros, expanded to the batch and sliced for each layer."""
    while Trait.MOVES_DATA in value.op.traits and len(value.producer.inputs) == 1:
        value = value.producer.inputs[0]
    return value.const is not None and not value.const.numpy().any()


def as_span(places: NDArray[Any]) -> Span | None:
    """The range that lists these indices, if they rise evenly from 0 or more."""
    flat = places.ravel().astype(np.int64)
    step = int(flat[1] - flat[0]) if flat.size > 1 else 1
    if flat.size == 0 or flat[0] < 0 or step <= 0 or (np.diff(flat) != step).any():
        return None
    return int(flat[0]), int(flat[-1]) + 1, step


def span_listed_by(indices: Value) -> Span | None:
    """As `as_span`, and also for a range or a slice of one whose length is free."""
    count = product(indices.shape)
    start: Size = 0
    step, x = 1, indices  # element i is start + step * x[skipped + i]
    skipped: Size = 0
    for _ in range(_MAX_SEARCHED):
        node = x.producer
        if x.dtype.kind == "b" or x.dtype.itemsize < 4:
            return None
        if x.op is Range or x.const is not None:
            is_whole = x.const is not None and x.dtype.kind in "iu"
            span = (0, 0, 1) if x.const is None else is_whole and as_span(x.const.numpy())
            if not span:
                return None
            start, step = start + step * (span[0] + span[2] * skipped), step * span[2]
            return start, start + (count - 1) * step + 1, step
        if x.op is Slice:
            spans = zip(node.attrs["spans"], node.inputs[0].shape)
            long = [span for span, size in spans if size != 1]
            if len(long) != 1 or long[0][2] != 1:
                return None
            skipped += long[0][0]
        elif x.op in (Add, Mul):
            other = node.inputs[1]
            number = other.scalar if product(other.shape) == 1 else None
            least = 1 if x.op is Mul else 0
            if number is None or number < least or not (whole := sizes_of(other)):
                return None
            if x.op is Add:
                start += step * whole[0]
            else:
                step *= int(number)
        elif x.op not in (Reshape, Identity, Cast):
            return None
        x = node.inputs[0]
    return None
