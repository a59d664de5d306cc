"""Tensors of whole numbers that rise evenly along each axis, as those made from `arange` do."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnconv.ir import Node, Shape, Size, Value
from nnconv.ir.types import is_never_repeated, with_rank
from nnconv.ops.elementwise import Add, Cast, Mul, Neg, Sub
from nnconv.ops.movement import Expand, Identity, Reshape, Slice, Span, Transpose, replaced
from nnconv.ops.reductions import CumSum
from nnconv.ops.size_tensors import Range, Sizes, sizes_of
from nnconv.sizes import at_most, is_fixed, product

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAX_SEARCHED = 128
_MAX_LISTED = 2**20
_LARGEST = 2**31 - 1  # a difference or a cast of larger numbers could wrap around
_FOLLOWED = (Identity, Cast, Reshape, Transpose, Slice, Expand, Add, Sub, Mul, Neg, CumSum)


class Progression(NamedTuple):
    """The element at (i, j, ...) is start + i * steps[0] + j * steps[1] + ..."""

    start: Size
    steps: Shape
    shape: Shape

    @property
    def is_uniform(self) -> bool:
        return all(step == 0 for step in self.steps)

    def without_repeats(self) -> Progression:
        """With size 1 for the axes along which nothing changes."""
        shape = tuple([1 if step == 0 else size for step, size in zip(self.steps, self.shape)])
        return self._replace(shape=shape)

    def bounds(self) -> tuple[Size, Size] | None:
        """The least and the greatest element."""
        low = high = self.start
        for step, size in zip(self.steps, self.shape):
            if at_most(0, step):
                high += step * (size - 1)
            elif at_most(step, 0):
                low += step * (size - 1)
            else:
                return None
        return low, high

    def span(self) -> Span | None:
        """The range that lists the elements in order, if they rise evenly from 0 or more."""
        count = product(self.shape)
        flat = self.reshaped((count,))
        if flat is None or not at_most(0, self.start):
            return None
        step = 1 if count == 1 else flat.steps[0]
        if not is_fixed(step) or step <= 0:
            return None
        return self.start, self.start + (count - 1) * step + 1, step

    def reshaped(self, shape: Shape) -> Progression | None:
        long = [(step, size) for step, size in zip(self.steps, self.shape) if size != 1]
        if [size for _, size in long] == [size for size in shape if size != 1]:
            steps = (step for step, _ in long)
            return _made(self.start, [0 if size == 1 else next(steps) for size in shape], shape)
        last = long[-1][0] if long else 0
        if any(outer != step * size for (outer, _), (step, size) in pairwise(long)):
            return None
        return _made(self.start, [last * product(shape[i + 1 :]) for i in range(len(shape))], shape)

    def broadcast(self, shape: Shape) -> Progression | None:
        steps = (0,) * (len(shape) - len(self.steps)) + self.steps
        axes = zip(steps, with_rank(self.shape, len(shape)), shape)
        if all(step == 0 or is_never_repeated(old, new) for step, old, new in axes):
            return Progression(self.start, steps, shape)
        return None

    def times(self, factor: Size) -> Progression:
        return _made(self.start * factor, [step * factor for step in self.steps], self.shape)

    def plus(self, other: Progression) -> Progression:
        steps = [a + b for a, b in zip(self.steps, other.steps)]
        return _made(self.start + other.start, steps, self.shape)


def _made(start: Size, steps: list[Size], shape: Shape) -> Progression:
    return Progression(start, tuple([0 if n == 1 else s for s, n in zip(steps, shape)]), shape)


def progression_in(numbers: NDArray[Any]) -> Progression | None:
    if not numbers.size or max(-int(numbers.min()), int(numbers.max())) > _LARGEST:
        return None
    numbers = numbers.astype(np.int64)
    steps: list[Size] = []
    for axis in range(numbers.ndim):
        gaps = np.diff(numbers, axis=axis)
        steps.append(int(gaps.flat[0]) if gaps.size else 0)
        if (gaps != steps[-1]).any():
            return None
    return _made(int(numbers.flat[0]), steps, numbers.shape)


def progression_of(value: Value) -> Progression | None:
    """The formula of a tensor that is made from ranges, sizes and constants alone."""
    found: dict[Value, Progression] = {}
    pending = [value]
    while pending:
        if (x := pending.pop()) in found:
            continue
        dtype = x.type.dtype
        if dtype is None or dtype.kind not in "fiu" or dtype.itemsize < 4:
            return None
        if x.op not in _FOLLOWED:
            result = _at_the_source(x)
        elif missing := [operand for operand in x.producer.inputs if operand not in found]:
            pending += [x, *missing]
            if len(pending) + len(found) > _MAX_SEARCHED:
                return None
            continue
        else:
            result = _follow(x.producer, *[found[operand] for operand in x.producer.inputs])
        if result is None:
            return None
        found[x] = result
    return found[value]


def _at_the_source(x: Value) -> Progression | None:
    if x.op is Range:
        return _made(0, [1], x.shape)
    if x.const is not None and x.dtype.kind in "iu":
        return progression_in(x.const.numpy()) if x.const.size <= _MAX_LISTED else None
    if (x.const is not None or x.op is Sizes) and product(x.shape) == 1 and (sizes := sizes_of(x)):
        return Progression(sizes[0], (0,) * x.rank, x.shape)
    return None


def _follow(node: Node, x: Progression, other: Progression | None = None) -> Progression | None:
    op, shape = node.op, node.output.shape
    if op is Reshape:
        return x.reshaped(shape)
    if op is Transpose:
        return _made(x.start, [x.steps[axis] for axis in node.attrs["perm"]], shape)
    if op is Slice:
        axes = list(zip(x.steps, node.attrs["spans"]))
        start = x.start + sum(step * span[0] for step, span in axes)
        return _made(start, [step * span[2] for step, span in axes], shape)
    if op is CumSum:
        steps = replaced(x.steps, node.attrs["axis"], x.start)
        return _made(x.start, list(steps), shape) if x.is_uniform else None
    if other is None:
        return x.times(-1) if op is Neg else x.broadcast(shape)
    a, b = x.broadcast(shape), other.broadcast(shape)
    if a is None or b is None:
        return None
    if op is not Mul:
        return a.plus(b if op is Add else b.times(-1))
    return a.times(b.start) if b.is_uniform else b.times(a.start) if a.is_uniform else None


def span_listed_by(indices: Value) -> Span | None:
    """The range that lists these indices, if they rise evenly from 0 or more."""
    known = progression_of(indices)
    return known and known.span()
