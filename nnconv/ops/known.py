"""What can be told about a tensor before the model runs, even though it is not a constant."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv.ir import CONSTANT, Trait, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops.movement import Span
from nnconv.ops.progressions import progression_in
from nnconv.ops.size_tensors import Range
from nnconv.sizes import is_static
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
    known = progression_in(places.ravel())
    return known and known.span()
