"""Ops that stand for a few simpler ones, which some runtimes compute in one layer."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

from nnconv.ir import Trait, Type, Value
from nnconv.ir.types import broadcast, same_size
from nnconv.ops.define import op, require

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def _sum_of_products(build: Builder, *terms: Value, factors: tuple[float, ...]) -> Value:
    return reduce(build.Add, [x if k == 1 else build.Mul(x, k) for x, k in zip(terms, factors)])


@op(Trait.KEEPS_AXES, expand=_sum_of_products)
def WeightedSum(*terms: Value, factors: tuple[float, ...]) -> Type:
    """The sum of two or more terms, each times its number in `factors`.

    The terms have one type: nothing broadcasts.
    """
    require(len(terms) == len(factors) > 1, "it needs two or more terms, each with a factor")
    return terms[0].type


@op(expand=lambda build, a, b: build.MatMul(a, build.move_axis(b, -1, -2)))
def RowProducts(a: Value, b: Value) -> Type:
    """A MatMul whose second operand has its last two axes swapped.

    a is (..., m, k), b (..., n, k) and the result (..., m, n).
    """
    same_size(a.shape[-1], b.shape[-1], "the inner sizes of its operands")
    return Type(a.dtype, (*broadcast([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-2]))
