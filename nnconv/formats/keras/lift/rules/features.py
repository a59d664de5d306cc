"""Preprocessing layers for numbers and categories."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.rules.activation import axes_of, numbers
from nnconv.formats.keras.model import releases
from nnconv.formats.keras.model.vocabularies import depth_of, special_tokens
from nnconv.ir import FLOAT32, INT64, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder
from nnconv.sizes import static

_LARGEST_EXACT = 2**24 - 1
_EPSILON = np.float32(1e-7)
_ENCODINGS = ("one_hot", "multi_hot", "binary", "count")


def _keep_mask_in_keras3(layer: KerasLayer, x: Value) -> None:
    if layer.generation >= 3:
        layer.set_masks(lambda: layer.mask(x))


@keras_layer("Rescaling")
def rescaling(
    layer: KerasLayer, build: Builder, x: Value, *, scale: Any, offset: Any = 0.0
) -> Value:
    _keep_mask_in_keras3(layer, x)
    factors, shift = numbers(scale), numbers(offset)
    if x.rank == 4 and factors.shape == x.shape[1:2] != x.shape[3:] and layer.generation >= 3:
        factors = factors[:, None, None]  # only a global channels_first setting lets Keras run this
    y = build.Mul(x, factors)
    return build.Add(y, shift) if shift.any() or shift.ndim else y


def _adapted_roles(config: Mapping[str, Any]) -> list[str]:
    return ["mean", "variance", "count"] if config.get("mean") is None else []


@keras_layer("Normalization", weights=_adapted_roles)
def normalization(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    axis: int | Sequence[int] | None = -1,
    mean: Any = None,
    variance: Any = None,
    invert: bool = False,
) -> Value:
    _keep_mask_in_keras3(layer, x)
    axes = [] if axis is None else sorted(axes_of(axis, x))
    sizes = static([x.shape[one] for one in axes], "the size to normalise")
    shape = static([n if one in axes else 1 for one, n in enumerate(x.shape)], "its input")
    if mean is None:
        statistics = [layer.weight(role, *sizes).numpy() for role in ("mean", "variance")]
    else:
        statistics = [numbers(mean), numbers(variance)]
    centre, spread = (
        (one if one.size == prod(sizes) else np.broadcast_to(one, sizes).copy()).reshape(shape)
        for one in statistics
    )
    deviation = np.maximum(np.sqrt(spread), _EPSILON)
    if invert:
        return build.Add(build.Mul(x, deviation), centre)
    return build.Div(build.Sub(x, centre), deviation)


def _encoded(build: Builder, ids: Value, depth: int, mode: str, is_lookup: bool = False) -> Value:
    """`ids` holds whole numbers as floats."""
    if not 0 < depth <= MAX_MADE_ELEMENTS:
        raise ModelError(f"it cannot have {depth} categories")
    if mode != "one_hot" and ids.rank != 2:
        raise UnsupportedError(f"its {mode} input is not a batch of lists")
    keeps_rank = mode == "one_hot" and ids.shape[-1] == 1 and ids.rank > 1
    keeps_rank = keeps_rank and (
        is_lookup or not releases.ONE_HOT_ADDS_AN_AXIS.followed(build.graph)
    )
    column = ids if keeps_rank else build.unsqueeze(ids, [-1])
    hot = build.cast(build.Equal(column, np.arange(depth, dtype=FLOAT32)), FLOAT32)
    if mode == "one_hot":
        return hot
    return build.reduce("sum" if mode == "count" else "max", hot, [1], keep=False)


@keras_layer("CategoryEncoding", choices={"output_mode": _ENCODINGS, "sparse": (False,)})
def category_encoding(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    num_tokens: int,
    output_mode: str = "multi_hot",
    sparse: bool = False,
) -> Value:
    return _encoded(build, build.Trunc(x), num_tokens, output_mode)


@keras_layer(
    "IntegerLookup",
    ignores=(
        *("max_tokens", "pad_to_max_tokens", "vocabulary_size", "vocabulary_dtype"),
        *("has_input_vocabulary", "salt"),
    ),
    choices={"output_mode": ("int", *_ENCODINGS), "sparse": (False,)},
)
def integer_lookup(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    vocabulary: Any = None,
    num_oov_indices: int = 1,
    oov_token: int = -1,
    oov_method: str = "floormod",
    mask_token: int | None = None,
    invert: bool = False,
    output_mode: str = "int",
    sparse: bool = False,
) -> Value:
    """Each input is compared with every token, since the targets have no hash tables."""
    if not isinstance(vocabulary, list):
        raise UnsupportedError("the file does not hold its vocabulary; save the model as .keras")
    if max(map(abs, [*vocabulary, mask_token or 0])) > _LARGEST_EXACT:
        raise UnsupportedError(f"it has tokens past {_LARGEST_EXACT:,}, which float32 confuses")
    x, first = build.Trunc(x), len(special_tokens(layer.kind, layer.config))
    ids = dict(zip(vocabulary[first:], range(first, len(vocabulary))))
    if mask_token is not None:
        ids[mask_token] = 0 if output_mode == "int" else -1
    unknown: Any = first - num_oov_indices if num_oov_indices else -1
    if invert:
        ids, unknown = {place: token for token, place in ids.items()}, oov_token
    elif num_oov_indices > 1:
        if oov_method != "floormod":
            raise UnsupportedError("it hashes unknown tokens, which the targets cannot do")
        unknown = build.Add(build.Mod(x, float(num_oov_indices)), float(unknown))
    hits = build.cast(build.Equal(build.unsqueeze(x, [-1]), numbers(list(ids))), FLOAT32)
    found = build.reduce("sum", build.Mul(hits, numbers(list(ids.values()))), [-1], keep=False)
    is_missing = build.Sub(1, build.reduce("max", hits, [-1], keep=False))
    y = build.Add(found, build.Mul(is_missing, unknown))
    if output_mode == "int":
        return build.cast(y, INT64)
    return _encoded(build, y, depth_of(layer.config), output_mode, is_lookup=True)


@keras_layer(
    "Discretization",
    ignores=("num_bins", "epsilon"),
    choices={"output_mode": ("int", *_ENCODINGS), "sparse": (False,)},
)
def discretization(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    bin_boundaries: Any = None,
    bins: Any = None,
    output_mode: str = "int",
    sparse: bool = False,
) -> Value:
    if isinstance(bins, list):  # its name until Keras 2.4
        bin_boundaries = bins
    if bin_boundaries is None:
        raise UnsupportedError("the file does not list its bin_boundaries; give them to the layer")
    edges = numbers(bin_boundaries)
    above = build.cast(build.Greater(edges, build.unsqueeze(x, [-1])), FLOAT32)
    places = build.Sub(edges.size, build.reduce("sum", above, [-1], keep=False))
    if output_mode == "int":
        return build.cast(places, INT64)
    return _encoded(build, places, edges.size + 1, output_mode)
