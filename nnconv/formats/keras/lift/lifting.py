"""Applies the layer rules to a graph of Keras layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nnconv import rewrite
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.rules import MALFORMED, in_plain_words
from nnconv.formats.keras.lift.activations import check_activation
from nnconv.formats.keras.lift.layer import Layer, Mask, constant_of
from nnconv.formats.keras.lift.masks import erases_input_masks, keras_tensor, passed_on
from nnconv.formats.keras.lift.nested_inputs import STRING
from nnconv.formats.keras.lift.registry import LayerRule, UnknownInnerLayer, rule_for
from nnconv.formats.keras.model import releases
from nnconv.formats.keras.model.network import LayerCall, Operand, flatten, map_leaves
from nnconv.formats.keras.model.vocabularies import TEXT_KINDS
from nnconv.ir import BOOL, FLOAT32, Graph, Node, Port, Target, Value
from nnconv.limits import MAX_NESTING
from nnconv.ops import Builder
from nnconv.tensor import Tensor

_NO_EFFECT = {
    "name",
    "trainable",
    "dtype",
    "batch_input_shape",
    "training",
    "autocast",
    "seed",
    "mask",
}
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_ONLY_DECLARE_SHAPES = ("Lambda", "Discretization", "CategoryEncoding", "IntegerLookup")
"""Keras records what these say of their results, which need not be what they compute. It
also overlooks that the activation glu halves an axis."""
_COMMON_CHOICES = {"data_format": (None, "channels_last", "channels_first")}


def lift(graph: Graph, target: Target | None) -> Graph:
    for value in graph.inputs:
        if value.type.shape is None and value.type.dtype != STRING:
            name = value.producer.name
            raise ModelError(
                f"the file does not give the input's shape; add --input-shape {name}=..."
            )
    lifter = _Lifter(graph)
    lifted = rewrite.lift(graph, target, lifter.lift_layer)
    for value in graph.outputs:
        if value.type.dtype == STRING:
            raise UnsupportedError(f"input {value.producer.name!r} holds strings, not numbers")
    if lifter.states:
        ports = [
            Port(
                name,
                name,
                value.shape,
                tuple(range(value.rank)),
                has_batch=True,
                feeds=name.removesuffix("_out") + "_in",
            )
            for name, value in lifter.states
        ]
        values = [value for _, value in lifter.states]
        lifted.set_outputs([*lifted.outputs, *values], lifted.output_ports + ports)
    return lifted


class _Lifter:
    def __init__(self, source: Graph) -> None:
        self._source = source
        self._checks_shapes = not source.info.is_changed
        self._ways_out: dict[str, str] = {}
        self.masks: dict[Value, Mask] = {}
        """By source value, since a layer that does nothing may still drop or set a mask."""
        self._mask_depths: dict[Value, int] = {}
        """How many deferred masks each deferred mask waits for, one within the other."""
        self.states: list[tuple[str, Value]] = []
        self._stateful_configs: set[int] = set()
        self._erased: set[Value] = set()
        """Tensors that have lost their masks. Layers are lifted in the order that Keras runs."""

    def lift_layer(
        self, node: Node, counterpart: Callable[[Value], Value], build: Builder
    ) -> Sequence[Value] | None:
        detail: LayerCall = node.detail
        first_weight = len(node.inputs) - len(detail.roles)
        sources = node.inputs[:first_weight]
        inputs = [counterpart(value) for value in sources]
        layer = Layer(node.op.name, node.attrs, _weights(node), detail.generation, self.states)
        try:
            if rule_for(layer.kind) is None:
                raise UnsupportedError(self._way_out(node))
            rule = checked_rule(layer, detail.call.kwargs)
            if layer.kind not in TEXT_KINDS and any(x.type.dtype == STRING for x in inputs):
                raise UnsupportedError("it works on strings, which the targets lack")
            if layer.kind not in TEXT_KINDS and any(x.type.shape is None for x in inputs):
                return None
            if rule.weights and rule.weights(node.attrs) and not detail.roles:
                return None  # it shares a list of weights with an unknown layer, which is reported
            for position, source in enumerate(sources if self.masks else ()):
                mask = self.masks.get(source)
                if self._erased and keras_tensor(inputs[position]) in self._erased:
                    mask = None
                if layer.input_masks.get(inputs[position], mask) is not mask:
                    inputs[position] = build.Identity(inputs[position])
                layer.input_masks[inputs[position]] = mask
            args, kwargs = map_leaves(list(detail.call), Operand, lambda at: inputs[at.position])
            known_states = len(self.states)
            results = apply_rule(rule, layer, build, args, kwargs)
            if self.masks and erases_input_masks(layer, build):
                self._erased.update(map(keras_tensor, inputs))
            if len(self.states) > known_states:
                if id(node.attrs) in self._stateful_configs:
                    raise UnsupportedError("it is stateful, and the model calls it more than once")
                self._stateful_configs.add(id(node.attrs))
        except UnknownInnerLayer as error:
            (spec,) = error.args
            own = {role.removeprefix("layer/"): w for role, w in layer.weights.items()}
            reason = _unknown(spec["class_name"], spec["config"], {}, own)
            raise UnsupportedError(f"in its {spec['class_name']}: {reason}") from error
        except MALFORMED as error:
            raise ModelError(f"its configuration is malformed: {in_plain_words(error)}") from error
        if len(results) < len(node.outputs):
            raise ModelError(
                f"it has {len(results)} outputs, but the model uses {len(node.outputs)}"
            )
        if detail.is_chained and len(results) > len(node.outputs):
            raise UnsupportedError(
                f"it gives {len(results)} tensors inside a Sequential; "
                "rebuild the model with the functional API"
            )
        if self._checks_shapes:
            self._check_shapes(node, rule, results, build)
        for value, mask in zip(node.outputs, layer.output_masks):
            if callable(mask):
                depth = 1 + max([self._mask_depths.get(x, 0) for x in sources], default=0)
                if depth > MAX_NESTING:
                    mask = mask()
                else:
                    self._mask_depths[value] = depth
            if mask is not None:
                self.masks[value] = mask
        return results

    def _way_out(self, node: Node) -> str:
        from nnconv.formats.keras.lift.way_out import Use, way_out

        kind = node.op.name
        if kind not in self._ways_out:
            calls = [other for other in self._source if other.op is node.op]
            uses = [Use(call.attrs, call.detail.call.kwargs, _weights(call)) for call in calls]
            self._ways_out[kind] = way_out(kind, uses, any(x in self.masks for x in node.inputs))
        return self._ways_out[kind]

    def _check_shapes(
        self, node: Node, rule: LayerRule, results: list[Value], build: Builder
    ) -> None:
        for result, record in zip(results, node.detail.records):
            if record is None or record.fits(result.shape):
                continue
            self._checks_shapes = False  # the later records follow from this one
            if node.op.name in _ONLY_DECLARE_SHAPES or "glu" in str(node.attrs.get("activation")):
                return
            found = f"gives {result.type}, but the file records the shape {list(record.shape)}"
            # Custom layers, and some releases' functions, declare their shapes wrongly.
            if record.is_certain and not rule.has_file_order and node.op.name != "Operation":
                raise UnsupportedError(
                    f"it {found}, so Keras computed something that the saved options do not "
                    "describe; load the model in Keras, check it and save it again"
                )
            build.graph.info.note(f"layer {node.name!r} {found}")
            return


def _weights(node: Node) -> dict[str, Tensor]:
    roles = node.detail.roles
    values = node.inputs[len(node.inputs) - len(roles) :]
    return {role: value.producer.attrs["value"] for role, value in zip(roles, values)}


def apply_layer(
    layer: Layer, build: Builder, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> list[Value]:
    """Call a layer made by `Layer.inner`. Its `output_masks` are set afterwards."""
    try:
        rule = checked_rule(layer, kwargs or {})
        return apply_rule(rule, layer, build, list(args), dict(kwargs or {}))
    except UnsupportedError as error:
        if type(error) is not UnsupportedError:
            raise
        raise UnsupportedError(f"in its {layer.kind}: {error}") from error


def checked_rule(layer: Layer, kwargs: Mapping[str, Any]) -> LayerRule:
    rule = rule_for(layer.kind)
    if rule is None:
        raise _unknown(layer.kind, layer.config, kwargs, layer.weights)
    if not rule.reads_all:
        check_options(rule, {**layer.config, **kwargs})
    return rule


def _unknown(
    kind: str, config: Mapping[str, Any], kwargs: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> UnsupportedError:
    from nnconv.formats.keras.lift.way_out import Use, way_out

    return UnsupportedError(way_out(kind, [Use(config, kwargs, weights)]))


def apply_rule(
    rule: LayerRule, layer: Layer, build: Builder, args: list[Any], kwargs: dict[str, Any]
) -> list[Value]:
    if rule.folds:
        from nnconv.passes.general.fold import FoldingBuilder

        made, build = build.made, FoldingBuilder(build.graph, build.origins)
        build.made = made
    masks = layer.input_masks
    is_nested = not (len(args) == 1 and type(args[0]) is Value) and not rule.takes_any_inputs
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
    options = {
        key: value for key, value in {**layer.config, **kwargs}.items() if key in rule.options
    }
    result = rule.function(layer, build, *args, **(options | kwargs if rule.reads_all else options))
    results = [result] if isinstance(result, Value) else list(result)
    if is_nested and not _are_numbers([*results, *[node.outputs[0] for node in build.made]]):
        raise ModelError("it is called on a list or dict where it takes one tensor")
    if masks and rule.keeps_mask and not layer.output_masks:
        first = next(flatten([args, kwargs], Value))
        layer.set_masks(*[masks.get(first)] * len(results))
    if attached and layer.kind != "InputLayer" and releases.GIVEN_MASKS_END.holds(build):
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
    layer: Layer, build: Builder, args: list[Any], kwargs: dict[str, Any]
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


def has_no_effect(rule: LayerRule, option: str) -> bool:
    return option in _NO_EFFECT or option in rule.ignores or option.endswith(_TRAINING_SUFFIXES)


def check_options(rule: LayerRule, options: Mapping[str, Any]) -> None:
    """This needs no types, so it also runs on layers that follow an unsupported one."""
    faults = []
    for key, value in options.items():
        if key in rule.options:
            choices = rule.choices.get(key) or _COMMON_CHOICES.get(key)
            if choices and value not in choices:
                faults.append(f"{key}={value!r} is not supported")
            elif key.endswith("activation"):
                faults += check_activation(value)
        elif value is not None and not has_no_effect(rule, key):
            faults.append(f"its option {key!r} is unknown")
    if faults:
        raise UnsupportedError("; ".join(faults))
