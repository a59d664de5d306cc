"""The functions that make constants: numbers in the text, random ones, and the file of weights."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from nnconv.errors import ModelError
from nnconv.ir import FLOAT32, Type
from nnconv.ir.text.notation import Absent, Random, tensor_of
from nnconv.limits import FREE_INFLATION, MAX_ELEMENTS, MAX_INFLATION, MAX_MADE_ELEMENTS
from nnconv.ops.define import require
from nnconv.tensor import Deferred, MappedFile, Strided, Tensor
from nnconv.tensor.lazy import Joined


class Constants:
    def __init__(self) -> None:
        self._file: MappedFile | None = None
        self._seeds = self._made_elements = self._used_bytes = 0

    def functions(self) -> dict[str, Callable[..., Tensor]]:
        return {
            "random": self.random,
            "weight": self.weight,
            "view": _view,
            "joined": _joined,
            "computed": _computed,
        }

    def open(self, beside: Path, name: str, size: int | None) -> Path:
        folder = beside.parent.resolve()
        try:
            path = (folder / name).resolve()
            is_beside = Path(name).name == name and path.parent == folder
            require(is_beside, f"its file of weights {name!r} is not in the folder of the text")
            require(path.is_file(), f"its file of weights {name!r} is missing")
            found = path.stat().st_size
            require(size in (None, found), f"{name!r} has {found} bytes, and not {size}")
            self._file = MappedFile(path)
        except (OSError, ValueError, RuntimeError) as error:  # the last is a loop of links
            raise ModelError(f"cannot read its file of weights {name!r}: {error}") from None
        return path

    def random(self, *shape: int, seed: int | None = None) -> Tensor:
        """Scaled by the inputs of each row, so that layers keep their values near 1."""
        self._made_elements += prod(_checked(shape))
        limit = f"random weights may have {MAX_MADE_ELEMENTS:,} elements in all"
        require(self._made_elements <= MAX_MADE_ELEMENTS, limit)
        self._seeds += 1
        seed = self._seeds if seed is None else seed
        require(type(seed) is int, "a seed must be a whole number")
        # Unlike a Generator, a RandomState gives the same numbers in every release of NumPy.
        numbers = np.random.RandomState(seed).normal(0, max(prod(shape[1:]), 1) ** -0.5, shape)
        tensor = Random(np.asarray(numbers, FLOAT32))
        tensor.seed = seed
        return tensor

    def weight(self, type: Type, at: int | None = None, strides: Any = None) -> Tensor:
        require(isinstance(type, Type), "a weight needs a type, as in weight(float32[3, 4])")
        if type.dtype is None or type.shape is None:
            raise ModelError("a weight needs an element type and a shape")
        dtype, shape = type.dtype, _checked(type.shape)
        if 0 in shape:
            return Strided(np.empty(shape, dtype))
        if at is None or self._file is None:
            return Absent(shape, dtype, _lacking)
        require(dtype.kind in "fiub", f"the file of weights cannot hold {dtype}")
        self._used_bytes += prod(shape) * dtype.itemsize
        allowed = max(FREE_INFLATION, MAX_INFLATION * len(self._file.data))
        require(self._used_bytes <= allowed, f"weights use their file over {MAX_INFLATION} times")
        steps = strides or [prod(shape[i + 1 :]) * dtype.itemsize for i in range(len(shape))]
        reach = [(size - 1) * step for size, step in zip(shape, steps, strict=True)]
        first = at + sum(min(n, 0) for n in reach)
        end = at + sum(max(n, 0) for n in reach) + dtype.itemsize
        require(first >= 0 and end <= len(self._file.data), "it lies outside the file of weights")
        return Strided(np.ndarray(shape, dtype, self._file.data, at, strides), self._file)


def _checked(shape: Any) -> tuple[int, ...]:
    is_shape = all(type(size) is int and size >= 0 for size in shape)
    require(is_shape, "the shape of a constant must be whole numbers from 0 up")
    is_possible = prod(filter(None, shape)) <= MAX_ELEMENTS
    require(is_possible, f"a constant may have {MAX_ELEMENTS:,} elements")
    return tuple(shape)


def _lacking() -> NoReturn:
    raise ModelError(
        "its large weights are not in the text; `nnconv opt -o` and `nnconv.dump` write them"
    )


def _view(stored: Any, dtype: Any = None, scale: Any = None, shape: Any = None) -> Tensor:
    base = tensor_of(stored)
    shape = base.shape if shape is None else _checked(shape)
    require(prod(shape) == base.size, f"{list(base.shape)} cannot be viewed as {list(shape)}")
    # NumPy has no bfloat16, so that is stored as uint16.
    is_float = base.dtype.kind == "f" or base.dtype.name == "uint16"
    is_allowed = dtype is None or dtype == base.dtype.newbyteorder("=")
    require(is_allowed or (is_float and dtype == FLOAT32), f"{base.dtype} is no form of {dtype}")
    dtype = base.dtype if dtype is None else np.dtype(dtype)
    factors = None if scale is None else tensor_of(scale)
    if isinstance(base, Absent) or isinstance(factors, Absent):
        return Absent(shape, dtype, _lacking)
    if not isinstance(base, Strided) or not base.is_as_stored or base.array.shape != base.shape:
        raise ModelError("only a weight or numbers can be viewed")
    if factors is None:
        return Strided(base.array, base.file, dtype, shape)
    pairs = zip(factors.shape, base.shape)
    fits = len(factors.shape) == len(base.shape) and all(own in (1, n) for own, n in pairs)
    require(fits and factors.dtype == dtype == FLOAT32, "its scale does not fit it")
    return Strided(base.array, base.file, dtype, shape, factors.numpy())


def _joined(*given: Any, axis: int) -> Tensor:
    parts = [*map(tensor_of, given)]
    is_axis = type(axis) is int and all(0 <= axis < len(part.shape) for part in parts)
    require(is_axis, f"its parts have no axis {axis}")
    others = {(part.dtype, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    require(len(others) == 1, "its parts do not fit together")
    joined = Joined(parts, axis)
    is_absent = any(isinstance(part, Absent) for part in parts)
    return Absent(joined.shape, joined.dtype, _lacking) if is_absent else joined


def _computed(given: Any) -> Tensor:
    tensor = tensor_of(given)
    if isinstance(tensor, Absent):
        return tensor
    return Deferred(tensor.shape, tensor.dtype, lambda: tensor)
