"""Layers that combine several tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from string import ascii_lowercase, ascii_uppercase

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.masks import passed_on
from nnconv.formats.keras.model import releases
from nnconv.ir import BOOL, Value
from nnconv.ops import Builder

_MERGES = {
    "Add": "Add",
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Average": "Add",
    "Maximum": "Max",
    "Minimum": "Min",
}


def _as_list(inputs: Value | list[Value]) -> list[Value]:
    return [inputs] if isinstance(inputs, Value) else inputs


@keras_layer(*_MERGES)
def merge(layer: KerasLayer, build: Builder, inputs: Value | list[Value]) -> Value:
    parts = _as_list(inputs)
    if layer.kind == "Subtract" and len(parts) != 2:
        raise ModelError(f"it has {len(parts)} inputs, not 2")
    if layer.input_masks:
        merged = partial(_merged_mask, layer, build, parts)
        layer.set_masks(passed_on(build, merged, releases.LISTS_END_MASKS))
    rank = max(part.rank for part in parts)
    # Keras broadcasts from the right too, but keeps each batch axis in front.
    parts = [build.unsqueeze(part, range(1, 1 + rank - part.rank)) for part in parts]
    skips_masked = layer.generation >= 3 and layer.kind in ("Multiply", "Maximum", "Minimum")
    if (
        skips_masked
        and any(map(layer.mask, parts))
        and not releases.LISTS_END_MASKS.holds(build.graph)
    ):
        return _merge_unmasked_steps(layer, build, parts)
    y = reduce(getattr(build, _MERGES[layer.kind]), parts)
    return build.Mul(y, 1 / len(parts)) if layer.kind == "Average" else y


def _merged_mask(layer: KerasLayer, build: Builder, parts: list[Value]) -> Value | None:
    masks = [mask for part in parts if (mask := layer.mask(part)) is not None]
    if layer.generation >= 3:
        return reduce(build.Or, masks) if len(masks) == len(parts) else None
    return reduce(build.And, masks) if masks else None


def _merge_unmasked_steps(layer: KerasLayer, build: Builder, parts: list[Value]) -> Value:
    """Keras 3 leaves an operand out where it is masked."""
    masks = [
        None if (m := layer.mask(part)) is None else build.unsqueeze(m, [-1]) for part in parts
    ]
    if layer.kind == "Multiply":
        factors = [x if m is None else build.Where(m, x, 1.0) for x, m in zip(parts, masks)]
        y = reduce(build.Mul, factors)
        return y if None in masks else build.Where(reduce(build.Or, masks), y, 0.0)
    y, seen = parts[0], masks[0]
    for x, mask in zip(parts[1:], masks[1:]):
        x = x if mask is None else build.Where(mask, x, y)
        y = y if seen is None else build.Where(seen, y, x)
        seen = None if mask is None or seen is None else build.Or(seen, mask)
        y = getattr(build, _MERGES[layer.kind])(y, x)
    return y


def _joined_mask(layer: KerasLayer, build: Builder, parts: list[Value], axis: int) -> Value | None:
    found = list(map(layer.mask, parts))
    if all(mask is None for mask in found):
        return None
    masks = [
        build.full(part.shape[:-1], True, BOOL) if mask is None else mask
        for part, mask in zip(parts, found)
    ]
    if axis < parts[0].rank - 1:
        return build.concat(masks, axis)
    return reduce(build.Or if layer.generation >= 3 else build.And, masks)


@keras_layer("Concatenate")
def concatenate(
    layer: KerasLayer, build: Builder, inputs: Value | list[Value], *, axis: int = -1
) -> Value:
    parts = _as_list(inputs)
    if layer.input_masks:
        joined = partial(_joined_mask, layer, build, parts, ops.normal_axis(axis, parts[0].rank))
        layer.set_masks(passed_on(build, joined, releases.LISTS_END_MASKS))
    return build.concat(parts, axis)


@keras_layer("Dot")
def dot(
    layer: KerasLayer,
    build: Builder,
    inputs: list[Value],
    *,
    axes: int | Sequence[int],
    normalize: bool = False,
) -> Value:
    if len(inputs) != 2:
        raise ModelError(f"it has {len(inputs)} inputs, not 2")
    pair = [axes, axes] if isinstance(axes, int) else axes
    if normalize:
        epsilon = 1e-14 if layer.generation >= 3 else 1e-12
        inputs = [
            build.L2Normalize(x, axes=(ops.normal_axis(axis, x.rank),), epsilon=epsilon)
            for x, axis in zip(inputs, pair, strict=True)
        ]
    return batch_dot(build, inputs, pair)


def batch_dot(build: Builder, operands: Sequence[Value], axes: Sequence[int]) -> Value:
    """For each sample, sum the products of two tensors over one axis of each."""
    summed = [ops.normal_axis(axis, x.rank) for x, axis in zip(operands, axes, strict=True)]
    if 0 in summed:
        raise ModelError("it sums over the batch")
    a, b = operands
    if max(a.rank, b.rank) > 3 and _multiplies_matrices(build):
        if a.rank != b.rank or min(summed) < a.rank - 2:
            raise UnsupportedError("early Keras has no clear product of these ranks and axes")
        return build.MatMul(build.move_axis(a, summed[0], -1), build.move_axis(b, summed[1], -2))
    terms = [
        f"a{letters[1:axis]}z{letters[axis + 1 : x.rank]}"
        for x, axis, letters in zip(operands, summed, (ascii_lowercase, ascii_uppercase))
    ]
    kept = "".join(term[1:] for term in terms).replace("z", "")
    y = ops.einsum(build, f"{','.join(terms)}->a{kept}", a, b)
    return build.unsqueeze(y, [1]) if y.rank == 1 else y


def _multiplies_matrices(build: Builder) -> bool:
    if not releases.TENSORFLOW_IS_UNCLEAR.holds(build.graph):
        return releases.BATCH_DOT_IS_MATMUL.followed(build.graph)
    build.graph.info.note(
        "a batch dot is taken to keep all leading axes as its batch, as before TensorFlow 2.1; "
        "the file does not say which TensorFlow saved it"
    )
    return True
