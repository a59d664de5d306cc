"""Convolutions and pools over (batch, channel, *space), for any number of spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from nnconv.ir import Node, Shape, Size, Trait, Type, Value
from nnconv.ir.types import same_size
from nnconv.ops.define import op, require
from nnconv.ops.movement import Pads
from nnconv.sizes import ceil_divide, is_fixed, static

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder

Steps = tuple[int, ...]
Padding: TypeAlias = Pads | Literal["same_upper", "same_lower"]
"""(before, after) for each spatial axis. "Same" remains only where it depends on a free size."""


def extents(kernel: Sequence[int], dilations: Sequence[int]) -> Steps:
    return tuple([(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)])


def same_pads(size: Size, extent: int, stride: int, upper: bool = True) -> tuple[int, int] | None:
    """Pads that give ceil(size / stride) windows, or None if they depend on a free size."""
    remainder = (size - 1) % stride
    remainders = [remainder] if is_fixed(remainder) else range(min(stride, extent))
    totals = [max(extent - 1 - left, 0) for left in remainders]
    befores = {total // 2 if upper else total - total // 2 for total in totals}
    if len(befores) > 1:
        return None
    before = befores.pop()
    return before, max(totals) - before


def same_padding(
    space: Shape, extent: Sequence[int], strides: Sequence[int], upper: bool = True
) -> Padding:
    """TensorFlow's "same" padding; `upper` puts the odd cell at the end."""
    pads = [same_pads(*axis, upper) for axis in zip(space, extent, strides)]
    known = tuple([pair for pair in pads if pair is not None])
    return known if len(known) == len(pads) else "same_upper" if upper else "same_lower"


def _windows(x: Value, kernel: Steps, strides: Steps, dilations: Steps, pads: Padding) -> Shape:
    space = x.shape[2:]
    if not len(space) == len(kernel) == len(strides) == len(dilations):
        require(False, f"its {len(kernel)}-D window does not fit an input of rank {x.rank}")
    require(min(*kernel, *strides, *dilations) > 0, "its window sizes must be positive")
    if isinstance(pads, str):
        return tuple(map(ceil_divide, space, strides))
    counts = tuple(
        [
            (size + before + after - extent) // stride + 1
            for size, (before, after), extent, stride in zip(
                space, pads, extents(kernel, dilations), strides, strict=True
            )
        ]
    )
    for count in counts:
        require(not is_fixed(count) or count > 0, "its window is larger than its input")
    return counts


def kernel_of(weight: Value) -> Steps:
    return static(weight.shape[2:], "the kernel size")


def _channels(x: Value, weight: Value, bias: Value, group: int) -> Size:
    outputs, inputs = weight.shape[:2]
    require(group > 0 and 0 not in weight.shape, "it has no groups, or its kernel is empty")
    same_size(x.shape[1], inputs * group, "the channels of its input and its kernel")
    require(bias.shape == (outputs,), "its bias does not match its kernel")
    require(outputs % group == 0, "its groups do not divide its outputs")
    return outputs


@op(Trait.IMAGE, Trait.WEIGHTED, data_operands=1)
def Conv(
    x: Value,
    weight: Value,
    bias: Value,
    *,
    strides: Steps,
    dilations: Steps,
    pads: Padding,
    group: int = 1,
) -> Type:
    """The cross-correlation of x with weight, plus bias, over any number of spatial axes.

    x is (batch, inputs, *space), weight (outputs, inputs / group, *kernel), bias (outputs,) and the
    result (batch, outputs, *new space). Inputs and outputs are cut into `group` runs, so it is
    depthwise if that equals the inputs.

    `strides` and `dilations` have one number for each spatial axis, and `pads` one (before, after)
    pair. The padding is zeros. `pads` is a word only where it depends on a free size: the result is
    then ceil(size / stride), with the odd cell at the end (upper) or the start (lower).
    """
    space = _windows(x, kernel_of(weight), strides, dilations, pads)
    return Type(x.dtype, (x.shape[0], _channels(x, weight, bias, group), *space))


@op(Trait.IMAGE, Trait.WEIGHTED, data_operands=1)
def ConvTranspose(
    x: Value,
    weight: Value,
    bias: Value,
    *,
    strides: Steps,
    dilations: Steps,
    pads: Pads,
    group: int = 1,
) -> Type:
    """The transposed convolution of x with weight, plus bias.

    x is (batch, inputs, *space), weight (outputs, inputs / group, *kernel) as for Conv and not as
    in ONNX, bias (outputs,) and the result (batch, outputs, *new space).

    `strides` and `dilations` have one number for each spatial axis, and `pads` one (before, after)
    pair. Pads crop the result; a negative one at the end extends it.
    """
    require(x.rank == weight.rank, "its kernel does not fit the rank of its input")
    require(min(*strides, *dilations) > 0, "its window sizes must be positive")
    space = [
        (size - 1) * stride + extent - sum(pair)
        for size, stride, extent, pair in zip(
            x.shape[2:], strides, extents(kernel_of(weight), dilations), pads, strict=True
        )
    ]
    require(all(not is_fixed(size) or size > 0 for size in space), "its output is empty")
    return Type(x.dtype, (x.shape[0], _channels(x, weight, bias, group), *space))


@op(Trait.IMAGE)
def MaxPool(x: Value, *, kernel: Steps, strides: Steps, dilations: Steps, pads: Padding) -> Type:
    """The greatest element in each window of x, which is (batch, channel, *space).

    `kernel`, `strides` and `dilations` have one number for each spatial axis, and `pads` one
    (before, after) pair. Padding never wins. `pads` is a word only where it depends on a free size:
    the result is then ceil(size / stride), with the odd cell at the end (upper) or the start
    (lower).
    """
    return Type(x.dtype, (*x.shape[:2], *_windows(x, kernel, strides, dilations, pads)))


@op(Trait.IMAGE)
def AveragePool(
    x: Value,
    *,
    kernel: Steps,
    strides: Steps,
    dilations: Steps,
    pads: Padding,
    count_pads: bool = False,
) -> Type:
    """The mean of each window of x, which is (batch, channel, *space).

    `kernel`, `strides` and `dilations` have one number for each spatial axis, and `pads` one
    (before, after) pair. Padding counts as zeros with `count_pads`, and is otherwise left out.
    `pads` is a word only where it depends on a free size: the result is then ceil(size / stride),
    with the odd cell at the end (upper) or the start (lower).
    """
    return Type(x.dtype, (*x.shape[:2], *_windows(x, kernel, strides, dilations, pads)))


def _pool_by_reduction(build: Builder, x: Value, kind: str) -> Value:
    return build.reduce(kind, x, range(2, x.rank))


@op(Trait.IMAGE, expand=_pool_by_reduction)
def GlobalPool(x: Value, *, kind: Literal["mean", "max"]) -> Type:
    """The mean or the maximum, as `kind` says, of each channel of x.

    x is (batch, channel, *space), and the result (batch, channel, 1, ...) of the same rank.
    """
    require(x.rank > 2, "its input has no spatial axes")
    return Type(x.dtype, (*x.shape[:2], *[1] * (x.rank - 2)))


def is_unpadded(window: Node) -> bool:
    pads = window.attrs["pads"]
    return not isinstance(pads, str) and not any(map(any, pads))
