"""Ops that combine elements along axes."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv.errors import UnsupportedError
from nnconv.formats.pt2.lift.operands import Axes, axes_of, numeric, promoted
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import BOOL, FLOAT32, INT64, Value
from nnconv.ops import Builder, normal_axis
from nnconv.ops.library import algebra
from nnconv.sizes import product

_KINDS = {"amax": "max", "amin": "min", "any": "max", "all": "min"}


def _kept(build: Builder, y: Value, axes: Sequence[int], keepdim: bool) -> Value:
    return y if keepdim else build.squeeze(y, axes)


@aten("sum mean prod amax amin any all", ignores=("dtype",))
def reduction(
    node: TorchNode, build: Builder, x: Value, *, dim: Axes = None, keepdim: bool = False
) -> Value:
    axes = [] if dim == () and node.op in ("any", "all") else axes_of(x, dim)
    x = numeric(build, build.cast(x, BOOL if node.op in ("any", "all") else node.dtype))
    return build.reduce(_KINDS.get(node.op, node.op), x, axes, keepdim)


@aten("argmax argmin")
def place_of_extreme(
    node: TorchNode, build: Builder, x: Value, *, dim: int | None = None, keepdim: bool = False
) -> Value:
    numbers = numeric(build, build.reshape(x, [-1]) if dim is None or not x.rank else x)
    if node.op.endswith("min"):
        numbers = build.Neg(build.cast(numbers, INT64) if x.dtype.kind == "u" else numbers)
    axis = normal_axis(dim or 0, numbers.rank)
    y = build.ArgMax(numbers, axis=axis)
    if numbers.rank != x.rank:
        return build.reshape(y, (1,) * x.rank if keepdim else ())
    return _kept(build, y, [axis], keepdim)


@aten("max min")
def extreme(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    dim: int | None = None,
    keepdim: bool = False,
    other: Value | None = None,
) -> list[Value]:
    if other is not None:
        pair = [numeric(build, own) for own in promoted(build, x, other)]
        return [getattr(build, node.op.title())(*pair)]
    y = build.reduce(node.op, numeric(build, x), axes_of(x, dim), keepdim)
    if not any(node.is_used[1:]):
        return [y]
    return [y, place_of_extreme(node, build, x, dim=dim, keepdim=keepdim)]


@aten("var std var_mean std_mean")
def variance(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    dim: Axes = None,
    correction: float | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
) -> list[Value]:
    axes = axes_of(x, dim)
    y = algebra.variance(build, x, axes)
    if lost := unbiased if correction is None else correction:
        count = build.size(product([x.shape[axis] for axis in axes]), FLOAT32)
        y = build.Mul(y, build.Div(count, build.Max(build.Sub(count, float(lost)), 0)))
    y = _kept(build, build.Sqrt(y) if node.op.startswith("std") else y, axes, keepdim)
    return [y, build.reduce("mean", x, axes, keepdim)] if node.op.endswith("mean") else [y]


@aten("logsumexp")
def log_sum_exp(
    node: TorchNode, build: Builder, x: Value, *, dim: Axes, keepdim: bool = False
) -> Value:
    axes = axes_of(x, dim)
    return _kept(build, algebra.log_sum_exp(build, build.cast(x, FLOAT32), axes), axes, keepdim)


@aten("linalg_vector_norm norm frobenius_norm", ignores=("dtype",))
def norm(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    ord: float = 2,
    p: float | None = None,
    dim: Axes = None,
    keepdim: bool = False,
) -> Value:
    axes = axes_of(x, dim)
    return _kept(build, algebra.vector_norm(build, x, axes, ord if p is None else p), axes, keepdim)


@aten("linalg_norm", ignores=("dtype",))
def vector_or_matrix_norm(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    ord: float | str | None = None,
    dim: Axes = None,
    keepdim: bool = False,
) -> Value:
    if ord is None or ord == "fro":
        return norm(node, build, x, dim=dim, keepdim=keepdim)
    if isinstance(ord, str) or len(axes_of(x, dim)) != 1:
        raise UnsupportedError(f"the matrix norm {ord!r} is not supported")
    return norm(node, build, x, ord=ord, dim=dim, keepdim=keepdim)


@aten("pairwise_distance")
def distance(
    node: TorchNode,
    build: Builder,
    *,
    x1: Value,
    x2: Value,
    p: float = 2,
    eps: float = 1e-6,
    keepdim: bool = False,
) -> Value:
    return norm(node, build, build.Add(build.Sub(x1, x2), eps), ord=p, dim=-1, keepdim=keepdim)


@aten("cdist _cdist_forward", ignores=("compute_mode",))
def distances(node: TorchNode, build: Builder, *, x1: Value, x2: Value, p: float = 2) -> Value:
    gaps = build.Sub(build.unsqueeze(x1, [-2]), build.unsqueeze(x2, [-3]))
    return norm(node, build, gaps, ord=p, dim=-1)


@aten("cumsum cumprod", ignores=("dtype",))
def cumulative(node: TorchNode, build: Builder, x: Value, *, dim: int) -> Value:
    accumulate = algebra.cumulative_sum if node.op == "cumsum" else algebra.cumulative_product
    return accumulate(build, build.cast(x, node.dtype), normal_axis(dim, x.rank))


@aten("diff", choices={"n": (1,)})
def difference(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    n: int = 1,
    dim: int = -1,
    prepend: Value | None = None,
    append: Value | None = None,
) -> Value:
    parts = [build.cast(part, node.dtype) for part in (prepend, x, append) if part is not None]
    x = numeric(build, build.concat(parts, dim))
    size = x.shape[dim]
    return build.Sub(build.slice(x, dim, 1, size), build.slice(x, dim, 0, size - 1))
