"""Python's arithmetic on sizes. A number is a tensor of rank 0, which folds where it can."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nnconv.formats.frontend.whole_numbers import to_whole
from nnconv.formats.pt2.lift.operands import Scalar, promoted, tensor
from nnconv.formats.pt2.lift.registry import OP_RULES, TorchNode, aten
from nnconv.ir import BOOL, FLOAT32, Value
from nnconv.ops import Builder
from nnconv.sizes import Expr, product

_FLOAT64 = np.dtype(np.float64)
_BINARY: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "operator.add": (operator.add, "Add"),
    "operator.sub": (operator.sub, "Sub"),
    "operator.mul": (operator.mul, "Mul"),
    "operator.truediv": (operator.truediv, "Div"),
    "operator.floordiv": (operator.floordiv, "FloorDiv"),
    "operator.mod": (operator.mod, "Mod"),
    "operator.pow": (math.pow, "Pow"),
    "operator.eq": (operator.eq, "Equal"),
    "operator.ne": (operator.ne, "Equal"),
    "operator.lt": (operator.lt, "Less"),
    "operator.le": (operator.le, "LessOrEqual"),
    "operator.gt": (operator.gt, "Greater"),
    "operator.ge": (operator.ge, "GreaterOrEqual"),
    "operator.and_": (operator.and_, "And"),
    "operator.or_": (operator.or_, "Or"),
    "torch.sym_max": (max, "Max"),
    "torch.sym_min": (min, "Min"),
}
_BY_NAME = {kind.partition(".")[2].rstrip("_"): entry for kind, entry in _BINARY.items()}
_UNARY: dict[str, tuple[Callable[[Any], Any], str]] = {
    "neg": (operator.neg, "Neg"),
    "pos": (operator.pos, "Identity"),
    "sym_not": (operator.not_, "Not"),
    "sym_float": (float, "Identity"),
    "sym_int": (math.trunc, "Trunc"),
    "trunc": (math.trunc, "Trunc"),
    "floor": (math.floor, "Floor"),
    "ceil": (math.ceil, "Ceil"),
    "sym_sqrt": (math.sqrt, "Sqrt"),
    "_sym_sqrt": (math.sqrt, "Sqrt"),
}


def _exactly(node: TorchNode, build: Builder, result: float) -> Value:
    return build.constant(result, _FLOAT64 if node.dtype.kind == "f" else node.dtype)


@aten("sym_size size", gives_number=True)
def size(node: TorchNode, build: Builder, x: Value, *, dim: int) -> Value:
    return build.size(x.shape[dim])


@aten("sym_numel", gives_number=True)
def element_count(node: TorchNode, build: Builder, x: Value) -> Value:
    return build.size(product(x.shape))


@aten("item _local_scalar_dense")
def item(node: TorchNode, build: Builder, x: Value) -> Value:
    return build.reshape(x, ())


@OP_RULES.rule(*_BINARY, gives_number=True)
def binary(node: TorchNode, build: Builder, *, a: Scalar, b: Scalar) -> Value:
    function, op = _BY_NAME[node.op]
    if isinstance(a, int | float) and isinstance(b, int | float):
        return _exactly(node, build, function(a, b))
    if op == "Pow" and isinstance(a, Expr) and isinstance(b, int) and 0 <= b <= 4:
        return build.size(product([a] * b), node.dtype)
    operands = [tensor(build, x, FLOAT32) for x in (a, b)] if op == "Div" else promoted(build, a, b)
    y = getattr(build, op)(*operands)
    return build.Not(y) if node.op == "ne" else build.cast(y, node.dtype)


@OP_RULES.rule(
    *["operator.neg", "operator.pos", "math.trunc", "math.floor", "math.ceil"],
    *[f"torch.{name}" for name in _UNARY if "sym" in name],
    gives_number=True,
)
def unary(node: TorchNode, build: Builder, *, a: Scalar | None = None, x: Scalar = 0) -> Value:
    (function, op), given = _UNARY[node.op], x if a is None else a
    if isinstance(given, int | float):
        return _exactly(node, build, function(given))
    if op in ("Trunc", "Floor", "Ceil"):
        return build.cast(to_whole(build, tensor(build, given, FLOAT32), op), node.dtype)
    y = tensor(build, given, node.dtype)
    return y if op == "Identity" else getattr(build, op)(y)


@OP_RULES.rule("torch.sym_ite")
def choice(node: TorchNode, build: Builder, *, b: Scalar, t: Scalar, f: Scalar) -> Value:
    return build.Where(tensor(build, b, BOOL), *promoted(build, t, f))
