"""Calls a layer's rule on nested arguments, with their masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.lifter import run_rule
from nnconv.formats.keras.lift.activations import check_activation
from nnconv.formats.keras.lift.masks import Mask, passed_on
from nnconv.formats.keras.lift.way_out import LayerUse, way_out
from nnconv.formats.keras.model import releases
from nnconv.formats.keras.model.network import flatten, map_leaves
from nnconv.formats.keras.model.registry import KerasRule, rule_for
from nnconv.ir import BOOL, FLOAT32, Value
from nnconv.ops import Builder
from nnconv.tensor import Tensor

if TYPE_CHECKING:
    from nnconv.formats.keras.lift.layer import KerasLayer


def constant_of(build: Builder, item: Any) -> Value:
    """Numbers from the file as a constant. A tensor stays as it is."""
    if isinstance(item, Value | Tensor):
        return build.constant(item)
    array = np.asarray(item)
    if array.dtype.kind not in "fiub":
        raise UnsupportedError(f"{item!r:.60} is not a tensor of numbers")
    return build.constant(array, FLOAT32 if array.dtype.kind == "f" else array.dtype)


def check_options(rule: KerasRule, options: Mapping[str, Any]) -> None:
    rule.check(options)
    for key, value in options.items():
        if key.endswith("activation") and key in rule.options and not rule.reads_all:
            check_activation(value)


def checked_rule(layer: KerasLayer, kwargs: Mapping[str, Any]) -> KerasRule:
    if (rule := rule_for(layer.kind)) is None:
        raise UnsupportedError(way_out(layer.kind, [LayerUse(layer.config, kwargs, layer.weights)]))
    check_options(rule, {**layer.config, **kwargs})
    return rule


def apply_rule(
    rule: KerasRule, layer: KerasLayer, build: Builder, args: list[Any], kwargs: dict[str, Any]
) -> list[Value]:
    masks = layer.input_masks
    takes_plain_python = rule.folds or rule.is_plugin  # where other rules need tensors
    is_nested = not (len(args) == 1 and type(args[0]) is Value) and not takes_plain_python
    if is_nested:
        if not any(flatten(args[:1] or kwargs, Value)):
            raise ModelError("it is not called on any tensor of the model")
        args = [_as_tensors(build, arg) for arg in args]
    attached = {} if kwargs.get("mask") is None else _give_masks(layer, build, args, kwargs)

    def as_float(x: Value) -> Value:
        y = build.cast(x, FLOAT32)
        if x in masks:
            masks[y] = masks[x]
        return y

    if not rule.takes_integers:
        args, kwargs = map_leaves([args, kwargs], Value, as_float)
    options = kwargs if rule.reads_all else {**layer.config, **kwargs}
    results = run_rule(rule, layer, build, args, options)
    if is_nested and not _are_numbers([*results, *[node.outputs[0] for node in build.made]]):
        raise ModelError("it is called on a list or dict where it takes one tensor")
    if masks and rule.keeps_mask and not layer.output_masks:
        first = next(flatten([args, kwargs], Value))
        layer.set_masks(*[masks.get(first)] * len(results))
    if attached and layer.kind != "InputLayer" and releases.GIVEN_MASKS_END.holds(build.graph):
        layer.set_masks(*[attached.get(mask, mask) for mask in layer.output_masks])
    return results


def _as_tensors(build: Builder, item: Any) -> Any:
    """A layer's input is a tensor, a constant, or a list or dict of those."""
    if item is None or isinstance(item, Value):
        return item
    if not any(flatten(item, Value)):
        return constant_of(build, item)
    if isinstance(item, dict):
        return {key: _as_tensors(build, inner) for key, inner in item.items()}
    return [_as_tensors(build, inner) for inner in item]


def _are_numbers(values: Sequence[object]) -> bool:
    return all(isinstance(value, Value) and value.dtype.kind in "fiub" for value in values)


def _give_masks(
    layer: KerasLayer, build: Builder, args: list[Any], kwargs: dict[str, Any]
) -> dict[Mask, Mask]:
    """Put the `mask` argument on the inputs, and return the mask that each part of it displaces."""
    given, displaced = kwargs["mask"], dict[Mask, Mask]()
    inputs = flatten([args, kwargs.get("inputs")], Value)
    for x, part in zip(inputs, given if isinstance(given, list | tuple) else [given]):
        if part is not None:
            mask: Mask = build.cast(constant_of(build, part), BOOL)
            own = layer.input_masks.get(x) or passed_on(build, mask, releases.GIVEN_MASKS_END)
            displaced.setdefault(mask, own)
            layer.input_masks[x] = mask
    return displaced
