"""Attention layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.calls import constant_of
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.masks import erases_input_masks, passed_on
from nnconv.formats.keras.lift.rules.activation import MASK_PENALTY, masked_softmax
from nnconv.formats.keras.lift.rules.core import refuse_training
from nnconv.formats.keras.model import releases
from nnconv.formats.keras.model.weight_roles import with_bias
from nnconv.ir import BOOL, FLOAT32, Value
from nnconv.ops import Builder
from nnconv.ops.library.attention import band_mask, mask_scores
from nnconv.sizes import fixed, product, static
from nnconv.tensor import Tensor, concatenate

_SWAMPING_PENALTY = -1e30
"""Adding it leaves nothing of a score, so it does what Keras 3 does by replacing the score."""


def _all_of(build: Builder, masks: Sequence[Value | None]) -> Value | None:
    given = [build.cast(mask, BOOL) for mask in masks if mask is not None]
    return reduce(build.And, given) if given else None


def _with_axis(build: Builder, mask: Value | None, axis: int) -> Value | None:
    return None if mask is None else build.unsqueeze(mask, [axis])


def _score_roles(config: Mapping[str, Any], scaled: bool) -> list[str]:
    roles = ["scale"] if config.get("use_scale", scaled) else []
    return [*roles, "concat_score_weight"] if config.get("score_mode") == "concat" else roles


_SCORE_OPTIONS: dict[str, Any] = {
    "ignores": ("use_scale", "dropout"),
    "choices": {"score_mode": ("dot", "concat")},
}


@keras_layer("Attention", weights=lambda config: _score_roles(config, False), **_SCORE_OPTIONS)
@keras_layer(
    "AdditiveAttention", weights=lambda config: _score_roles(config, True), **_SCORE_OPTIONS
)
def attention(
    layer: KerasLayer,
    build: Builder,
    inputs: list[Value],
    *,
    score_mode: str = "dot",
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
    training: Any = None,
) -> list[Value]:
    refuse_training(training and layer.config.get("dropout"))
    if len(inputs) not in (2, 3):
        raise ModelError(f"it has {len(inputs)} inputs, not 2 or 3")
    q, v, k = inputs[0], inputs[1], inputs[-1]
    is_additive = layer.kind == "AdditiveAttention"
    scale = 1.0 if is_additive else float(layer.weight_or("scale", 1).numpy())
    if is_additive or score_mode == "concat":
        pairs = build.Add(build.unsqueeze(q, [-2]), build.unsqueeze(k, [-3]))
        width = fixed(q.shape[-1], "the width of its queries")
        if is_additive:
            mix = layer.weight_or("scale", 1, width).numpy()
        else:
            mix = np.full(width, layer.weight("concat_score_weight").numpy())
        features = build.Tanh(pairs if scale == 1 else build.Mul(pairs, scale))
        scores = build.squeeze(build.Dense(features, mix[None], np.zeros(1)), [-1])
    else:
        scores = build.MatMul(q if scale == 1 else build.Mul(q, scale), build.move_axis(k, -1, -2))

    masks = [_with_axis(build, layer.mask(v), -2)]
    if causal or use_causal_mask:
        masks.append(band_mask(build, q.shape[-2], k.shape[-2], True, None))
    may_hide_all = layer.generation >= 3 and masks[0] is not None
    zeroes = may_hide_all and not releases.ATTENTION_SPREADS.followed(build.graph)
    weights = masked_softmax(build, scores, [scores.rank - 1], _all_of(build, masks), zeroes)
    y = build.MatMul(weights, v)
    if (query_mask := layer.mask(q)) is not None:
        y = build.Mul(y, build.cast(build.unsqueeze(query_mask, [-1]), FLOAT32))
    layer.set_masks(passed_on(build, query_mask, releases.LISTS_END_MASKS))
    return [y, weights] if return_attention_scores else [y]


def _projection_roles(config: Mapping[str, Any]) -> list[str]:
    gate = ["gate"] if config.get("use_gate") else []
    names, parts = ["query", "key", *gate, "value", "output"], with_bias("kernel")(config)
    return [f"{name}_dense/{part}" for name in names for part in parts]


def _projection(
    layer: KerasLayer, name: str, x: Value, heads: int, size: int, repeats: int = 1
) -> list[Tensor]:
    """A weight and a bias for Dense, with each head `repeats` times in a row."""
    kernel = layer.weight(f"{name}_dense/kernel", x.shape[-1], heads, size).transpose(1, 2, 0)
    pair = [kernel, layer.weight_or(f"{name}_dense/bias", 0, heads, size)]
    if repeats > 1:
        pair = [
            concatenate([h for h in whole.split(heads) for _ in range(repeats)]) for whole in pair
        ]
    return [whole.reshape(heads * repeats * size, *whole.shape[2:]) for whole in pair]


@keras_layer(
    "MultiHeadAttention",
    "GroupedQueryAttention",
    "GroupQueryAttention",
    weights=_projection_roles,
    ignores=(
        *("use_bias", "query_shape", "key_shape", "value_shape", "flash_attention"),
        "softmax_robust_masking",  # a masked score has no weight either way
    ),
    takes_integers=True,
)
def multi_head_attention(
    layer: KerasLayer,
    build: Builder,
    *inputs: Value | None,
    query: Value | None = None,
    value: Value | None = None,
    key: Value | None = None,
    query_mask: Value | None = None,
    value_mask: Value | None = None,
    key_mask: Value | None = None,
    attention_mask: Any = None,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
    training: Any = None,
    num_heads: int = 0,
    key_dim: int = 0,
    value_dim: int | None = None,
    head_dim: int = 0,
    num_query_heads: int = 0,
    num_key_value_heads: int = 0,
    output_shape: int | Sequence[int] | None = None,
    attention_axes: int | Sequence[int] | None = None,
    sliding_window: int | None = None,
    use_gate: bool = False,
    dropout: float = 0.0,
) -> list[Value]:
    refuse_training(training and dropout)
    if len(inputs) > 3:
        raise UnsupportedError("its masks are passed by position; pass them by name")
    q, v, k = *inputs, *(query, value, key)[len(inputs) :]
    if q is None or v is None:
        raise ModelError("it needs a query and a value")
    if any(map(layer.mask, (q, v, k or v))) and releases.ATTENTION_IGNORES_MASKS.followed(
        build.graph
    ):
        layer.input_masks.clear()
    if query_mask is None or erases_input_masks(layer.kind, layer.generation, build):
        query_mask = layer.mask(q)
    if key_mask is None and k is not None and k is not v:
        key_mask = layer.mask(k)
    masks = [
        _with_axis(build, query_mask, -1),
        _with_axis(build, layer.mask(v) if value_mask is None else value_mask, -2),
        _with_axis(build, key_mask, -2),
    ]
    if q.rank != 3 and any(mask is not None for mask in masks):
        raise UnsupportedError("its inputs carry masks but are not plain sequences")
    if use_causal_mask or sliding_window is not None:
        masks.append(band_mask(build, q.shape[1], v.shape[1], use_causal_mask, sliding_window))
    allowed = _all_of(build, masks)
    if attention_mask is not None:
        given = constant_of(build, attention_mask)
        allowed = (
            given if allowed is None and layer.generation < 3 else _all_of(build, [given, allowed])
        )
    layer.set_masks(layer.mask(q))

    data = [build.cast(x, FLOAT32) for x in (q, v if k is None else k, v)]
    heads, size = num_heads or num_query_heads, key_dim or head_dim
    groups, value_size = num_key_value_heads or heads, value_dim or size
    if heads % groups:
        raise ModelError("its key heads do not divide its query heads")
    widths = [output_shape] if isinstance(output_shape, int) else output_shape or q.shape[-1:]
    widths = static(widths, "the width of its result")
    kernel = layer.weight("output_dense/kernel", heads, value_size, *widths)
    bias = layer.weight_or("output_dense/bias", 0, *widths)
    output = [
        kernel.reshape(heads * value_size, bias.size).transpose(1, 0),
        bias.reshape(bias.size),
    ]
    projections = [
        _projection(layer, "query", data[0], heads, size),
        _projection(layer, "key", data[1], groups, size, heads // groups),
        _projection(layer, "value", data[2], groups, value_size, heads // groups),
    ]
    axes = _attention_axes(layer, build, attention_axes, q.rank)
    if allowed is not None:
        for _ in range(q.rank + len(axes) - allowed.rank):
            allowed = build.unsqueeze(allowed, [-2 * len(axes) - 1])

    # Keras 3 gives a query that sees nothing no weights or equal ones, depending on its code path.
    is_plain = q.rank == 3 and axes == [1] and not return_attention_scores
    gives_zeros = layer.generation >= 3 and not (is_plain and not dropout)
    if allowed is None or (allowed.const is not None and allowed.const.numpy().any(-1).all()):
        gives_zeros = False
    gives_zeros = gives_zeros and not releases.SOFTMAX_SPREADS.followed(build.graph)
    score = MASK_PENALTY if layer.generation < 3 else _SWAMPING_PENALTY
    penalty = [] if allowed is None else [mask_scores(build, allowed, score)]
    if is_plain and not gives_zeros and not use_gate:
        parameters = [tensor for pair in (*projections, output) for tensor in pair]
        y = build.MultiHeadAttention(*data, *parameters, *penalty, heads=heads, scale=size**-0.5)
        return [build.reshape(y, (*y.shape[:-1], *widths))]

    split = [
        build.reshape(build.Dense(x, *pair), (*x.shape[:-1], heads, pair[1].size // heads))
        for x, pair in zip(data, projections)
    ]
    y, weights = _attend(build, split, axes, penalty, allowed if gives_zeros else None)
    y = build.reshape(y, (*y.shape[:-2], heads * value_size))
    if use_gate:
        gate = build.Dense(data[0], *_projection(layer, "gate", data[0], heads, value_size))
        y = build.Mul(y, build.Sigmoid(gate))
    y = build.reshape(build.Dense(y, *output), (*y.shape[:-1], *widths))
    return [y, weights] if return_attention_scores else [y]


def _attention_axes(
    layer: KerasLayer, build: Builder, option: int | Sequence[int] | None, rank: int
) -> list[int]:
    axes = range(1, rank - 1) if option is None else [option] if isinstance(option, int) else option
    is_misread = layer.generation < 3 or releases.ATTENTION_MISREADS_AXES.holds(build.graph)
    if is_misread and min(axes, default=0) < 0:
        raise UnsupportedError("its attention_axes are negative, which Keras before 3.12 misreads")
    return [ops.normal_axis(axis, rank) for axis in axes]


def _attend(
    build: Builder, split: list[Value], axes: list[int], penalty: list[Value], kept: Value | None
) -> tuple[Value, Value]:
    """The result and the weights, for queries, keys and values of shape (..., heads, size)."""
    last = split[0].rank - 1
    outer = [axis for axis in range(last) if axis not in axes]
    order, count = [*outer, *axes, last], len(outer)
    moved = [build.transpose(x, order) for x in split]
    queries, keys = (x.shape[count:-1] for x in moved[:2])
    q, k, v = (
        build.reshape(x, (*x.shape[:count], product(x.shape[count:-1]), x.shape[-1])) for x in moved
    )

    def flat(mask: Value) -> Value:
        if len(axes) == 1:
            return mask
        full = build.broadcast_to(mask, (*mask.shape[:count], *queries, *keys))
        return build.reshape(full, (*mask.shape[:count], product(queries), product(keys)))

    scale = fixed(q.shape[-1], "the size of its heads") ** -0.5
    weights = ops.attention_weights(build, q, k, *map(flat, penalty), scale=scale)
    if kept is not None:
        weights = build.Mul(weights, flat(build.cast(kept, FLOAT32)))
    y = build.MatMul(weights, v)
    y = build.reshape(y, (*y.shape[:count], *queries, y.shape[-1]))
    weights = build.reshape(weights, (*weights.shape[:count], *queries, *keys))
    return build.transpose(y, ops.inverse(order)), weights
