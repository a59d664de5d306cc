"""Activations, elementwise operations and reductions."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.espresso.lift.registry import EspressoLayer, espresso_layer, known
from nnconv.ir import BOOL, FLOAT32, Value
from nnconv.ir.types import with_rank
from nnconv.ops import Builder
from nnconv.ops.library import algebra
from nnconv.ops.library.activations import swish, thresholded

Formula = Callable[[Builder, Value, float, float], Value]
"""Of the input and the keys `alpha` and `beta`."""


def _without_beta(formula: Formula) -> Formula:
    def checked(build: Builder, x: Value, alpha: float, beta: float) -> Value:
        if beta:
            raise UnsupportedError("what beta does to this function is not known")
        return formula(build, x, alpha, beta)

    return checked


def _plain(name: str) -> Formula:
    def formula(build: Builder, x: Value, alpha: float, beta: float) -> Value:
        if alpha not in (0, 1):  # either stands for "not set"
            raise UnsupportedError("what alpha does to this function is not known")
        return getattr(build, name)(x)

    return _without_beta(formula)


def _with_alpha(name: str) -> Formula:
    return _without_beta(lambda build, x, alpha, beta: getattr(build, name)(x, alpha))


def _linear(build: Builder, x: Value, alpha: float, beta: float) -> Value:
    return build.Add(build.Mul(x, alpha), beta) if beta else build.Mul(x, alpha)


_ACTIVATIONS: dict[int, Formula] = {
    **{
        mode: _plain(name)
        for mode, name in {
            0: "Relu",
            1: "Tanh",
            3: "Sigmoid",
            10: "Softplus",
            12: "Softsign",
            16: "Selu",
            19: "Gelu",
            20: "Erf",
            25: "Swish",
            26: "HardSwish",
        }.items()
    },
    2: lambda build, x, alpha, beta: build.LeakyRelu(x, alpha=alpha),
    5: lambda build, x, alpha, beta: build.Mul(build.Tanh(build.Mul(x, beta)), alpha),
    6: _linear,
    7: lambda build, x, alpha, beta: build.HardSigmoid(x, alpha=alpha, beta=beta),
    8: lambda build, x, alpha, beta: build.Elu(x, alpha=alpha),
    9: lambda build, x, alpha, beta: thresholded(build, x, alpha),
    13: _with_alpha("Max"),
    21: lambda build, x, alpha, beta: build.Gelu(x, approximate=True),
    22: lambda build, x, alpha, beta: swish(build, x, 1.702),
    23: lambda build, x, alpha, beta: build.GreaterOrEqual(x, 0),
    24: _with_alpha("Min"),
}

_UNARY: dict[int, Formula] = {
    **{
        code: _plain(name)
        for code, name in {
            10: "Reciprocal",
            11: "Sqrt",
            12: "Rsqrt",
            24: "Abs",
            26: "Log",
            27: "Exp",
            37: "Round",
            38: "Sign",
            114: "Cos",
            115: "Sin",
            117: "Floor",
            118: "Ceil",
            **dict(enumerate(["Tan", "Cosh", "Sinh", "Tanh", "Acos", "Asin", "Atan"], 121)),
            128: "Acosh",
            129: "Asinh",
            130: "Atanh",
        }.items()
    },
    **{code: _with_alpha(name) for code, name in {0: "Add", 1: "Mul", 2: "Add", 3: "Mul"}.items()},
    13: _with_alpha("Pow"),
    25: _with_alpha("Max"),
    35: lambda build, x, alpha, beta: build.Pow(2.0, x),
    119: lambda build, x, alpha, beta: build.Clip(x, low=alpha, high=beta),
}
_BINARY = {0: "Add", 1: "Mul", 13: "Pow", 22: "Min", 23: "Max", 33: "Sub", 36: "Mod", 102: "Div"}
_BINARY |= {100: "Equal", 103: "Less", 104: "LessOrEqual", 106: "GreaterOrEqual", 1021: "FloorDiv"}
_BINARY[105] = "Greater"
_ASSOCIATIVE = (0, 1, 22, 23)
_NOT_EQUAL, _SELECT = 107, 101


@espresso_layer("activation")
def activation(
    layer: EspressoLayer,
    build: Builder,
    x: Value,
    *,
    mode: int,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> Value:
    return known(_ACTIVATIONS, "mode", mode)(build, x, float(alpha), float(beta))


@espresso_layer("elementwise")
def elementwise(
    layer: EspressoLayer,
    build: Builder,
    *inputs: Value,
    operation: int,
    alpha: float = 1.0,
    beta: float = 0.0,
    eps: float = 0.0,
    fused_relu: int = 0,
) -> Value:
    if len(inputs) == 1:
        x = build.Add(inputs[0], eps) if eps and operation in (10, 12, 26) else inputs[0]
        y = known(_UNARY, "one-input operation", operation)(build, x, float(alpha), float(beta))
    elif (alpha, beta) != (1, 0):
        raise UnsupportedError("what alpha and beta do to several inputs is not known")
    elif operation == _SELECT:
        y = build.Where(build.cast(inputs[0], BOOL), *inputs[1:])
    elif len(inputs) != 2 and operation not in _ASSOCIATIVE:
        raise UnsupportedError(f"operation {operation} is not known for {len(inputs)} inputs")
    elif operation == _NOT_EQUAL:
        y = build.Not(build.Equal(*inputs))
    else:
        y = reduce(getattr(build, known(_BINARY, "operation", operation)), inputs)
    return build.Relu(build.cast(y, FLOAT32)) if fused_relu else y


@espresso_layer("softmax", reads=("C",))
def softmax(layer: EspressoLayer, build: Builder, x: Value) -> Value:
    if x.rank < 3:
        raise UnsupportedError("its axis is not known for a tensor without channels")
    return build.Softmax(x, axis=x.rank - 3)


@espresso_layer("softmax_nd")
def softmax_nd(layer: EspressoLayer, build: Builder, x: Value, *, nd_axis: int) -> Value:
    return build.Softmax(x, axis=ops.normal_axis(nd_axis, x.rank))


_REDUCTIONS = {
    0: "Sum",
    1: "Mean",
    2: "Prod",
    4: "SumSquare",
    5: "L2",
    8: "L1",
    9: "Max",
    10: "Min",
}
_ARG_MAX, _ARG_MIN = 11, 12
_CHANNELS, _AXIS_MODES = 4, range(8)


def _shrunk_axes(layer: EspressoLayer, x: Value) -> list[int]:
    """The axes that the recorded shapes show to be reduced. One of size 1 could be either."""
    before, after = (with_rank(s, x.rank) for s in (layer.input_shapes[0], layer.shapes[0]))
    if any(old == 1 != new for old, new in zip(before[-3:], x.shape[-3:])):
        raise UnsupportedError("its axes are known only for the recorded input size")
    return [axis for axis in range(x.rank) if before[axis] != after[axis]]


@espresso_layer("reduce")
def reduction(
    layer: EspressoLayer,
    build: Builder,
    x: Value,
    *,
    mode: int,
    axis_mode: int | None = None,
    nd_mode: bool = False,
    nd_axis: int = 0,
) -> Value:
    if nd_mode:
        axes = [ops.normal_axis(nd_axis, x.rank)]
    elif axis_mode in _AXIS_MODES:
        x = build.reshape(x, with_rank(x.shape, 3))
        axes = [x.rank - 3] if axis_mode == _CHANNELS else _shrunk_axes(layer, x)
    else:
        raise UnsupportedError(f"the meaning of axis_mode {axis_mode} is not known")
    if mode not in (_ARG_MAX, _ARG_MIN):
        return algebra.REDUCTIONS[known(_REDUCTIONS, "mode", mode)](build, x, axes)
    if len(axes) != 1:
        raise UnsupportedError("how it counts places over these axes is not known")
    return build.ArgMax(x if mode == _ARG_MAX else build.Neg(x), axis=axes[0])


@espresso_layer("batch_matmul")
def batch_matmul(
    layer: EspressoLayer,
    build: Builder,
    a: Value,
    b: Value,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
) -> Value:
    a = build.move_axis(a, a.rank - 1, a.rank - 2) if transpose_x else a
    return build.MatMul(a, build.move_axis(b, b.rank - 1, b.rank - 2) if transpose_y else b)
