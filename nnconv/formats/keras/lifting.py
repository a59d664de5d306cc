"""Applies the layer rules to a graph of Keras layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnconv import rewrite
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.activations import check_activation
from nnconv.formats.keras.layer import Layer
from nnconv.formats.keras.network import LayerCall, Operand, map_leaves
from nnconv.formats.keras.registry import LAYER_RULES, LayerRule
from nnconv.ir import FLOAT32, Graph, Node, Target, Value
from nnconv.ops import Builder

_NO_EFFECT = {"name", "trainable", "dtype", "batch_input_shape", "training", "autocast", "seed"}
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_COMMON_CHOICES = {"data_format": (None, "channels_last", "channels_first")}


def lift(graph: Graph, target: Target) -> Graph:
    for value in graph.inputs:
        if value.type.shape is None:
            name = value.producer.name
            raise ModelError(
                f"the file does not give the input's shape; add --input-shape {name}=..."
            )
    return rewrite.lift(graph, target, _lift_layer)


def _lift_layer(
    node: Node, counterpart: Callable[[Value], Value], build: Builder
) -> Sequence[Value] | None:
    detail: LayerCall = node.detail
    rule = LAYER_RULES.get(node.op.name)
    if rule is None:
        raise UnsupportedError("nnconv has no rule for this kind of layer")
    first_weight = len(node.inputs) - len(detail.roles)
    inputs = [counterpart(value) for value in node.inputs[:first_weight]]
    try:
        _check_options(rule, node.attrs | detail.call.kwargs)
        if any(value.type.shape is None for value in inputs):
            return None
        if rule.weights and rule.weights(node.attrs) and not detail.roles:
            return None  # it shares a list of weights with an unknown layer, which is reported
        if not rule.takes_integers:
            inputs = [build.cast(value, FLOAT32) for value in inputs]
        args, kwargs = map_leaves(list(detail.call), Operand, lambda at: inputs[at.position])
        weights = [value.producer.attrs["value"] for value in node.inputs[first_weight:]]
        layer = Layer(node.op.name, node.attrs, dict(zip(detail.roles, weights)), detail.generation)
        options = {
            key: value for key, value in (node.attrs | kwargs).items() if key in rule.options
        }
        result = rule.function(layer, build, *args, **options)
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise ModelError(f"its configuration is malformed ({error})") from error
    results = [result] if isinstance(result, Value) else list(result)
    if len(results) < len(node.outputs):
        raise ModelError(f"it has {len(results)} outputs, but the model uses {len(node.outputs)}")
    return results


def _check_options(rule: LayerRule, options: dict[str, Any]) -> None:
    """This needs no types, so it also runs on layers that follow an unsupported one."""
    faults = []
    for key, value in options.items():
        if key in rule.options:
            choices = rule.choices.get(key) or _COMMON_CHOICES.get(key)
            if choices and value not in choices:
                faults.append(f"{key}={value!r} is not supported")
            elif key.endswith("activation"):
                faults += check_activation(value)
        elif not (
            value is None
            or key in _NO_EFFECT
            or key in rule.ignores
            or key.endswith(_TRAINING_SUFFIXES)
        ):
            faults.append(f"its option {key!r} is unknown")
    if faults:
        raise UnsupportedError("; ".join(faults))
