"""Flattens nested models and shared layers into one graph with a node for each call of a layer."""

from __future__ import annotations

from typing import Any

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.backend.naming import UniqueNames
from nnconv.formats.keras.model.encodings import Ref, ShapedRef
from nnconv.formats.keras.model.network import (
    Call,
    LayerCall,
    Operand,
    flatten,
    layer_op,
    map_leaves,
)
from nnconv.formats.keras.model.recorded_shapes import Record, output_padding_of, record_of
from nnconv.formats.keras.model.releases import Quirk
from nnconv.formats.keras.model.specs import (
    TRANSPOSED_KINDS,
    LayerSpec,
    declared_dtype,
    declared_shape,
)
from nnconv.formats.keras.model.vocabularies import TEXT_KINDS, text_result
from nnconv.formats.keras.model.wiring import CallOrder
from nnconv.ir import UNKNOWN, Graph, Label, ModelInfo, Node, Origin, Port, Type, Value
from nnconv.ir.attributes import Attributes
from nnconv.sizes import free

_DICTS_GO_IN_ORDER = Quirk((3, 4), (3, 7), "a nested model takes a dict by sorted key, not by name")
_DELETED_KINDS = ("Dropout", "Lambda", "TimeDistributed")
_ADDED_LAYERS = {
    ("Conv2D", "softmax"): "_Softmax",
    ("Dense", "softmax"): "_Softmax",
    ("Dense", "tanh"): "_TanH",
    ("Dense", "hard_sigmoid"): "_HardSigmoid",
}


def build_graph(model: LayerSpec, info: ModelInfo) -> Graph:
    graph, wiring = Graph(info), CallOrder(model)
    if not wiring.outputs:
        raise ModelError("the model has no outputs")
    flattener = _Flattener(graph)
    inputs = [flattener.add_input(wiring.by_name[ref.layer]) for ref in wiring.inputs]
    outputs = flattener.run_model(wiring, inputs, "", is_training=False)
    flattener.hand_out_records(inputs)
    names = UniqueNames()
    ports = []
    for ref, value in zip(wiring.outputs, outputs):
        name = names.claim(ref.layer)
        aliases = {"keras2ncnn": _keras2ncnn_name(value)}
        ports.append(Port(name, name, has_batch=True, aliases=aliases))
    graph.set_outputs(outputs, ports)
    return graph


class _Flattener:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names = UniqueNames()
        self.weights: dict[LayerSpec, list[Value]] = {}
        self.configs: dict[LayerSpec, Attributes] = {}
        """The calls of a shared layer are known by having the same one."""
        self.records: dict[Value, Record] = {}
        self.unpadded: list[Node] = []
        """Transposed convolutions whose file leaves out `output_padding`."""

    def hand_out_records(self, inputs: list[Value]) -> None:
        records = self.records
        # People give a saved model another input size by editing its JSON.
        is_stale = any(x in records and not records[x].fits(x.type.shape or ()) for x in inputs)
        for node in dict.fromkeys(value.producer for value in records if not is_stale):
            if node.inputs:
                node.detail = node.detail._replace(records=tuple(map(records.get, node.outputs)))
        for node in self.unpadded:
            if extras := output_padding_of(node, records):
                config = Attributes(node.attrs, output_padding=extras)
                for call in [other for other in self.unpadded if other.attrs is node.attrs]:
                    call.attrs = config

    def _record(self, value: Value, record: Record | None) -> None:
        """An outer model's record comes last, and is the one for the sizes that it really has."""
        if record and (record.is_certain or value not in self.records):
            self.records[value] = record

    def _origin(self, name: str, kind: str) -> Origin:
        self.graph.info.source_layers += 1
        return Origin(self.graph.info.source_layers, self.names.claim(name), kind)

    def add_input(self, layer: LayerSpec) -> Value:
        name, config = layer.name, layer.config
        if config.get("sparse") or config.get("ragged"):
            raise UnsupportedError(f"input {name!r} is sparse or ragged")
        shape = None
        if (sizes := declared_shape(config)) is not None:
            if not isinstance(sizes, list) or not all(n is None or _is_size(n) for n in sizes):
                raise ModelError(f"input {name!r} has the impossible shape {sizes}")
            shape = tuple(
                free(f"{name}_{axis}" if axis else "batch") if size is None else size
                for axis, size in enumerate(sizes)
            )
        port = Port(name, name, has_batch=True, aliases={"keras2ncnn": f"{name}_blob"})
        type = Type(declared_dtype(config, name), shape)
        return self.graph.add_input(port, type, (self._origin(name, layer.kind),))

    def run_model(
        self, wiring: CallOrder, inputs: list[Value], prefix: str, is_training: bool
    ) -> list[Value]:
        values = dict(zip(wiring.inputs, inputs))
        for layer, call, operands, results, inner in wiring.steps:
            for ref in operands:
                # A nested model's input layer only declares what it takes.
                if prefix and wiring.by_name[ref.layer].kind == "InputLayer":
                    continue
                if isinstance(ref, ShapedRef):
                    self._record(values[ref], record_of(ref.shape, is_certain=True))
                elif layer.is_chained:
                    self._record(values[ref], record_of(layer.built_shape, is_certain=False))
            # Keras 3 stores the default of `training` too, and lets the outer model override it.
            if is_training and (layer.generation > 2 or call.kwargs.get("training") is None):
                call = call._replace(kwargs=call.kwargs | {"training": True})
            if inner:
                made = self._run_nested(inner, call, values, f"{prefix}{layer.name}/")
            else:
                made = self._add_call(layer, call, values, prefix, len(results))
            values.update(zip(results, made))
        return [values[ref] for ref in wiring.outputs]

    def _run_nested(
        self, wiring: CallOrder, call: Call, values: dict[Ref, Value], prefix: str
    ) -> list[Value]:
        name = wiring.model.name
        arguments = dict(zip(("inputs", "training", "mask"), call.args)) | call.kwargs
        given = list(flatten(self._by_name(wiring, arguments.pop("inputs", [])), Ref))
        if len(given) != len(wiring.inputs):
            raise ModelError(f"model {name!r} takes {len(wiring.inputs)} inputs, not {len(given)}")
        masks: list[Ref | None] = [None] * len(given)
        if (stated := arguments.pop("mask", None)) is not None:
            masks = list(flatten(self._by_name(wiring, stated), (Ref, type(None))))
        if len(masks) != len(given):
            raise UnsupportedError(f"model {name!r} is not given one mask for each input")
        if others := [key for key, value in arguments.items() if any(flatten(value, Ref))]:
            raise UnsupportedError(f"model {name!r} is called with {', '.join(others)}")
        inputs = []
        for own, ref, mask in zip(wiring.inputs, given, masks):
            layer, x = wiring.by_name[own.layer], values[ref]
            if mask or not _is_known_to_fit(x, layer):
                fitting = Call([ref], {"mask": mask} if mask else {})
                (x,) = self._add_call(layer, fitting, values, prefix, 1)
            inputs.append(x)
        return self.run_model(wiring, inputs, prefix, bool(arguments.get("training")))

    def _by_name(self, wiring: CallOrder, given: Any) -> Any:
        """Keras matches a dict to a model's inputs by name if it can, and else by sorted key."""
        if not isinstance(given, dict):
            return given
        own = wiring.model.inputs
        keys = sorted(own) if isinstance(own, dict) else [ref.layer for ref in wiring.inputs]
        if not given.keys() >= set(keys) or keys == sorted(given):
            return given
        return given if _DICTS_GO_IN_ORDER.followed(self.graph) else [*map(given.get, keys)]

    def _add_call(
        self, layer: LayerSpec, call: Call, values: dict[Ref, Value], prefix: str, outputs: int
    ) -> list[Value]:
        origin = self._origin(prefix + layer.name, layer.kind)
        operands: list[Value] = []

        def as_operand(ref: Ref) -> Operand:
            operands.append(values[ref])
            return Operand(len(operands) - 1)

        args = map_leaves(call.args, Ref, as_operand)
        kwargs = map_leaves(call.kwargs, Ref, as_operand)
        if layer not in self.weights:
            self.weights[layer] = [self.graph.add_constant(w) for w in layer.weights.values()]
            for role, weight in zip(layer.weights, self.weights[layer]):
                weight.label = Label(f"{origin.name}/{role}")
        is_text = layer.kind in TEXT_KINDS
        node = self.graph.add(
            layer_op(layer.kind),
            operands + self.weights[layer],
            self.configs.setdefault(layer, Attributes(layer.config)),
            [text_result(layer, origin.name, operands[0].type) if is_text else UNKNOWN] * outputs,
            (origin,),
            LayerCall(
                Call(args, kwargs),
                tuple(layer.weights),
                layer.generation,
                layer.module,
                layer.is_chained,
                record_of(layer.built_shape, is_certain=False),
            ),
        )
        if layer.kind in TRANSPOSED_KINDS and "output_padding" not in layer.config:
            self.unpadded += [node] if layer.generation > 2 and operands else []
        for index, value in enumerate(node.outputs):
            value.label = Label(f"{origin.name}:{index}" if index else origin.name)
        return list(node.outputs)


def _is_known_to_fit(x: Value, layer: LayerSpec) -> bool:
    """Before the layers are lifted, only the inputs of the outer model have types."""
    if layer.generation == 1 or "dtype" not in layer.config:
        return True
    shape, declared = x.type.shape, declared_shape(layer.config)
    is_same_type = shape is not None and x.dtype == declared_dtype(layer.config, layer.name)
    return is_same_type and len(shape or ()) == len(declared or ())


def _is_size(size: object) -> bool:
    return type(size) is int and 0 < size < 2**31


def _keras2ncnn_name(output: Value) -> str:
    """keras2ncnn names an output after the last layer that it keeps or adds. Apps rely on that."""
    node = output.producer
    while node.inputs and node.op.name in _DELETED_KINDS:
        node = node.inputs[0].producer
    if node.op.name == "Reshape" and node.inputs[0].op.name == "GlobalAveragePooling2D":
        node = node.inputs[0].producer
    added = _ADDED_LAYERS.get((node.op.name, str(node.attrs.get("activation"))), "")
    return f"{node.attrs.get('name', node.name)}{added}_blob"
