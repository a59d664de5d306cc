"""Lifts a graph of Keras layers, and carries their masks and states along."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.lifter import Lifter
from nnconv.formats.interface import ReadOptions
from nnconv.formats.keras.file.containers import read_model
from nnconv.formats.keras.lift import rules  # noqa: F401
from nnconv.formats.keras.lift.calls import apply_rule, check_options
from nnconv.formats.keras.lift.layer import KerasLayer
from nnconv.formats.keras.lift.masks import Mask, erases_input_masks, keras_tensor
from nnconv.formats.keras.lift.way_out import LayerUse, way_out
from nnconv.formats.keras.model.flattening import build_graph
from nnconv.formats.keras.model.network import LayerCall, Operand, map_leaves
from nnconv.formats.keras.model.registry import LAYER_RULES, KerasRule, UnknownInnerLayer
from nnconv.formats.keras.model.specs import STRING
from nnconv.formats.keras.model.vocabularies import TEXT_KINDS
from nnconv.ir import Graph, ModelInfo, Node, Port, Target, Value
from nnconv.limits import MAX_NESTING
from nnconv.ops import Builder
from nnconv.tensor import Tensor

_ONLY_DECLARE_SHAPES = ("Lambda", "Discretization", "CategoryEncoding", "IntegerLookup")
"""Keras records what these say of their results, which need not be what they compute. It
also overlooks that the activation glu halves an axis."""
_FAULTS = (TypeError, ValueError, LookupError, AttributeError, RecursionError, OverflowError)


def read(path: Path, options: ReadOptions) -> Graph:
    info = ModelInfo(str(path), "keras")
    try:
        return build_graph(read_model(path, options, info), info)
    except _FAULTS as error:
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise ModelError(f"its architecture is malformed ({cause})") from error


def lift(graph: Graph, target: Target | None) -> Graph:
    for value in graph.inputs:
        if value.type.shape is None and value.type.dtype != STRING:
            name = value.producer.name
            raise ModelError(
                f"the file does not give the input's shape; add --input-shape {name}=..."
            )
    lifter = _KerasLifter(graph)
    lifted = lifter.lift(graph, target)
    for value in graph.outputs:
        if value.type.dtype == STRING:
            raise UnsupportedError(f"input {value.producer.name!r} holds strings, not numbers")
    if lifter.states:
        ports = [_state_port(name, value) for name, value in lifter.states]
        values = [value for _, value in lifter.states]
        lifted.set_outputs([*lifted.outputs, *values], lifted.output_ports + ports)
    if any(node.op.domain == "keras" for node in lifted):
        _refuse_layers_without_weights(lifted)
    return lifted


def _refuse_layers_without_weights(graph: Graph) -> None:
    """An unknown layer can hide the weights of others, even once the model no longer uses it."""
    graph.erase_dead()
    left = [node for node in graph if node.op.domain == "keras"]
    if left and not any(node.refusal for node in left):
        left[0].refusal = UnsupportedError(
            "the file does not tell its weights from those of an unknown layer; "
            "give that layer a rule, or save the model as .keras"
        )


def _state_port(name: str, state: Value) -> Port:
    feeds = name.removesuffix("_out") + "_in"
    return Port(name, name, state.shape, tuple(range(state.rank)), has_batch=True, feeds=feeds)


class _KerasLifter(Lifter[KerasRule]):
    malformed = "its configuration is malformed"

    def __init__(self, source: Graph) -> None:
        super().__init__(LAYER_RULES)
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

    def inputs_of(self, node: Node) -> Sequence[Value]:
        return node.inputs[: len(node.inputs) - len(node.detail.roles)]

    def why_no_rule(self, node: Node) -> str:
        kind = node.op.name
        if kind not in self._ways_out:
            calls = [other for other in self._source if other.op is node.op]
            uses = [LayerUse(call.attrs, call.detail.call.kwargs, _weights(call)) for call in calls]
            self._ways_out[kind] = way_out(kind, uses, any(x in self.masks for x in node.inputs))
        return self._ways_out[kind]

    def check_options(self, rule: KerasRule, node: Node) -> None:
        check_options(rule, {**node.attrs, **node.detail.call.kwargs})

    def is_ready(self, node: Node, build: Builder, inputs: list[Value]) -> bool:
        if node.op.name not in TEXT_KINDS:
            if any(x.type.dtype == STRING for x in inputs):
                raise UnsupportedError("it works on strings, which the targets lack")
            if not super().is_ready(node, build, inputs):
                return False
        try:
            roles = self.rules[node.op.name].weights(node.attrs)
        except UnknownInnerLayer as error:
            (spec,) = error.args
            own = {role.removeprefix("layer/"): w for role, w in _weights(node).items()}
            reason = way_out(spec["class_name"], [LayerUse(spec["config"], {}, own)])
            raise UnsupportedError(f"in its {spec['class_name']}: {reason}") from error
        # Otherwise it shares a list of weights with an unknown layer, which is reported.
        return bool(node.detail.roles) or not roles

    def apply(
        self, rule: KerasRule, node: Node, build: Builder, inputs: list[Value]
    ) -> list[Value]:
        detail: LayerCall = node.detail
        layer = KerasLayer(node.op.name, node.attrs, _weights(node), detail.generation, self.states)
        if self.masks:
            inputs = [self._masked(layer, build, *pair) for pair in zip(node.inputs, inputs)]
        args, kwargs = map_leaves(list(detail.call), Operand, lambda at: inputs[at.position])
        known_states = len(self.states)
        results = apply_rule(rule, layer, build, args, kwargs)
        if self.masks and erases_input_masks(layer.kind, layer.generation, build):
            self._erased.update(map(keras_tensor, inputs))
        if len(self.states) > known_states:
            if id(node.attrs) in self._stateful_configs:
                raise UnsupportedError("it is stateful, and the model calls it more than once")
            self._stateful_configs.add(id(node.attrs))
        self._keep_masks(node, layer.output_masks)
        return results

    def _masked(self, layer: KerasLayer, build: Builder, source: Value, x: Value) -> Value:
        """Give the layer an input's mask. A tensor that comes with two masks is made two."""
        mask = None if self._erased and keras_tensor(x) in self._erased else self.masks.get(source)
        if layer.input_masks.get(x, mask) is not mask:
            x = build.Identity(x)
        layer.input_masks[x] = mask
        return x

    def _keep_masks(self, node: Node, masks: Sequence[Mask]) -> None:
        for value, mask in zip(node.outputs, masks):
            if callable(mask):
                depth = 1 + max([self._mask_depths.get(x, 0) for x in node.inputs], default=0)
                if depth > MAX_NESTING:
                    mask = mask()
                else:
                    self._mask_depths[value] = depth
            if mask is not None:
                self.masks[value] = mask

    def check_results(
        self, node: Node, build: Builder, inputs: list[Value], results: list[Value]
    ) -> None:
        """A model need not use all of a layer's results, and not all of its records are true."""
        if len(results) < len(node.outputs):
            raise ModelError(
                f"it has {len(results)} outputs, but the model uses {len(node.outputs)}"
            )
        if node.detail.is_chained and len(results) > len(node.outputs):
            raise UnsupportedError(
                f"it gives {len(results)} tensors inside a Sequential; "
                "rebuild the model with the functional API"
            )
        if self._checks_shapes:
            self._check_shapes(node, results, build)

    def _check_shapes(self, node: Node, results: list[Value], build: Builder) -> None:
        for result, record in zip(results, node.detail.records):
            if record is None or record.fits(result.shape):
                continue
            self._checks_shapes = False  # the later records follow from this one
            if node.op.name in _ONLY_DECLARE_SHAPES or "glu" in str(node.attrs.get("activation")):
                return
            found = f"gives {result.type}, but the file records the shape {list(record.shape)}"
            # Custom layers, and some releases' functions, declare their shapes wrongly.
            is_trusted = not self.rules[node.op.name].is_plugin and node.op.name != "Operation"
            if record.is_certain and is_trusted:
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
