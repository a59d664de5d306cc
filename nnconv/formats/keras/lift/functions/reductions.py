"""Reductions, norms and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.functions.arguments import (
    axes_of,
    booleans,
    element_type,
    floats,
    integer,
    integers,
    is_number,
    number,
    numbers,
    on_axis,
    tensor,
)
from nnconv.formats.keras.lift.functions.table import function
from nnconv.formats.keras.lift.rules import merging
from nnconv.ir import BOOL, INT32, INT64, Value
from nnconv.ops import Builder
from nnconv.ops.library import algebra
from nnconv.ops.library.algebra import REDUCTIONS, Reduction
from nnconv.ops.library.einsum import einsum


def _reduction(names: str, reducer: Reduction, read: Callable[..., Value]) -> None:
    @function(names)
    def apply(
        build: Builder, x: Any, axis: Any = None, keepdims: bool = False, *, dtype: Any = None
    ) -> Value:
        value = read(build, x)
        axes = axes_of(value, axis)
        y = reducer(build, value, axes)
        return build.cast(y if keepdims else build.squeeze(y, axes), element_type(dtype, y.dtype))


def _through_floats(kind: str) -> Reduction:
    return lambda build, x, axes: build.cast(build.reduce(kind, floats(build, x), axes), x.dtype)


def _numbers(build: Builder, x: Any) -> Value:
    return numbers(build, x)[0]


_reduction("tf.reduce_sum K,ops,np.sum", REDUCTIONS["Sum"], _numbers)
_reduction("tf.reduce_prod K,ops,np,math.prod", REDUCTIONS["Prod"], _numbers)
_reduction("tf.reduce_max K,ops,np.max ops,np.amax", REDUCTIONS["Max"], tensor)
_reduction("tf.reduce_min K,ops,np.min ops,np.amin", REDUCTIONS["Min"], tensor)
_reduction("tf.reduce_mean", algebra.mean, tensor)
_reduction(
    "K.mean",
    algebra.mean,
    lambda build, x: floats(build, x) if tensor(build, x).dtype == BOOL else tensor(build, x),
)
_reduction("ops,np.mean", REDUCTIONS["Mean"], floats)
_reduction("tf.reduce_any K,ops,np.any", _through_floats("max"), booleans)
_reduction("tf.reduce_all K,ops,np.all", _through_floats("min"), booleans)
_reduction("tf.reduce_variance K,ops,np.var", algebra.variance, floats)
_reduction(
    "tf.reduce_std K,ops,np.std",
    lambda build, x, axes: build.Sqrt(algebra.variance(build, x, axes)),
    floats,
)
_reduction("tf.reduce_logsumexp K,ops.logsumexp", algebra.log_sum_exp, floats)
_reduction("tf.reduce_euclidean_norm", REDUCTIONS["L2"], floats)
_reduction(
    "ops,np.ptp",
    lambda build, x, axes: build.Sub(build.reduce("max", x, axes), build.reduce("min", x, axes)),
    _numbers,
)
_reduction(
    "tf,np.count_nonzero", REDUCTIONS["Sum"], lambda build, x: build.cast(booleans(build, x), INT64)
)
_reduction(
    "ops.count_nonzero", REDUCTIONS["Sum"], lambda build, x: build.cast(booleans(build, x), INT32)
)


@function("ops,np.average")
def average(build: Builder, x: Any, axis: Any = None, weights: Any = None) -> Value:
    value = floats(build, x)
    axes = axes_of(value, axis)
    if weights is None:
        return build.reduce("mean", value, axes, keep=False)
    scales = floats(build, weights)
    if scales.rank != value.rank:
        (only,) = axes
        scales = build.reshape(scales, ops.replaced((1,) * value.rank, only, -1))
    total = build.reduce("sum", build.Mul(value, scales), axes)
    return build.squeeze(build.Div(total, build.reduce("sum", scales, axes)), axes)


@function("tf.moments")
def moments(
    build: Builder, x: Any, axis: Any, shift: Any = None, keepdims: bool = False
) -> list[Value]:
    value = floats(build, x)
    axes = axes_of(value, axis)
    results = build.reduce("mean", value, axes), algebra.variance(build, value, axes)
    return [y if keepdims else build.squeeze(y, axes) for y in results]


function("ops.moments")(
    lambda build, x, axis, keepdims=False: moments(build, x, axis, None, keepdims)
)


def _arg_extreme(name: str, sign: int) -> None:
    @function(f"ops,np.{name}")
    def apply(build: Builder, x: Any, axis: Any = None, keepdims: bool = False) -> Value:
        value = floats(build, x)
        rows, along = on_axis(build, value, axis)
        y = build.cast(build.ArgMax(rows if sign > 0 else build.Neg(rows), axis=along), INT32)
        if keepdims:
            return build.reshape(y, [1] * value.rank) if axis is None else y
        return build.squeeze(y, [along])

    @function(f"tf.{name}")
    def first_axis_by_default(build: Builder, x: Any, axis: Any = None, dtype: Any = None) -> Value:
        return build.cast(apply(build, x, 0 if axis is None else axis), element_type(dtype, INT64))

    function(f"K.{name}")(lambda build, x, axis=-1: first_axis_by_default(build, x, axis))


_arg_extreme("argmax", 1)
_arg_extreme("argmin", -1)


@function("tf,K.cumsum")
def cumsum(
    build: Builder, x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False
) -> Value:
    return algebra.cumulative_sum(build, _numbers(build, x), integer(axis), exclusive, reverse)


@function("ops,np.cumsum")
def flat_cumsum(build: Builder, x: Any, axis: Any = None, dtype: Any = None) -> Value:
    value = _numbers(build, x)
    return cumsum(build, *on_axis(build, build.cast(value, element_type(dtype, value.dtype)), axis))


@function("ops,np.norm")
def norm(
    build: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Value:
    value = floats(build, x)
    axes = axes_of(value, axis)
    if len(axes) > 1 and ord not in (None, "fro", "euclidean"):
        raise UnsupportedError(f"the matrix norm of order {ord} is not supported")
    order = 2 if ord in (None, "fro", "euclidean") else number(ord)
    y = algebra.vector_norm(build, value, axes, order)
    return y if keepdims else build.squeeze(y, axes)


@function("tf.norm")
def flat_norm(
    build: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Value:
    if axis is not None:
        return norm(build, x, ord, axis, keepdims)
    value = floats(build, x)
    y = norm(build, build.reshape(value, [-1]), ord)
    return build.reshape(y, [1] * value.rank) if keepdims else y


@function("tf,K.l2_normalize")
def l2_normalize(build: Builder, x: Any, axis: Any = None, epsilon: Any = 1e-12) -> Value:
    value = floats(build, x)
    return build.L2Normalize(value, axes=tuple(axes_of(value, axis)), epsilon=number(epsilon))


@function("ops.normalize")
def normalize(build: Builder, x: Any, axis: Any = -1, order: Any = 2, epsilon: Any = None) -> Value:
    value, floor = floats(build, x), 1e-7 if epsilon is None else number(epsilon)
    if order == 2:
        return l2_normalize(build, value, axis, floor * floor)
    return build.Div(value, build.Max(norm(build, value, order, axis, True), floor))


@function("tf,ops,np,operator.matmul")
def matmul(
    build: Builder,
    x: Any,
    y: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    a, b = numbers(build, x, y)
    a = build.move_axis(a, -1, -2) if transpose_a or adjoint_a else a
    return algebra.matmul(build, a, build.move_axis(b, -1, -2) if transpose_b or adjoint_b else b)


@function("tf.matvec")
def matvec(build: Builder, x: Any, y: Any, transpose_a: bool = False) -> Value:
    column = build.unsqueeze(tensor(build, y), [-1])
    return build.squeeze(matmul(build, x, column, transpose_a), [-1])


@function("tf,ops,np.tensordot")
def tensordot(build: Builder, x: Any, y: Any, axes: Any = 2) -> Value:
    a, b = numbers(build, x, y)
    if is_number(axes):
        count = integer(axes)
        return algebra.tensordot(build, a, b, range(-count, 0), range(count))
    return algebra.tensordot(build, a, b, *map(integers, axes))


@function("K,ops,np.dot")
def dot(build: Builder, x: Any, y: Any) -> Value:
    a, b = numbers(build, x, y)
    if 0 in (a.rank, b.rank):
        return build.Mul(a, b)
    return algebra.tensordot(build, a, b, [-1], [max(b.rank - 2, 0)])


function("ops,np.inner")(lambda build, x, y: tensordot(build, x, y, [-1, -1]))


@function("ops,np.outer")
def outer(build: Builder, x: Any, y: Any) -> Value:
    a, b = numbers(build, x, y)
    return build.Mul(build.reshape(a, (-1, 1)), build.reshape(b, (1, -1)))


@function("K.batch_dot")
def batch_dot(build: Builder, x: Any, y: Any, axes: Any = None) -> Value:
    a, b = numbers(build, x, y)
    pair = (-1, max(b.rank - 2, 1)) if axes is None else (integers(axes) * 2)[:2]
    return merging.batch_dot(build, (a, b), pair)


@function("tf,ops,np.einsum")
def summation(
    build: Builder, *operands: Any, subscripts: str | None = None, optimize: Any = None
) -> Value:
    equation, *terms = operands if subscripts is None else (subscripts, *operands)
    if not terms:
        raise ModelError("Keras did not save its operands; use an EinsumDense or Lambda layer")
    return einsum(build, equation, *numbers(build, *terms))
