"""The `fuse` group: merges cheap layers into the weighted layer beside them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv import Builder, Node, Trait, Value, ops, register_group, register_rules, rule
from nnconv.ops import with_rank
from nnconv.sizes import is_static, product
from nnconv.tensor import SMALLEST_HALF, Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SMALL_SCALE = 2**-4


def _affine_axis(y: Value) -> int | None:
    """The axis along which a scale and a shift can move into the layer that gives `y`."""
    layer = y.producer
    is_weighted = Trait.WEIGHTED in layer.op.traits
    is_norm = layer.op in (ops.BatchNorm, ops.LayerNorm, ops.GroupNorm)
    if not (is_weighted or is_norm) or not y.has_one_use or y.dtype != np.float32:
        return None
    if layer.inputs[1].const is None or layer.inputs[2].const is None:
        return None
    if is_weighted:
        return ops.channel_axis(layer)
    return y.rank - 1 if layer.op is ops.LayerNorm else layer.attrs.get("axis", 1)


def _is_below_half(weight: Tensor) -> bool:
    """Whether float16 would lose digits of even its largest numbers. A part tells."""
    rows = weight.corner(128, 128).numpy()
    return 0 < np.abs(rows).max(initial=0) < 4 * SMALLEST_HALF


def _absorb(
    build: Builder, layer: Node, scale: NDArray[Any] | None, shift: NDArray[Any] | float
) -> Value | None:
    """layer(x, w, b) * scale + shift  ->  layer(x, w * scale, b * scale + shift)"""
    x, weight, bias = layer.inputs
    assert weight.const is not None and bias.const is not None
    if scale is None:
        return build.like(layer, x, weight, bias.const.numpy() + shift)
    new_bias = bias.const.numpy() * scale + shift
    if not np.isfinite(new_bias).all():  # as it is if the scale is not finite
        return None
    scaled = weight.const.scaled(scale.reshape(-1, *[1] * (weight.rank - 1)))
    if 0 < np.abs(scale).max(initial=0) < _SMALL_SCALE and _is_below_half(scaled):
        return None
    return build.like(layer, x, scaled, new_bias)


@rule(ops.BatchNorm)
def batchnorm_into_weights(norm: Node, build: Builder) -> Value | None:
    y, scale, shift = norm.inputs
    axis = norm.attrs["axis"]
    if y.op is ops.Reshape and y.has_one_use:
        (before,) = y.producer.inputs
        if before.shape[: axis + 1] == y.shape[: axis + 1]:
            y = before
    if _affine_axis(y) != axis or scale.const is None or shift.const is None:
        return None
    fused = _absorb(build, y.producer, scale.const.numpy(), shift.const.numpy())
    return None if fused is None else build.reshape(fused, norm.output.shape)


@rule(ops.Add, ops.Sub, ops.Mul, ops.Div)
def arithmetic_into_weights(node: Node, build: Builder) -> Value | None:
    constant_first = node.inputs[0].const is not None
    y, other = node.inputs[::-1] if constant_first else node.inputs
    if other.const is None or y.type != node.output.type or (axis := _affine_axis(y)) is None:
        return None
    sizes = with_rank(other.shape, y.rank)
    if (
        other.const.size not in (1, y.producer.inputs[2].shape[0])
        or sizes[axis] != other.const.size
    ):
        return None
    k = other.const.numpy().ravel()
    if node.op is ops.Add:
        return _absorb(build, y.producer, None, k)
    if node.op is ops.Mul:
        return _absorb(build, y.producer, k, 0.0)
    if node.op is ops.Sub:
        if constant_first:
            return _absorb(build, y.producer, np.full(1, -1, np.float32), k)
        return _absorb(build, y.producer, None, -k)
    return None if constant_first or not k.all() else _absorb(build, y.producer, 1 / k, 0.0)


@rule(ops.Mul)
def scale_into_rms_norm(node: Node, build: Builder) -> Value | None:
    """It has no bias, and so takes only a factor."""
    y, other = sorted(node.inputs, key=lambda operand: operand.const is not None)
    if y.op is not ops.RMSNorm or other.const is None or not y.has_one_use:
        return None
    x, scale = y.producer.inputs
    is_by_column = product(other.shape[:-1]) == 1 and y.type == node.output.type
    if scale.const is None or scale.rank != 1 or not is_by_column:
        return None
    return build.like(y.producer, x, scale.const.numpy() * other.const.numpy().ravel())


@rule(ops.Add, ops.Mul)
def arithmetic_across_a_move(node: Node, build: Builder) -> Value | None:
    """Brings a scale or a bias next to the layer that can absorb it."""
    moved, other = sorted(node.inputs, key=lambda operand: operand.const is not None)
    if moved.op not in (ops.Reshape, ops.Transpose) or other.const is None:
        return None
    (y,), size = moved.producer.inputs, other.const.size
    if not moved.has_one_use or moved.type != node.output.type or (axis := _affine_axis(y)) is None:
        return None
    sizes = with_rank(other.shape, moved.rank)
    if size == 1 or size != y.shape[axis] or size not in sizes:
        return None
    place = sizes.index(size)
    if moved.op is ops.Transpose:
        is_same_axis = moved.producer.attrs["perm"][place] == axis
    else:
        is_same_axis = product(moved.shape[place + 1 :]) == product(y.shape[axis + 1 :])
    if not is_same_axis:
        return None
    along = other.const.numpy().reshape(ops.replaced((1,) * y.rank, axis, size))
    return build.like(moved.producer, build.like(node, y, along))


def _is_non_negative(x: Value) -> bool:
    node = x.producer
    op, attrs = node.attrs["activation"] if node.op is ops.Activated else (node.op, node.attrs)
    return op in (ops.Relu, ops.Sigmoid) or (op is ops.Clip and min(attrs.values()) >= 0)


@rule(ops.Conv, ops.MaxPool, ops.AveragePool)
def pad_into_window(window: Node, build: Builder) -> Value | None:
    padded, *parameters = window.inputs
    pad, own = padded.producer, window.attrs["pads"]
    if pad.op is not ops.Pad or isinstance(own, str):
        return None
    x, zeros = pad.inputs[0], pad.attrs["pads"]
    if pad.attrs["mode"] != "constant" or pad.attrs["value"] != 0 or any(zeros[0] + zeros[1]):
        return None
    if not all(map(is_static, zeros)):
        return None
    pads = tuple([(a + c, b + d) for (a, b), (c, d) in zip(own, zeros[2:])])
    if window.op is ops.Conv:
        return build.like(window, x, *parameters, pads=pads)
    if set(window.attrs["dilations"]) != {1}:
        return None
    if any(max(pair) >= size for pair, size in zip(pads, window.attrs["kernel"])):
        return None  # a window of nothing but padding
    if window.op is ops.MaxPool:
        return build.like(window, x, pads=pads) if _is_non_negative(x) else None
    counts_all = window.attrs["count_pads"] or ops.is_unpadded(window)
    return build.like(window, x, pads=pads, count_pads=True) if counts_all else None


@rule(Trait.ELEMENTWISE)
def activation_into_layer(activation: Node, build: Builder) -> Value | None:
    y, target = activation.inputs[0], build.graph.target
    if y.op is ops.Reshape and y.has_one_use:
        (y,) = y.producer.inputs
    layer = y.producer
    if len(activation.inputs) > 1 or Trait.WEIGHTED not in layer.op.traits or not y.has_one_use:
        return None
    if target is None or not target.can_fuse(layer, activation):
        return None
    fused = build.Activated(
        *layer.inputs,
        layer=ops.Step(layer.op, layer.attrs),
        activation=ops.Step(activation.op, activation.attrs),
    )
    return build.reshape(fused, activation.output.shape)


@rule(ops.PRelu)
def one_slope_as_leaky(prelu: Node, build: Builder) -> Value | None:
    """A weighted layer can apply a leaky ReLU."""
    y, slope = prelu.inputs
    if slope.const is None or Trait.WEIGHTED not in y.op.traits or y.type != prelu.output.type:
        return None
    slopes = slope.const.numpy().ravel()
    if y.dtype != np.float32 or not slopes.size or (slopes != slopes[0]).any():
        return None
    return build.LeakyRelu(y, alpha=float(slopes[0])) if np.isfinite(slopes[0]) else None


register_rules(
    "fuse-scale",
    "Fold constant scales and biases into the weighted layer or norm before them.",
    arithmetic_into_weights,
    scale_into_rms_norm,
    arithmetic_across_a_move,
)
register_rules(
    "fuse-batchnorm",
    "Fold batch norms into the weighted layer before them.",
    batchnorm_into_weights,
)
register_rules("fuse-pad", "Fold zero padding into convolutions and pools.", pad_into_window)
register_rules(
    "fuse-activation",
    "Let weighted layers apply the activations that the target can fuse.",
    one_slope_as_leaky,
    activation_into_layer,
)
register_group(
    "fuse", "All the fusions.", "fuse-scale", "fuse-batchnorm", "fuse-pad", "fuse-activation"
)
