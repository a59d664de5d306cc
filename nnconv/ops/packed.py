"""Layers whose weights are integers, though they take and give floats."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nnconv.ir import FLOAT32, Trait, Type, Value
from nnconv.ops.define import op, require
from nnconv.ops.linear import Dense, Step
from nnconv.ops.recurrent import Recurrent
from nnconv.sizes import ceil_divide, product

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def _dense(
    build: Builder, x: Value, integers: Value, scales: Value, bias: Value, bits: int, block: int
) -> Value:
    columns = np.arange(int(str(integers.shape[1]))) // block
    weight = build.Mul(build.cast(integers, FLOAT32), build.Gather(scales, columns, axis=1))
    return build.Dense(x, weight, bias)


@op(Trait.KEEPS_AXES, data_operands=1, expand=_dense)
def PackedDense(
    x: Value, integers: Value, scales: Value, bias: Value, *, bits: Literal[4, 8], block: int
) -> Any:
    """A Dense whose weight is integers of `bits` bits, with a scale for each `block` along a row.

    `integers` is int8 (outputs, inputs), `scales` (outputs, blocks) and `bias` (outputs,). A
    runtime may round each row of x to eight bits too.
    """
    outputs, inputs = integers.shape
    require(integers.dtype == np.int8 and scales.dtype == FLOAT32, "its weights have wrong types")
    fits = block > 0 and scales.shape == (outputs, ceil_divide(inputs, block))
    require(fits, "it needs a scale for each block")
    return Dense.apply([x, integers, bias], {})[1]


def _recurrent(build: Builder, *operands: Value, layer: Step) -> tuple[Value, ...]:
    x, *rest = operands[:-2]
    for index, scales in enumerate(operands[-2:]):
        count = product(scales.shape)
        rows, zeros = (
            build.reshape(rest[index], (count, -1)),
            build.full([count], 0, rest[index].dtype),
        )
        real = build.Dequantize(rows, build.reshape(scales, (count,)), zeros)
        rest[index] = build.reshape(real, rest[index].shape)
    return build.emit(layer.op, [x, *rest], layer.attrs)


@op(expand=_recurrent)
def PackedRecurrent(*operands: Value, layer: Step) -> list[Type]:
    """The Recurrent `layer`, with an int8 weight and recurrence.

    The operands are the layer's, and then the scales (D, G*H) of the rows of those two. A runtime
    may round the input and the state to eight bits too.
    """
    require(layer.op is Recurrent and len(operands) >= 6, "it holds no recurrent layer")
    for integers, scales in zip(operands[1:3], operands[-2:]):
        require(integers.dtype == np.int8, "its weights are not int8")
        require(scales.type == Type(FLOAT32, integers.shape[:2]), "it needs a scale for each row")
    return list(Recurrent.apply(operands[:-2], layer.attrs)[1])
