"""Applies the layer rules, and holds each result against the shape that the model records."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import isinf
from typing import Any, NamedTuple, TypeVar

from nnconv import ops, rewrite
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.rules import MALFORMED, in_plain_words, keyword_names
from nnconv.ir import FLOAT32, Graph, Node, Op, Shape, Target, Value
from nnconv.ir.types import with_rank
from nnconv.ops import Builder
from nnconv.passes.general.fold import FoldingBuilder
from nnconv.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

_NO_ARITHMETIC = ("hint_fallback_from_", "nd_mode", "version", "use_version")
_NEUTRAL = {
    **dict.fromkeys(["fused_relu", "fused_tanh", "has_relu", "has_tanh", "has_prelu"], 0),
    **dict.fromkeys(["has_biases", "has_batch_norm", "is_lookup", "quantization_mode"], 0),
    **dict.fromkeys(["pad_t", "pad_b", "pad_l", "pad_r", "pad_value"], 0),
    **dict.fromkeys(["pad_mode", "pad_fill_mode", "pad_pad_mode", "beta", "eps"], 0),
    **dict.fromkeys(["training", "training_instancenorm", "is_global", "center_mean"], 0),
    **dict.fromkeys(["dynamic_shape", "use_static_sizes", "use_fractional_scale_factors"], 0),
    **dict.fromkeys(["interleave", "channel_mode", "transpose_x", "transpose_y"], 0),
    **dict.fromkeys(["batch_dims", "align_corners"], 0),
    **dict.fromkeys(["stride_x", "stride_y", "dilation_x", "dilation_y"], 1),
    **dict.fromkeys(["n_groups", "n_parallel", "alpha"], 1),
}
"""The value at which a key does nothing, whichever layer has it."""
_PAST_FLOAT32 = 2.0**128 - 2.0**103  # the first number that rounds to infinity
_REAL_KEYS = ("alpha", "beta", "eps", "value", "scale", "bias_", "momentum", "fractional_")


class Layer(NamedTuple):
    config: Mapping[str, Any]
    weights: Mapping[str, Tensor]
    shapes: Sequence[Shape]
    """What the model records for its outputs."""
    input_shapes: Sequence[Shape]
    """And for its inputs."""
    is_resized: bool
    """Whether its inputs have other sizes than the recorded ones."""
    readers: Sequence[Op]


class LayerRule(NamedTuple):
    function: Callable[..., Any]
    reads: tuple[str, ...]
    only: Mapping[str, Any]


LAYER_RULES: dict[str, LayerRule] = {}


def espresso_layer(
    *kinds: str, reads: tuple[str, ...] = (), only: Mapping[str, Any] | None = None
) -> Callable[[Function], Function]:
    """Declare `function(layer, build, *inputs, **keys)` as the rule for some types of layer.

    A key refuses the layer unless it is a keyword-only parameter, starts with something that the
    rule `reads` from `layer.config` or can do without, or has its neutral value or the `only`
    value known for it.
    """

    def register(function: Function) -> Function:
        LAYER_RULES.update(dict.fromkeys(kinds, LayerRule(function, reads, only or {})))
        return function

    return register


def five_axes(build: Builder, x: Value) -> Value:
    """(seq, n, k, h, w)"""
    return build.reshape(x, with_rank(x.shape, 5))


def as_images(build: Builder, x: Value) -> Value:
    """(seq * n, k, h, w)"""
    return x if x.rank == 4 else build.reshape(x, (-1, *with_rank(x.shape, 5)[2:]))


def like_images(build: Builder, y: Value, x: Value) -> Value:
    """A result of `as_images(x)` with the leading axes of x again."""
    return y if x.rank <= 4 else build.reshape(y, (*x.shape[:2], *y.shape[1:]))


def known(table: Mapping[Any, Any], key: str, code: Any) -> Any:
    if code not in table:
        raise UnsupportedError(f"the meaning of {key} {code!r} is not known")
    return table[code]


def lift(graph: Graph, target: Target | None) -> Graph:
    return rewrite.lift(graph, target, _lift_layer)


def _check_number(key: str, value: Any) -> None:
    if key == "biases" and isinstance(value, list):
        for bias in value:
            _check_number("bias_", bias)
        return
    is_real = isinstance(value, float) and any(map(key.count, _REAL_KEYS))
    fits_float32 = is_real and (abs(value) < _PAST_FLOAT32 or isinf(value))
    if not (fits_float32 or (isinstance(value, int) and (abs(value) < 2**63))):
        raise ModelError(f"its key {key!r} cannot be {value!r:.60}")


def _lift_layer(node: Node, counterpart: Callable[[Value], Value], build: Builder) -> list[Value]:
    rule = LAYER_RULES.get(node.op.name)
    if rule is None:
        raise UnsupportedError("the meaning of this type of layer is not known")
    names = keyword_names(rule.function)
    for key, value in node.attrs.items():
        if key in names or key.startswith(rule.reads):
            _check_number(key, value)
        elif key in rule.only or key in _NEUTRAL:
            if value != rule.only.get(key, _NEUTRAL.get(key)):
                raise UnsupportedError(f"the meaning of {key} {value!r:.60} is not known")
        elif not key.startswith(_NO_ARITHMETIC):
            raise UnsupportedError(f"its key {key!r} is unknown")
    recorded, roles = node.detail
    inputs = [counterpart(value) for value in node.inputs[: len(recorded)]]
    tensors = [value.producer.attrs["value"] for value in node.inputs[len(recorded) :]]
    is_resized = tuple([value.shape for value in inputs]) != recorded
    shapes = [value.shape for value in node.outputs]
    readers = [user.op for value in node.outputs for user in value.users]
    layer = Layer(node.attrs, dict(zip(roles, tensors)), shapes, recorded, is_resized, readers)
    if inputs and all(ops.sizes_of(value) is not None for value in inputs):
        made, build = build.made, FoldingBuilder(build.graph, build.origins)
        build.made = made  # arithmetic on shapes is done at once, for the reshape that reads it
    try:
        keys = {key: node.attrs[key] for key in names if key in node.attrs}
        result = rule.function(layer, build, *inputs, **keys)
        results = list(
            zip([result] if isinstance(result, Value) else result, layer.shapes, strict=True)
        )
    except MALFORMED as error:
        raise ModelError(f"its keys or inputs are malformed: {in_plain_words(error)}") from error
    if is_resized:
        results = [(value, _at_rank(value.shape, len(shape))) for value, shape in results]
    return [_as_recorded(build, value, shape) for value, shape in results]


def _at_rank(shape: Shape, rank: int) -> Shape:
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return with_rank(shape, rank)


def _as_recorded(build: Builder, value: Value, shape: Shape) -> Value:
    if with_rank(value.shape, 5) != with_rank(shape, 5):
        raise ModelError(f"it gives {list(value.shape)}, but the model records {list(shape)}")
    return build.reshape(build.cast(value, FLOAT32), shape)
