"""Finds each layer's arrays in the .bin, which has no names or lengths of its own."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnconv.errors import ModelError, UnsupportedError, within
from nnconv.formats.frontend.signatures import LFS_POINTER
from nnconv.formats.ncnn.file.layouts import Slot, slots_of
from nnconv.formats.ncnn.file.param import ParamLayer
from nnconv.formats.ncnn.file.storage import Decoded, Weight
from nnconv.ir import FLOAT32
from nnconv.ir.types import DType
from nnconv.tensor import Deferred, MappedFile, Strided, Tensor

_BYTE, _BFLOAT16 = np.dtype(np.uint8), np.dtype(np.uint16)
_TAGS: dict[int, DType] = {
    0: FLOAT32,
    0x0002C056: FLOAT32,
    0x01306B47: np.dtype(np.float16),
    0x000D4B38: np.dtype(np.int8),
    0x01348B83: _BFLOAT16,
}
_TABLE_BYTES = 1024  # any other tag announces 256 numbers, and an index for each element
_MAX_READINGS = 64

Arrays = dict[str, Weight]
"""By role, in the order of the file."""


class _Wanted(NamedTuple):
    layer: ParamLayer
    slots: list[Slot] | None


def about(layer: ParamLayer) -> str:
    return f"layer {layer.name!r} ({layer.kind})"


def is_bfloat16(weight: Weight) -> bool:
    if weight.stored is None or not weight.tagged:
        return False
    return (
        _TAGS.get(int.from_bytes(weight.stored.slice(0, range(4)).numpy(), "little")) is _BFLOAT16
    )


def _bare_type(slot: Slot) -> DType:
    return np.dtype(np.int8) if slot.packed else FLOAT32


def _tag_bytes(slot: Slot) -> int:
    return 4 if slot.tagged else 0


def _padded(size: int) -> int:
    return -(-size // 4) * 4


class _Bin:
    def __init__(self, path: Path) -> None:
        self.name, self.exists = path.name, path.is_file()
        self.size = path.stat().st_size if self.exists else 0
        self.file = MappedFile(path) if self.size else None
        if self.size >= len(LFS_POINTER) and self._head(len(LFS_POINTER)) == LFS_POINTER:
            raise ModelError(
                f"its {self.name} is a Git LFS pointer; fetch the file with `git lfs pull`"
            )

    def _head(self, count: int) -> bytes:
        return self.view(0, _BYTE, count).numpy().tobytes()

    def view(self, offset: int, dtype: DType, count: int) -> Strided:
        if not self.exists:
            raise ModelError(f"its weights belong in {self.name}, which is missing")
        if self.file is None or offset + count * dtype.itemsize > self.size:
            raise ModelError(
                f"its weights lie past the end of {self.name}, which is truncated "
                "or belongs to another model"
            )
        return Strided(self.file.array(offset, dtype, [count]), self.file)

    def tag(self, offset: int) -> int:
        return int(self.view(offset, np.dtype(np.uint32), 1).array[0])

    def array(self, offset: int, slot: Slot) -> tuple[Weight, int]:
        """The array, and where the next one starts."""
        dtype = _TAGS.get(self.tag(offset)) if slot.tagged else _bare_type(slot)
        start = offset + _tag_bytes(slot) + (_TABLE_BYTES if dtype is None else 0)
        data = self.view(start, _BYTE if dtype is None else dtype, slot.size)
        end = start + _padded(data.array.nbytes)
        if dtype is FLOAT32:
            return Weight(data, slot.tagged), end
        tensor: Tensor = data
        stored = self.view(offset, _BYTE, end - offset)
        if dtype is None:
            table = self.view(offset + 4, FLOAT32, 256)
            tensor = Decoded(data.shape, stored, lambda: Strided(table.numpy()[data.numpy()]))
        elif dtype is _BFLOAT16:  # older releases cannot read it, so it is widened
            tensor = Deferred(data.shape, FLOAT32, lambda: _widened(data))
        return Weight(tensor, slot.tagged, stored=stored), end

    def layers(self, wanted: Sequence[_Wanted], offset: int) -> tuple[list[Arrays], int]:
        found: list[Arrays] = []
        for layer, slots in wanted:
            found.append({})
            for slot in slots or ():
                with within(about(layer)):
                    found[-1][slot.role], offset = self.array(offset, slot)
        return found, offset

    def starts(self, wanted: Sequence[_Wanted], earliest: int) -> set[int]:
        """Where these layers' arrays could start, if they end with the file."""
        places = {self.size}
        for slot in reversed([slot for _, slots in wanted for slot in slots or ()]):
            forms = _TAGS if slot.tagged else {0: _bare_type(slot)}
            places = {
                start
                for end in places
                for tag, dtype in forms.items()
                if (start := end - _padded(slot.size * dtype.itemsize) - _tag_bytes(slot))
                >= earliest
                and (not slot.tagged or self.tag(start) == tag)
            }
            if len(places) > _MAX_READINGS:
                return set()
        return places


def _widened(bfloat16: Tensor) -> Tensor:
    return Strided((bfloat16.numpy().astype(np.uint32) << 16).view(FLOAT32))


def read_arrays(path: Path, layers: Sequence[ParamLayer]) -> list[Arrays]:
    """Each layer's arrays. Every byte of the file belongs to one."""
    wanted = []
    for layer in layers:
        with within(about(layer)):
            wanted.append(_Wanted(layer, slots_of(layer.kind, layer.params)))
    weights = _Bin(path)
    custom = [index for index, (_, slots) in enumerate(wanted) if slots is None]
    first = custom[0] if custom else len(wanted)
    found, offset = weights.layers(wanted[:first], 0)
    if not custom:
        if offset != weights.size:
            raise ModelError(
                f"its layers read {offset:,} bytes, but {path.name} has {weights.size:,}; "
                "the two files may not belong together"
            )
        return found
    if not weights.exists:
        raise ModelError(f"its weights belong in {path.name}, which is missing")
    try:
        rest, end = weights.layers(wanted[first:], offset)
        if end == weights.size:
            return found + rest
    except ModelError:
        pass  # the custom layer's own bytes were taken for the next layer's
    starts = weights.starts(wanted[first:], offset) if len(custom) == 1 else set()
    if len(starts) != 1:
        names = ", ".join(about(layers[index]) for index in custom[:5])
        raise UnsupportedError(
            f"cannot tell how much of {path.name} belongs to the custom {names}; "
            "the file may also be truncated"
        )
    own = weights.view(offset, _BYTE, min(starts) - offset)
    rest, _ = weights.layers(wanted[first + 1 :], min(starts))
    return [*found, {"data": Weight(own, stored=own)}, *rest]
