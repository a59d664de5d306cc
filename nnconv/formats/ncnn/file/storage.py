"""The arrays of a .bin, and which are still as a source stores them, so that they can stay so."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnconv.ir import FLOAT32
from nnconv.tensor import Deferred, Strided, Tensor
from nnconv.tensor.lazy import Joined


class Weight(NamedTuple):
    tensor: Tensor
    tagged: bool = False
    """Whether the array has a type tag before it, which also lets it be float16."""
    exact: bool = False
    """Whether it stays float32 all the same."""
    stored: Tensor | None = None
    """Its bytes in a source .bin, with the tag, if they are to be copied as they are."""


class Decoded(Deferred):
    """An array of indices into a table. Any change but a reshape gives a plain tensor."""

    __slots__ = ("stored",)

    def __init__(self, shape: tuple[int, ...], stored: Tensor, load: Callable[[], Tensor]) -> None:
        super().__init__(shape, FLOAT32, load)
        self.stored = stored
        """Its bytes, with the tag."""

    def _reshaped(self, shape: tuple[int, ...]) -> Tensor:
        load = self._load
        return Decoded(shape, self.stored, lambda: load().reshape(*shape))


def is_float16(tensor: Tensor) -> bool:
    """Whether its elements are stored so, and have at most been moved."""
    if isinstance(tensor, Joined):
        return all(map(is_float16, tensor.parts))
    return isinstance(tensor, Strided) and tensor.scale is None and tensor.array.dtype == np.float16
