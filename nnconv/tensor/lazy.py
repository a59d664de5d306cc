"""Constant tensors that are rearranged and scaled without touching their data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate
from math import prod
from operator import ge
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnconv.tensor import _kernels
from nnconv.tensor.system import MappedFile

FLOAT32 = np.dtype(np.float32)
_MAX_SCALE_ELEMENTS = 2**20
_MAX_COMPARED_ELEMENTS = 2**6
_MAX_STEPS = 32


class Tensor(ABC):
    """An immutable array. Only `numpy` reads data; everything else describes a new tensor.

    The methods here are the general case, computed when the data is needed. Subclasses override
    them where they can do without a copy.
    """

    __slots__ = ("dtype", "shape")
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    steps = 0
    """How many computations `numpy` runs."""

    @abstractmethod
    def numpy(self) -> NDArray[Any]:
        """The values, as a read-only array."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    def pieces(self) -> Iterator[Strided]:
        """Strided tensors that hold the elements end to end, in row-major order."""
        yield Strided(self.numpy())

    def reshape(self, *shape: int) -> Tensor:
        if prod(shape) != self.size:
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        return self if shape == self.shape else self._reshaped(shape)

    def transpose(self, *perm: int) -> Tensor:
        shape = tuple([self.shape[axis] for axis in perm])
        return self._computed(shape, lambda tensor: tensor.transpose(*perm))

    def slice(self, axis: int, indices: range) -> Tensor:
        """The given indices along an axis, which must all exist."""
        shape = (*self.shape[:axis], len(indices), *self.shape[axis + 1 :])
        return self._computed(shape, lambda tensor: tensor.slice(axis, indices))

    def scaled(self, factors: ArrayLike) -> Tensor:
        """Multiplied by factors that broadcast to this tensor's shape."""
        return self._computed(self.shape, lambda tensor: tensor.scaled(factors))

    def as_float32(self) -> Tensor:
        return Deferred(self.shape, FLOAT32, lambda: Strided(self.numpy().astype(FLOAT32)))

    def identity(self) -> Hashable:
        """Equal for two tensors only if their values are. It reads no large tensor's data."""
        if self.size <= _MAX_COMPARED_ELEMENTS and self.dtype.kind in "fiub":
            return self.dtype, self.shape, self.numpy().tobytes()
        return self

    def corner(self, *sizes: int) -> Tensor:
        """The first elements along each axis. Reading them leaves the rest of the file unmapped."""
        part = self
        for axis, size in enumerate(sizes):
            if size < self.shape[axis]:
                part = part.slice(axis, range(size))
        return part

    def split(self, count: int, axis: int = 0) -> list[Tensor]:
        step = self.shape[axis] // count
        return [self.slice(axis, range(i * step, (i + 1) * step)) for i in range(count)]

    def _reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return self._computed(shape, lambda tensor: tensor.reshape(*shape))

    def _computed(self, shape: tuple[int, ...], change: Callable[[Tensor], Tensor]) -> Tensor:
        return computed(shape, self.dtype, lambda: change(self._in_memory()), [self])

    def _in_memory(self) -> Tensor:
        return Strided(np.asarray(self.numpy(), order="C"))

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)}>"


class Strided(Tensor):
    """`array * scale`, read in row-major order into `shape`.

    The array keeps its own axes, so a transposed weight can be reshaped and still be a view.
    `scale` has the array's rank and broadcasts to it. A float32 tensor may be stored as any float
    type, with bfloat16 held as uint16.
    """

    __slots__ = ("array", "file", "scale")

    def __init__(
        self,
        array: NDArray[Any],
        file: MappedFile | None = None,
        dtype: np.dtype[Any] | None = None,
        shape: tuple[int, ...] | None = None,
        scale: NDArray[np.float32] | None = None,
    ) -> None:
        self.array = array
        self.file = file
        self.dtype = array.dtype if dtype is None else dtype
        self.shape = array.shape if shape is None else shape
        self.scale = scale

    @property
    def is_as_stored(self) -> bool:
        return self.scale is None and self.dtype == self.array.dtype

    def numpy(self) -> NDArray[Any]:
        if self.is_as_stored and self.file is None:
            return _read_only(self.array.reshape(self.shape))
        out = np.empty(self.array.shape, self.dtype)
        self.copy_to(out)
        return _read_only(out.reshape(self.shape))

    def as_float32(self) -> Tensor:
        if self.array.dtype.kind == "f" and self.array.dtype.isbuiltin == 1:
            return Strided(self.array, self.file, FLOAT32, self.shape, self.scale)
        return super().as_float32()

    def identity(self) -> Hashable:
        if self.size <= _MAX_COMPARED_ELEMENTS or self.scale is not None:
            return super().identity()
        array = self.array
        place = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        return self.dtype, self.shape, place

    def part(self, box: Any) -> Strided:
        """A box of the array, given as a NumPy index of slices."""
        scale = self.scale
        if scale is not None:
            scale = np.broadcast_to(scale, self.array.shape)[box]
        return Strided(self.array[box], self.file, self.dtype, None, scale)

    def corner(self, *sizes: int) -> Tensor:
        if all(map(ge, sizes, self.shape)) or not (aligned := self._aligned()):
            return super().corner(*sizes)
        # An axis that merges several of the array's is first cut along the outermost of those.
        array, _, groups = aligned
        box, shape = [slice(None)] * array.ndim, list(self.shape)
        for axis, size in enumerate(sizes):
            if 0 < size < shape[axis]:
                step = shape[axis] // array.shape[groups[axis][0]]
                count = -(-size // step)
                box[groups[axis][0]], shape[axis] = slice(count), count * step
        around = Strided(array, self.file, self.dtype, None, aligned[1]).part(tuple(box))
        return Tensor.corner(around.unscattered().reshape(*shape), *sizes)

    def unscattered(self) -> Strided:
        """Read into memory, if its runs lie far apart in a file."""
        copy = None if self.file is None else self.file.read_scattered(self.array)
        return self if copy is None else Strided(copy, None, self.dtype, self.shape, self.scale)

    def copy_to(self, out: NDArray[Any]) -> bool:
        """Fill an array shaped like `array`; return whether a value overflowed float16."""
        overflowed = False
        if self.dtype == FLOAT32:
            overflowed = _kernels.gather(self.array, out, self.scale)
        else:
            out[...] = self.array
        if self.file is not None:
            self.file.done_with(self.array)
        return overflowed

    def pieces(self) -> Iterator[Strided]:
        yield self

    def _reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Strided(self.array, self.file, self.dtype, shape, self.scale)

    def transpose(self, *perm: int) -> Tensor:
        if not (aligned := self._aligned()):
            return super().transpose(*perm)
        array, scale, groups = aligned
        order = [inner for axis in perm for inner in groups[axis]]
        shape = tuple([self.shape[axis] for axis in perm])
        scale = None if scale is None else scale.transpose(order)
        return Strided(array.transpose(order), self.file, self.dtype, shape, scale)

    def slice(self, axis: int, indices: range) -> Tensor:
        if indices == range(self.shape[axis]):
            return self
        aligned = self._aligned()
        if not aligned or len(aligned[2][axis]) != 1:
            return super().slice(axis, indices)
        array, scale, groups = aligned
        inner = groups[axis][0]
        stop = None if indices.stop < 0 else indices.stop
        kept = slice(indices.start, stop, indices.step) if indices else slice(0)
        box = (*[slice(None)] * inner, kept)
        if scale is not None and scale.shape[inner] > 1:
            scale = scale[box]
        shape = (*self.shape[:axis], len(indices), *self.shape[axis + 1 :])
        return Strided(array[box], self.file, self.dtype, shape, scale)

    def scaled(self, factors: ArrayLike) -> Tensor:
        if self.dtype != FLOAT32:
            return computed(self.shape, self.dtype, lambda: self._multiplied(factors), [self])
        if not (aligned := self._aligned()):
            return super().scaled(factors)
        array, scale, groups = aligned
        new = np.asarray(factors, FLOAT32)
        sizes = (1,) * (len(groups) - new.ndim) + new.shape
        new = new.reshape(
            [array.shape[i] if n != 1 else 1 for n, group in zip(sizes, groups) for i in group]
        )
        if scale is not None:
            if prod(map(max, scale.shape, new.shape)) > _MAX_SCALE_ELEMENTS:
                return super().scaled(factors)
            new = np.asarray(scale * new)
        return Strided(array, self.file, self.dtype, self.shape, new)

    def _multiplied(self, factors: ArrayLike) -> Tensor:
        return Strided(np.asarray(self.numpy() * factors, self.dtype))

    def _aligned(self) -> tuple[NDArray[Any], NDArray[Any] | None, list[list[int]]] | None:
        """The array and scale, split so that each logical axis is a group of their axes."""
        array, scale = self.array, self.scale
        if array.shape == self.shape:
            return array, scale, [[axis] for axis in range(array.ndim)]
        if array.size == 0 or (scale is None and array.flags.c_contiguous):
            return array.reshape(self.shape), None, [[axis] for axis in range(len(self.shape))]

        stored = [(size, axis) for axis, size in enumerate(array.shape) if size > 1][::-1]
        sizes: list[int] = []
        scale_sizes: list[int] = []
        groups: list[list[int]] = []
        for wanted in self.shape:
            groups.append([])
            while wanted > 1:
                size, axis = stored.pop()
                part = min(size, wanted)
                if size % part or wanted % part:
                    return None
                if part < size:
                    stored.append((size // part, axis))
                groups[-1].append(len(sizes))
                sizes.append(part)
                scale_sizes.append(part if scale is not None and scale.shape[axis] > 1 else 1)
                wanted //= part
        return array.reshape(sizes), None if scale is None else scale.reshape(scale_sizes), groups


class Deferred(Tensor):
    """A tensor that is computed or decoded each time its data is needed, and never kept."""

    __slots__ = ("_load", "steps")

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], load: Callable[[], Tensor]
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self._load = load
        self.steps = 1

    def numpy(self) -> NDArray[Any]:
        return self._load().numpy()

    def pieces(self) -> Iterator[Strided]:
        yield from self._load().pieces()

    def _in_memory(self) -> Tensor:
        return self._load()


class Joined(Tensor):
    """Tensors side by side along one axis."""

    __slots__ = ("axis", "parts", "steps")

    def __init__(self, parts: Sequence[Tensor], axis: int) -> None:
        first = parts[0].shape
        self.shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
        self.dtype = parts[0].dtype
        self.parts = parts
        self.axis = axis
        self.steps = 1 + max(part.steps for part in parts)

    def numpy(self) -> NDArray[Any]:
        return _read_only(np.concatenate([part.numpy() for part in self.parts], self.axis))

    def pieces(self) -> Iterator[Strided]:
        if prod(self.shape[: self.axis]) > 1:
            yield from super().pieces()
            return
        for part in self.parts:
            yield from part.pieces()

    def transpose(self, *perm: int) -> Tensor:
        return Joined([part.transpose(*perm) for part in self.parts], perm.index(self.axis))

    def slice(self, axis: int, indices: range) -> Tensor:
        if axis != self.axis:
            return Joined([part.slice(axis, indices) for part in self.parts], self.axis)
        if indices.step != 1 or not indices:
            return super().slice(axis, indices)
        kept = []
        for part, start in zip(self.parts, self._starts()):
            stop = min(indices.stop - start, part.shape[axis])
            if inside := range(max(indices.start - start, 0), stop):
                kept.append(part.slice(axis, inside))
        return concatenate(kept, axis)

    def scaled(self, factors: ArrayLike) -> Tensor:
        whole = np.asarray(factors)
        whole = whole.reshape((1,) * (len(self.shape) - whole.ndim) + whole.shape)
        shares = [whole] * len(self.parts)
        if whole.shape[self.axis] > 1:
            shares = np.split(whole, self._starts()[1:-1], self.axis)
        return Joined([part.scaled(share) for part, share in zip(self.parts, shares)], self.axis)

    def _reshaped(self, shape: tuple[int, ...]) -> Tensor:
        before, after = prod(self.shape[: self.axis]), prod(self.shape[self.axis + 1 :])
        for axis in range(len(shape)):
            lead, rest = shape[:axis], shape[axis + 1 :]
            fits = all(
                part.shape[self.axis] * after % (prod(rest) or 1) == 0 for part in self.parts
            )
            if self.size and prod(lead) == before and fits:
                unit = before * prod(rest)
                return Joined([p.reshape(*lead, p.size // unit, *rest) for p in self.parts], axis)
        return super()._reshaped(shape)

    def _starts(self) -> list[int]:
        return [0, *accumulate(part.shape[self.axis] for part in self.parts)]


def as_tensor(data: Tensor | ArrayLike, dtype: np.dtype[Any] | None = None) -> Tensor:
    return data if isinstance(data, Tensor) else Strided(np.asarray(data, dtype))


def concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else _bounded(Joined(parts, axis))


def computed(
    shape: tuple[int, ...], dtype: np.dtype[Any], load: Callable[[], Tensor], reads: list[Tensor]
) -> Tensor:
    """The result of `load`, which reads other tensors."""
    result = Deferred(shape, dtype, load)
    result.steps += sum(tensor.steps for tensor in reads)
    return _bounded(result)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.setflags(write=False)
    return array


def _bounded(tensor: Tensor) -> Tensor:
    """A long chain would overflow the stack, and one that reuses results take exponential time."""
    return tensor if tensor.steps <= _MAX_STEPS else Strided(tensor.numpy())
