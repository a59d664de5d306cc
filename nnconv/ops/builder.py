"""Adds core ops to a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nnconv.errors import ModelError, did_you_mean
from nnconv.ir import BOOL, FLOAT32, INT64, Graph, Node, Op, Origin, Size, Value
from nnconv.ir.types import DType
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import movement, reductions, size_tensors
from nnconv.ops.define import CORE_OPS
from nnconv.sizes import is_fixed, is_static, product
from nnconv.tensor import Strided, Tensor

Operand: TypeAlias = Value | Tensor | ArrayLike
"""Tensors, arrays and numbers become constants. A Python number takes its neighbour's type."""


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def moved(rank: int, source: int, destination: int) -> tuple[int, ...]:
    """The permutation that moves one axis and keeps the order of the others."""
    perm = list(range(rank))
    perm.insert(normal_axis(destination, rank), perm.pop(normal_axis(source, rank)))
    return tuple(perm)


class Builder:
    """`build.Relu(x)` adds a Relu and returns its result, and so for every core op.

    An op with several results returns a tuple of them. The lower-case methods accept looser
    arguments, and add nothing where nothing would change.
    """

    def __init__(self, graph: Graph, origins: tuple[Origin, ...] = ()) -> None:
        self.graph = graph
        self.origins = origins
        self.made: list[Node] = []

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name not in CORE_OPS:
            raise AttributeError(f"there is no core op {name!r}.{did_you_mean(name, CORE_OPS)}")
        return partial(self._call, CORE_OPS[name])

    def _call(self, op: Op, /, *operands: Operand, **attrs: Any) -> Any:
        results = self.emit(op, operands, attrs)
        return results[0] if len(results) == 1 else results

    def emit(
        self, op: Op, operands: Sequence[Operand], attrs: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        """Add a node and return all its results."""
        inputs = self.values(operands)
        node = self.graph.add(op, inputs, *op.apply(inputs, attrs), self.origins)
        self.made.append(node)
        return node.outputs

    def like(self, node: Node, *operands: Operand, **attrs: Any) -> Value:
        """The same op as `node` on other operands, with some attributes changed."""
        return self._call(node.op, *operands, **node.attrs | attrs)

    def values(self, operands: Sequence[Operand]) -> list[Value]:
        return [x if type(x) is Value else self._beside(x, operands) for x in operands]

    def constant(self, data: Operand, dtype: DType | None = None) -> Value:
        """A constant, or the value itself. Floats are float32 unless `dtype` says otherwise."""
        if isinstance(data, Value):
            return data
        if not isinstance(data, Tensor):
            array = np.asarray(data, dtype)
            is_double = dtype is None and array.dtype == np.float64
            # The caller may go on to change its own array.
            is_shared = array is data and array.flags.writeable
            data = Strided(array.astype(FLOAT32 if is_double else array.dtype, copy=is_shared))
        value = self.graph.add_constant(data)
        self.made.append(value.producer)
        return value

    def _beside(self, operand: Operand, others: Sequence[Operand]) -> Value:
        if not isinstance(operand, int | float):
            return self.constant(operand)
        dtypes = [other.dtype for other in others if isinstance(other, Value)]
        fallback = BOOL if isinstance(operand, bool) else FLOAT32
        return self.constant(operand, next((d for d in dtypes if d != BOOL), fallback))

    def full(self, shape: Sequence[Size], number: float, dtype: DType = FLOAT32) -> Value:
        """A tensor of one number. A large or free-sized one stays an op."""
        if is_static(shape) and prod(shape) <= MAX_MADE_ELEMENTS >> 10:
            return self.constant(np.full(shape, number, dtype), dtype)
        return self.broadcast_to(self.constant(number, dtype), shape)

    def arange(self, count: Size, dtype: DType = INT64) -> Value:
        if is_fixed(count) and count <= MAX_MADE_ELEMENTS >> 10:
            return self.constant(np.arange(count), dtype)
        return self.Range(count=count, dtype=dtype)

    def shape_of(self, x: Value, dtype: DType = INT64) -> Value:
        """The shape as a tensor. `ops.sizes_of` reads sizes back out of what is made from it."""
        ratios = np.array([size_tensors.Ratio(size) for size in x.shape], object)
        return size_tensors.tensor_of(self, ratios, dtype)

    def size(self, size: Size, dtype: DType = INT64) -> Value:
        """One size as a tensor of rank 0."""
        return size_tensors.tensor_of(self, np.array(size_tensors.Ratio(size), object), dtype)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.Cast(x, to=dtype)

    def reshape(self, x: Value, shape: Iterable[Size]) -> Value:
        """One size may be -1."""
        sizes = tuple(shape)
        if -1 in sizes:
            others = product([size for size in sizes if size != -1])
            if sizes.count(-1) > 1 or others == 0:
                raise ModelError(f"the shape {list(sizes)} is ambiguous")
            sizes = movement.replaced(sizes, sizes.index(-1), product(x.shape) // others)
        if sizes == x.shape:
            return x
        if x.const is not None and is_static(sizes) and prod(sizes) == x.const.size:
            return self.constant(x.const.reshape(*sizes))
        return self._call(movement.Reshape, x, shape=sizes)

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        """Add axes of size 1, given by their place in the result."""
        rank = x.rank + len(axes)
        added = {normal_axis(axis, rank) for axis in axes}
        if len(added) < len(axes):
            raise ModelError(f"its axes {list(axes)} repeat")
        sizes = iter(x.shape)
        return self.reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        dropped = {normal_axis(axis, x.rank) for axis in axes}
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        order = tuple(perm)
        if order == tuple(range(x.rank)):
            return x
        if x.const is not None and sorted(order) == list(range(x.rank)):
            return self.constant(x.const.transpose(*order))
        return self._call(movement.Transpose, x, perm=order)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        return self.transpose(x, moved(x.rank, source, destination))

    def broadcast_to(self, x: Value, shape: Sequence[Size]) -> Value:
        x = self.unsqueeze(x, range(len(shape) - x.rank))
        return x if x.shape == tuple(shape) else self.Expand(x, shape=tuple(shape))

    def slice(self, x: Value, axis: int, start: Size, stop: Size, step: int = 1) -> Value:
        """The indices `range(start, stop, step)`, which must all exist."""
        whole = tuple([(0, size, 1) for size in x.shape])
        spans = movement.replaced(whole, normal_axis(axis, x.rank), (start, stop, step))
        return x if spans == whole else self._call(movement.Slice, x, spans=spans)

    def split(self, x: Value, axis: int, sizes: Sequence[Size]) -> tuple[Value, ...]:
        if len(sizes) == 1:
            return (x,)
        attrs = {"axis": normal_axis(axis, x.rank), "sizes": tuple(sizes)}
        return self.emit(movement.Split, [x], attrs)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        return self._call(movement.Concat, *parts, axis=normal_axis(axis, parts[0].rank))

    def reduce(self, kind: str, x: Value, axes: Iterable[int], keep: bool = True) -> Value:
        """`kind` is sum, mean, max, min or prod; `keep` leaves the axes in, with size 1."""
        reduced = tuple(sorted({normal_axis(axis, x.rank) for axis in axes}))
        y = self._call(reductions.Reduce, x, kind=kind, axes=reduced) if reduced else x
        return y if keep else self.squeeze(y, reduced)
