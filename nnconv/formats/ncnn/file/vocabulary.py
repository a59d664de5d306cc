"""The numbers and ids of ncnn's parameters that reading and writing share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

from nnconv.ir import Op, Shape
from nnconv.sizes import is_fixed

Param = int | float | str | Sequence[int] | Sequence[float]
"""Its Python type decides how it is written, and ncnn reads an int given for a float as garbage."""

MAGIC = 7767517
ARRAY_BASE = -23300
FEATURE_MASK = 31
PLACEHOLDER = 29
"""nnconv's own parameter, which ncnn ignores. It marks a MemoryData as the placeholder of an input,
and has a bit for the id of each size that is one more than in an empty input."""
INT_RANGE = range(-(2**31), 2**31)
LARGEST = 3.4028234663852886e38
"""Stands for infinity, which a .param file cannot hold."""
UNSET, NO_BATCH_AXIS = -233, 233

AXIS_LETTERS = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
SIZE_IDS = {"w": 0, "h": 1, "d": 11, "c": 2}
RANK_IDS = {4: 11, 3: 2, 2: 1, 1: 0}
"""The size that a blob of each rank has and those of lower ranks lack."""
EXPRESSION_IDS = {"Reshape": (6,), "Interp": (9,), "Crop": (19, 20, 21)}

POOLING_LAYERS = {1: "Pooling1D", 2: "Pooling", 3: "Pooling3D"}
SAME_PADS = {"same_upper": -233, "same_lower": -234}

# Each for the width, the height and the depth.
KERNEL = (1, 11, 21)
CONV_DILATION, CONV_STRIDE = (2, 12, 22), (3, 13, 23)
CONV_BEFORE, CONV_AFTER = (4, 14, 24), (15, 16, 17)
OUTPUT_PAD = (18, 19, 20)
POOL_STRIDE = (2, 12, 22)
POOL_BEFORE, POOL_AFTER = (3, 13, 23), (14, 15, 16)

DIRECTIONS = {"forward": 0, "reverse": 1, "bidirectional": 2}
GATE_ORDERS = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 2, 1, 3]}
"""From the order of the core op to ncnn's, and back."""


def size_ids(rank: int) -> list[int]:
    """The ids of a blob's sizes in Input, MemoryData and Reshape, outermost first."""
    return [SIZE_IDS[letter] for letter in AXIS_LETTERS[rank]]


@cache
def layer_op(kind: str) -> Op:
    return Op(kind, "ncnn")


def size_params(shape: Shape) -> dict[int, Param]:
    """A shape as Input, MemoryData and Reshape take it, with -1 for free sizes."""
    return {key: size if is_fixed(size) else -1 for key, size in zip(size_ids(len(shape)), shape)}


def placeholder_params(shape: Shape, enlarged: Sequence[int]) -> dict[int, Param]:
    ids = size_ids(len(shape))
    return size_params(shape) | {PLACEHOLDER: sum(1 << ids[axis] for axis in enlarged)}


def stated_sizes(params: Mapping[int, object]) -> tuple[int | None, ...] | None:
    """The outermost size that an Input layer gives, even as -1, tells its rank."""
    sizes = {key: n for key, n in params.items() if isinstance(n, int) and n not in (0, UNSET)}
    for key in SIZE_IDS.values():
        if key in sizes and sizes.get(PLACEHOLDER, 0) & 1 << key:
            sizes[key] = sizes[key] - 1 or -1
    rank = next((rank for rank, key in RANK_IDS.items() if key in sizes), None)
    return tuple(max(sizes.get(key, 0), 0) or None for key in size_ids(rank)) if rank else None
