"""Turns Barracuda's layers into core ops on (N, H, W, C) tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nnconv import ops, rewrite
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.barracuda.codes import LONG_AXES, has_short_axis
from nnconv.formats.barracuda.file import Fields, Ints
from nnconv.formats.rules import MALFORMED
from nnconv.ir import BOOL, FLOAT32, INT64, Graph, Node, Target, Value
from nnconv.ops import Builder, Padding, Pads, Sampling, Steps, indexing


class Layer(NamedTuple):
    kind: str
    fields: Fields
    version: int

    @property
    def axis(self) -> int:
        """Among N, H, W and C."""
        axis = self.fields.axis
        if axis in (-1, -2, -3) or (has_short_axis(self.kind, self.version) and -4 <= axis < 4):
            return axis % 4
        if axis % 8 not in LONG_AXES or not -8 <= axis < 8:
            raise UnsupportedError(f"its axis {axis} is none of N, H, W and C")
        return LONG_AXES.index(axis % 8)

    def per_axis(self, numbers: Ints) -> Ints:
        """N, H, W and C's entries of a list of four or eight."""
        return tuple(numbers[axis] for axis in LONG_AXES) if len(numbers) == 8 else numbers


Rule = Callable[..., Value]
LAYER_RULES: dict[str, Rule] = {}

_FUSING = ("Dense", "Conv2D", "DepthwiseConv2D", "Conv2DTrans", "Normalization")


def barracuda_layer(*kinds: str) -> Callable[[Rule], Rule]:
    """Declare `function(layer, build, *operands)`, whose operands are its inputs, then datasets."""

    def register(function: Rule) -> Rule:
        LAYER_RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def lift(graph: Graph, target: Target) -> Graph:
    return rewrite.lift(graph, target, _lift_layer)


def _lift_layer(
    node: Node, counterpart: Callable[[Value], Value], build: Builder
) -> list[Value] | None:
    layer = Layer(node.op.name, Fields(**node.attrs), node.detail)
    if layer.kind not in LAYER_RULES:
        raise UnsupportedError("nnconv has no rule for this kind of layer")
    operands = [counterpart(value) for value in node.inputs]
    if any(value.type.shape is None for value in operands):
        return None
    try:
        y = build.cast(LAYER_RULES[layer.kind](layer, build, *operands), FLOAT32)
        if layer.kind != "Activation" and layer.fields.activation != "None":
            # The loader splits it off as a layer of its own, which has the default fields.
            y = activation(
                Layer("Activation", Fields(layer.fields.activation), layer.version), build, y
            )
    except MALFORMED as error:
        raise ModelError(f"its fields or operands are malformed ({error!r})") from error
    return [y]


_PLAIN_ACTIVATIONS = [
    "Relu",
    "Tanh",
    "Sigmoid",
    "Swish",
    "Softplus",
    "Softsign",
    "Abs",
    "Neg",
    "Ceil",
    "Floor",
    "Round",
    "Reciprocal",
    "Sqrt",
    "Exp",
    "Log",
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Cos",
    "Cosh",
    "Sin",
    "Sinh",
    "Tan",
    "Erf",
]


@barracuda_layer("Activation")
def activation(layer: Layer, build: Builder, x: Value, *others: Value) -> Value:
    name, alpha, beta = layer.fields.activation, layer.fields.alpha, layer.fields.beta
    formulas: dict[str, Callable[[], Value]] = {
        "None": lambda: build.Identity(x),
        "Relu6": lambda: build.Clip(x, low=0.0, high=6.0),
        "Clip": lambda: build.Clip(x, low=alpha, high=beta),
        "Elu": lambda: build.Elu(x, alpha=alpha),
        "Selu": lambda: build.Selu(x, alpha=alpha, gamma=beta),
        "HardSigmoid": lambda: build.HardSigmoid(x, alpha=alpha, beta=beta),
        "LeakyRelu": lambda: (
            build.LeakyRelu(x, alpha=alpha) if alpha <= 1 else build.Max(x, build.Mul(x, alpha))
        ),
        "Pow": lambda: build.Pow(x, alpha),
        "PRelu": lambda: build.PRelu(x, *others),
        "Softmax": lambda: build.Softmax(x, axis=layer.axis),
        "LogSoftmax": lambda: build.LogSoftmax(x, axis=layer.axis),
    }
    if name in _PLAIN_ACTIVATIONS:
        return getattr(build, name)(x)
    if name not in formulas:
        raise UnsupportedError(f"its activation {name} cannot be run")
    return formulas[name]()


@barracuda_layer("Nop", "Dropout")
def identity(layer: Layer, build: Builder, x: Value) -> Value:
    return build.Identity(x)


def _vector(build: Builder, dataset: Value) -> Value:
    return build.reshape(dataset, [-1])


def _on_image(build: Builder, x: Value, change: Callable[[Value], Value]) -> Value:
    return build.move_axis(change(build.move_axis(x, -1, 1)), 1, -1)


def _pairs(pad: Ints) -> Pads:
    left, top, right, bottom = pad
    return (top, bottom), (left, right)


def _padding(layer: Layer, image: Value, kernel: Steps) -> Padding:
    pad = layer.fields.pad
    if pad[0] not in (-1, -2):
        return _pairs(pad)
    return ops.same_padding(image.shape[2:], kernel, layer.fields.stride[::-1], pad[0] == -1)


@barracuda_layer("Dense")
def dense(layer: Layer, build: Builder, x: Value, kernel: Value, bias: Value) -> Value:
    weight = build.transpose(build.reshape(kernel, (kernel.shape[0], -1)), (1, 0))
    y = build.Dense(build.reshape(x, (x.shape[0], -1)), weight, _vector(build, bias))
    return build.unsqueeze(y, [1, 2])


@barracuda_layer("Conv2D", "DepthwiseConv2D", "Conv2DTrans")
def conv(layer: Layer, build: Builder, x: Value, kernel: Value, bias: Value) -> Value:
    weight, bias = build.transpose(kernel, (3, 2, 0, 1)), _vector(build, bias)
    steps = {"strides": layer.fields.stride[::-1], "dilations": (1, 1)}

    def apply(image: Value) -> Value:
        if layer.kind != "Conv2DTrans":
            group = weight.shape[0] if layer.kind == "DepthwiseConv2D" else 1
            pads = _padding(layer, image, ops.kernel_of(weight))
            return build.Conv(image, weight, bias, pads=pads, group=group, **steps)
        if len(layer.fields.pool) != 2 or min(layer.fields.pad) < 0:
            raise UnsupportedError("it leaves its padding to the runtime, whose rule is not known")
        extras = layer.fields.pool[::-1]
        crops = tuple((a, b - extra) for (a, b), extra in zip(_pairs(layer.fields.pad), extras))
        return build.ConvTranspose(image, weight, bias, pads=crops, **steps)

    return _on_image(build, x, apply)


@barracuda_layer("MaxPool2D", "AvgPool2D")
def pool(layer: Layer, build: Builder, x: Value) -> Value:
    make = build.MaxPool if layer.kind == "MaxPool2D" else build.AveragePool
    kernel = layer.fields.pool[::-1]
    window = {"kernel": kernel, "strides": layer.fields.stride[::-1], "dilations": (1, 1)}
    return _on_image(build, x, lambda x: make(x, pads=_padding(layer, x, kernel), **window))


@barracuda_layer("GlobalMaxPool2D", "GlobalAvgPool2D")
def global_pool(layer: Layer, build: Builder, x: Value) -> Value:
    kind = "max" if "Max" in layer.kind else "mean"
    return _on_image(build, x, lambda x: build.GlobalPool(x, kind=kind))


@barracuda_layer("Upsample2D", "Resample2D")
def resize(layer: Layer, build: Builder, x: Value) -> Value:
    sizes: Any = layer.fields.pool[::-1]
    if layer.kind == "Upsample2D":
        sizes = tuple(size * factor for size, factor in zip(x.shape[1:3], sizes, strict=True))
    is_linear = layer.fields.axis > 0
    sampling = Sampling("linear") if is_linear else Sampling("nearest", "asymmetric", "floor")
    return _on_image(build, x, lambda x: build.Resize(x, sizes=sizes, sampling=sampling))


@barracuda_layer("DepthToSpace", "SpaceToDepth")
def blocks(layer: Layer, build: Builder, x: Value) -> Value:
    (block,) = set(layer.fields.pool)
    blocks_first = layer.kind == "SpaceToDepth" or layer.fields.axis != 1
    make = getattr(build, layer.kind)
    return _on_image(build, x, lambda x: make(x, block=block, blocks_first=blocks_first))


@barracuda_layer("Border2D", "Pad2DReflect", "Pad2DSymmetric", "Pad2DEdge")
def border(layer: Layer, build: Builder, x: Value) -> Value:
    pad = layer.fields.pad
    left, top, front, right, bottom, back = pad if len(pad) == 6 else (*pad[:2], 0, *pad[2:], 0)
    pairs = [(0, 0), (top, bottom), (left, right), (front, back)]
    for axis, (before, after) in enumerate(pairs):
        x = build.slice(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
    pads = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    mode = "constant" if layer.kind == "Border2D" else layer.kind.removeprefix("Pad2D").lower()
    return build.Pad(x, pads=pads, mode=mode, value=layer.fields.beta)


@barracuda_layer("ScaleBias")
def scale_bias(layer: Layer, build: Builder, x: Value, scale: Value, bias: Value) -> Value:
    return build.Add(build.Mul(x, scale), bias)


@barracuda_layer("Normalization")
def instance_norm(layer: Layer, build: Builder, x: Value, scale: Value, bias: Value) -> Value:
    parameters = _vector(build, scale), _vector(build, bias)
    attrs = {"groups": x.shape[3], "epsilon": layer.fields.beta}
    return _on_image(build, x, lambda x: build.GroupNorm(x, *parameters, **attrs))


@barracuda_layer("LRN")
def response_norm(layer: Layer, build: Builder, x: Value, bias: Value) -> Value:
    attrs = {"size": layer.fields.pool[0], "alpha": layer.fields.alpha, "beta": layer.fields.beta}
    return _on_image(build, x, lambda x: build.LRN(x, bias=bias.scalar, **attrs))


_CORE_NAMES = {"GreaterEqual": "GreaterOrEqual", "LessEqual": "LessOrEqual", "Mean": "Add"}


@barracuda_layer(
    *[
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Pow",
        "Min",
        "Max",
        "Mean",
        "Greater",
        "GreaterEqual",
        "Less",
        "LessEqual",
        "Equal",
    ]
)
def arithmetic(layer: Layer, build: Builder, *operands: Value) -> Value:
    y = reduce(getattr(build, _CORE_NAMES.get(layer.kind, layer.kind)), operands)
    return build.Div(y, len(operands)) if layer.kind == "Mean" else y


@barracuda_layer("And", "Or", "Xor", "Not", "Where", "Sign")
def logic(layer: Layer, build: Builder, *operands: Value) -> Value:
    truths = {"Where": 1, "Sign": 0}.get(layer.kind, len(operands))
    return getattr(build, layer.kind)(
        *[build.cast(x, BOOL) for x in operands[:truths]], *operands[truths:]
    )


@barracuda_layer(*[f"Reduce{kind}" for kind in ("Max", "Mean", "Min", "Prod", "Sum")])
def reduction(layer: Layer, build: Builder, x: Value, *ignored: Value) -> Value:
    return build.reduce(layer.kind.removeprefix("Reduce").lower(), x, [layer.axis])


@barracuda_layer("ArgMax", "ArgMin")
def arg_extreme(layer: Layer, build: Builder, x: Value) -> Value:
    return build.ArgMax(x if layer.kind == "ArgMax" else build.Neg(x), axis=layer.axis)


@barracuda_layer("Concat")
def concat(layer: Layer, build: Builder, *parts: Value) -> Value:
    return build.concat(parts, layer.axis)


@barracuda_layer("Flatten")
def flatten(layer: Layer, build: Builder, x: Value) -> Value:
    return build.reshape(x, (x.shape[0], 1, 1, -1))


@barracuda_layer("Reshape")
def reshape(layer: Layer, build: Builder, x: Value, like: Value | None = None) -> Value:
    if layer.fields.pool:
        sizes = layer.per_axis(layer.fields.pool)
        return build.reshape(x, [new or old for new, old in zip(sizes, x.shape, strict=True)])
    if like is None or layer.fields.axis != -1:
        raise UnsupportedError("it takes its shape from the values of a tensor")
    return build.reshape(x, like.shape)


@barracuda_layer("Transpose")
def transpose(layer: Layer, build: Builder, x: Value) -> Value:
    perm = layer.fields.pool
    return build.transpose(
        x, map(LONG_AXES.index, layer.per_axis(perm)) if len(perm) == 8 else perm
    )


@barracuda_layer("StridedSlice")
def strided_slice(layer: Layer, build: Builder, x: Value) -> Value:
    lists = map(layer.per_axis, (layer.fields.pad, layer.fields.pool, layer.fields.stride))
    key = [
        slice(start, None if start == end == 0 else end, step)
        for start, end, step in zip(*lists, strict=True)
    ]
    return indexing.index(build, x, key)


@barracuda_layer("Tile")
def tile(layer: Layer, build: Builder, x: Value) -> Value:
    return build.Tile(x, repeats=layer.per_axis(layer.fields.pool))


@barracuda_layer("Expand")
def expand(layer: Layer, build: Builder, x: Value) -> Value:
    return build.broadcast_to(x, np.broadcast_shapes(layer.per_axis(layer.fields.pool), x.shape))  # type: ignore[arg-type]


@barracuda_layer("Gather")
def gather(layer: Layer, build: Builder, x: Value, indices: Value) -> Value:
    return build.Gather(x, build.cast(build.reshape(indices, [-1]), INT64), axis=layer.axis)
