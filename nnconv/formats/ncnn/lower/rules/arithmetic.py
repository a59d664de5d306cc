"""Elementwise arithmetic. Every blob is float; booleans are 0 and 1."""

from __future__ import annotations

from math import isfinite

from nnconv import ops
from nnconv.formats.backend.decompositions import WRAPPING_OPS, wrapping_arithmetic, wrapping_cast
from nnconv.formats.backend.frames import MAX_RANK, broadcast_kinds, fit, framed
from nnconv.formats.ncnn.file.vocabulary import Param
from nnconv.formats.ncnn.lower.net import Net, decomposes, lowers
from nnconv.ir import BOOL, FLOAT32, Node, Value
from nnconv.ir.types import with_rank
from nnconv.rewrite import Replacement
from nnconv.sizes import product

_ELTWISE_SUM = 1
_UNARY_CODES = {
    ops.Abs: 0,
    ops.Neg: 1,
    ops.Floor: 2,
    ops.Ceil: 3,
    ops.Square: 4,
    ops.Sqrt: 5,
    ops.Exp: 7,
    ops.Sin: 9,
    ops.Cos: 10,
    ops.Tan: 11,
    ops.Asin: 12,
    ops.Acos: 13,
    ops.Atan: 14,
    ops.Reciprocal: 15,
    ops.Round: 18,
    ops.Trunc: 19,
}
# The code for (a, b), and for (b, a).
_BINARY_CODES = {
    ops.Add: (0, 0),
    ops.Sub: (1, 7),
    ops.Mul: (2, 2),
    ops.Div: (3, 8),
    ops.Max: (4, 4),
    ops.Min: (5, 5),
    ops.Atan2: (10, 11),
    ops.And: (2, 2),
    ops.Or: (4, 4),
}


def with_scalar(net: Net, blob: Value, code: int, scalar: float) -> Value:
    return net.layer("BinaryOp", [blob], params={0: code, 1: 1, 2: float(scalar)})


def without_depth(net: Net, blob: Value) -> Value:
    """In old runtimes, some elementwise layers cover only the first plane of each 4-D channel."""
    if blob.rank < MAX_RANK:
        return blob
    return net.reshape(blob, (*blob.shape[:2], product(blob.shape[2:])))


def _above(net: Net, blob: Value, bound: float) -> Value:
    return net.layer("Threshold", [without_depth(net, blob)], params={0: float(bound)})


def _plain_scalar(value: Value) -> float | None:
    """The number, if a .param file can hold it."""
    scalar = value.scalar
    return scalar if scalar is not None and isfinite(scalar) else None


@lowers(*_UNARY_CODES)
def unary(net: Net, node: Node, x: Value) -> Value:
    return net.layer("UnaryOp", [net.blob(x)], params={0: _UNARY_CODES[node.op]})


@lowers(ops.Log)
def logarithm(net: Net, node: Node, x: Value) -> Value:
    """UnaryOp's logarithm of 0 is NaN."""
    return net.layer("Log", [without_depth(net, net.blob(x))])


def combine(net: Net, a: Value, b: Value, result: Value, codes: tuple[int, int]) -> Value:
    """A BinaryOp with NumPy's broadcasting, which ncnn follows only for blobs of equal rank."""
    if (scalar := _plain_scalar(b)) is not None:
        return with_scalar(net, net.blob(a), codes[0], scalar)
    if (scalar := _plain_scalar(a)) is not None:
        return with_scalar(net, net.blob(b), codes[1], scalar)
    shape = result.shape
    shapes = [with_rank(operand.shape, len(shape)) for operand in (a, b)]
    full = [net.held(operand) for operand, own in zip((a, b), shapes) if own == shape]
    frame = fit(shape, next(filter(None, full), None), kinds=broadcast_kinds(shapes))
    blob_shape = framed(shape, frame)
    blobs = []
    for operand, own in zip((a, b), shapes):
        wanted = framed(own, frame)
        is_per_channel = wanted == (blob_shape[0], *[1] * (len(frame) - 1))
        if is_per_channel and full and net.held(operand) == wanted[:1] != blob_shape:
            wanted = wanted[:1]  # a vector pairs with the outermost axis by itself
        blobs.append(net.blob(operand, wanted))
    return net.layer("BinaryOp", blobs, blob_shape, {0: codes[0]})


@lowers(*_BINARY_CODES)
def binary(net: Net, node: Node, a: Value, b: Value) -> Value:
    return combine(net, a, b, node.output, _BINARY_CODES[node.op])


@lowers(ops.WeightedSum)
def weighted_sum(net: Net, node: Node, *terms: Value, factors: tuple[float, ...]) -> Value:
    first = net.blob(terms[0])
    params: dict[int, Param] = {0: _ELTWISE_SUM}
    if set(factors) != {1}:
        params[1] = list(map(float, factors))
    blobs = [first, *[net.blob(term, first.shape) for term in terms[1:]]]
    return net.layer("Eltwise", blobs, params=params)


@decomposes(ops.Div)
def whole_quotient(node: Node, build: ops.Builder) -> Replacement:
    """ncnn may multiply by a reciprocal, which leaves 49 / 49 just short of 1."""
    if node.output.dtype.kind == "f":
        return None
    a, b = (build.cast(operand, FLOAT32) for operand in node.inputs)
    return build.Cast(
        build.Div(build.Add(a, build.Clip(a, low=-0.5, high=0.5)), b), to=node.output.dtype
    )


@decomposes(ops.FloorDiv)
def floored_quotient(node: Node, build: ops.Builder) -> Replacement:
    a, b = (build.cast(operand, FLOAT32) for operand in node.inputs)
    floored = ops.floor_from_estimate(build, a, b, build.Round(build.Div(a, b)))
    return build.cast(floored, node.output.dtype)


@lowers(ops.Greater)
def greater(net: Net, node: Node, a: Value, b: Value) -> Value:
    if (bound := _plain_scalar(b)) is not None:
        return _above(net, net.blob(a), bound)
    difference = combine(net, a, b, node.output, _BINARY_CODES[ops.Sub])
    return _above(net, difference, 0)


@lowers(ops.Not)
def negation(net: Net, node: Node, x: Value) -> Value:
    return with_scalar(net, net.blob(x), _BINARY_CODES[ops.Sub][1], 1.0)


@decomposes(ops.Equal)
def equal_by_difference(node: Node, build: ops.Builder) -> Replacement:
    a, b = (build.cast(operand, FLOAT32) for operand in node.inputs)
    if a is b:  # asks whether it is a number
        return build.Greater(build.Abs(a), -1)
    return build.Not(build.Greater(build.Abs(build.Sub(a, b)), 0))


decomposes(*WRAPPING_OPS)(wrapping_arithmetic)
decomposes(ops.Cast)(wrapping_cast)


@lowers(ops.Cast)
def cast(net: Net, node: Node, x: Value, to: object) -> Value:
    blob, dtype = net.blob(x), node.output.dtype
    if dtype == BOOL and x.dtype != BOOL:
        size = net.layer("UnaryOp", [blob], params={0: _UNARY_CODES[ops.Abs]})
        return _above(net, size, 0)
    if dtype.kind in "iu" and x.dtype.kind == "f":
        return net.layer("UnaryOp", [blob], params={0: _UNARY_CODES[ops.Trunc]})
    return blob
