"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnconv.ir import Trait, Type, Value
from nnconv.ir.types import same_size, with_rank
from nnconv.ops.define import op, require
from nnconv.sizes import is_static, product

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def _scale_and_shift(build: Builder, x: Value, scale: Value, shift: Value, axis: int) -> Value:
    along_axis = (scale.shape[0], *[1] * (x.rank - 1 - axis))
    return build.Add(
        build.Mul(x, build.reshape(scale, along_axis)), build.reshape(shift, along_axis)
    )


@op(Trait.ANY_LAYOUT, axis_attrs=("axis",), data_operands=1, expand=_scale_and_shift)
def BatchNorm(x: Value, scale: Value, shift: Value, *, axis: int) -> Type:
    """x * scale + shift along `axis`: a batch norm with its statistics multiplied out.

    scale and shift are vectors as long as that axis.
    """
    require(scale.rank == 1 and scale.shape == shift.shape, "its parameters differ in shape")
    same_size(x.shape[axis], scale.shape[0], "the channels of its input and its parameters")
    return x.type


def _by_root_mean_square(build: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    mean_square = build.reduce("mean", build.Square(x), axes)
    return build.Div(x, build.Sqrt(build.Add(mean_square, epsilon)))


def standardized(build: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """(x - mean) / sqrt(variance + epsilon), in simple ops."""
    return _by_root_mean_square(build, build.Sub(x, build.reduce("mean", x, axes)), axes, epsilon)


def _layer_norm(build: Builder, x: Value, scale: Value, shift: Value, epsilon: float) -> Value:
    return build.Add(build.Mul(standardized(build, x, [-1], epsilon), scale), shift)


def _rms_norm(build: Builder, x: Value, scale: Value, epsilon: float) -> Value:
    return build.Mul(_by_root_mean_square(build, x, [-1], epsilon), scale)


def _along(x: Value, axis: int, *parameters: Value) -> Type:
    for parameter in parameters:
        require(parameter.rank == 1 and x.rank > 0, "its parameters are not vectors")
        same_size(x.shape[axis], parameter.shape[0], "the widths of its input and its parameters")
    return x.type


@op(Trait.KEEPS_AXES, data_operands=1, expand=_layer_norm)
def LayerNorm(x: Value, scale: Value, shift: Value, *, epsilon: float) -> Type:
    """(x - mean(x)) / sqrt(variance(x) + epsilon) * scale + shift on the last axis.

    scale and shift are vectors as long as that axis. `ops.normalize` takes any axes.
    """
    return _along(x, -1, scale, shift)


@op(Trait.KEEPS_AXES, data_operands=1, expand=_rms_norm)
def RMSNorm(x: Value, scale: Value, *, epsilon: float) -> Type:
    """x / sqrt(mean(x * x) + epsilon) * scale on the last axis.

    scale is a vector as long as that axis.
    """
    return _along(x, -1, scale)


def normalize(
    build: Builder,
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    scale: Value | None = None,
    shift: Value | None = None,
    centred: bool = True,
) -> Value:
    """A layer norm over any axes, or an RMS norm if not `centred`. Parameters broadcast to x."""
    require(all(-x.rank <= axis < x.rank for axis in axes), "one of its axes does not exist")
    axes = sorted({axis % x.rank for axis in axes})
    sizes = tuple([x.shape[axis] for axis in axes])
    if not is_static(sizes):
        y = (standardized if centred else _by_root_mean_square)(build, x, axes, epsilon)
    else:
        width = product(sizes)
        along = tuple([size if axis in axes else 1 for axis, size in enumerate(x.shape)])
        gamma, beta = build.full([width], 1), build.full([width], 0)
        if scale is not None and with_rank(scale.shape, x.rank) == along:
            gamma, scale = build.reshape(scale, [width]), None
        if (
            centred
            and scale is None
            and shift is not None
            and with_rank(shift.shape, x.rank) == along
        ):
            beta, shift = build.reshape(shift, [width]), None
        order = [*[axis for axis in range(x.rank) if axis not in axes], *axes]
        moved = build.transpose(x, order)
        rows = build.reshape(moved, (*moved.shape[: x.rank - len(axes)], width))
        if centred:
            y = build.LayerNorm(rows, gamma, beta, epsilon=epsilon)
        else:
            y = build.RMSNorm(rows, gamma, epsilon=epsilon)
        y = build.transpose(build.reshape(y, moved.shape), map(order.index, range(x.rank)))
    y = y if scale is None else build.Mul(y, scale)
    return y if shift is None else build.Add(y, shift)


def _group_norm(
    build: Builder, x: Value, scale: Value, shift: Value, groups: int, epsilon: float
) -> Value:
    grouped = build.reshape(x, (x.shape[0], groups, x.shape[1] // groups * product(x.shape[2:])))
    y = build.reshape(standardized(build, grouped, [2], epsilon), x.shape)
    return build.BatchNorm(y, scale, shift, axis=1)


@op(Trait.KEEPS_AXES, data_operands=1, expand=_group_norm)
def GroupNorm(x: Value, scale: Value, shift: Value, *, groups: int, epsilon: float) -> Type:
    """(x - mean) / sqrt(variance + epsilon) * scale + shift, over each group of channels.

    x is (batch, channel, *space), and scale and shift are (channel,). The statistics are those of
    one sample's space and group. As many `groups` as channels make it an instance norm.
    """
    require(x.rank > 1, "its input has no channels")
    require(groups > 0 and scale.shape[0] % groups == 0, "its groups do not divide its channels")
    return _along(x, 1, scale, shift)


def _l2_normalize(build: Builder, x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    squares = build.reduce("sum", build.Square(x), axes)
    return build.Div(x, build.Sqrt(build.Max(squares, epsilon)))


@op(Trait.ANY_LAYOUT, axis_attrs=("axes",), expand=_l2_normalize)
def L2Normalize(x: Value, *, axes: tuple[int, ...], epsilon: float = 1e-12) -> Type:
    """x / sqrt(max(sum(x * x), epsilon)), with the sum over `axes`."""
    return x.type


def _response_by_pooling(
    build: Builder, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    rows = build.reshape(build.Square(x), (x.shape[0], 1, x.shape[1], product(x.shape[2:])))
    mean = build.AveragePool(
        rows,
        kernel=(size, 1),
        strides=(1, 1),
        dilations=(1, 1),
        pads=(((size - 1) // 2, size // 2), (0, 0)),
        count_pads=True,
    )
    factors = build.Pow(build.Add(build.Mul(mean, alpha), bias), -beta)
    return build.Mul(x, build.reshape(factors, x.shape))


@op(expand=_response_by_pooling)
def LRN(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Type:
    """x / (bias + alpha * the mean square of `size` neighbouring channels) ** beta

    x is (batch, channel, *space).
    """
    require(x.rank >= 2 and size > 0, "it needs channels, and a positive size")
    return x.type
