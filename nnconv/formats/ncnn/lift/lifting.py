"""Turns ncnn's layers into core ops, or keeps them for an ncnn target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from inspect import signature
from pathlib import Path

import numpy as np

from nnconv import rewrite
from nnconv.errors import ModelError, OptionError, UnsupportedError
from nnconv.formats.frontend.lifter import Lifter, run_rule
from nnconv.formats.frontend.quantised import keep_what_the_target_holds, note_floats
from nnconv.formats.interface import ReadOptions
from nnconv.formats.ncnn.file.layouts import FIRST_BLOCK_TERM, LAYOUTS, QUANTISATION_IDS, slots_of
from nnconv.formats.ncnn.file.reader import read_graph
from nnconv.formats.ncnn.file.storage import Weight
from nnconv.formats.ncnn.file.vocabulary import FEATURE_MASK
from nnconv.formats.ncnn.lift import rules  # noqa: F401
from nnconv.formats.ncnn.lift.inputs import Declared, guess_input_types, shape_of
from nnconv.formats.ncnn.lift.registry import LAYER_RULES, NcnnNode, NcnnRule, exact
from nnconv.ir import FLOAT32, UNKNOWN, Graph, Node, Target, Type, Value
from nnconv.ops import Builder
from nnconv.sizes import at_most

_SHAPE_HINTS = 30
_AXES_AND_THEIR_FLAG = {"Reduction": (3, 5), "Softmax": (0, 1)}
_LAST_TERM_WITH_FLOAT_RESULTS = 100
_KEEP_INT8 = ("Split", "Noop", "ReLU", "Flatten")
_signature = cache(signature)


def read(path: Path, options: ReadOptions) -> Graph:
    graph = read_graph(path)
    guess_input_types(graph)
    return graph


def lift(graph: Graph, target: Target | None) -> Graph:
    for value, port in zip(graph.inputs, graph.input_ports):
        if not _is_blob(value):
            raise OptionError(
                f"the shape of {port.source_name!r} must be 1, then the sizes of its blob"
            )
    if target is None or not target.keeps_nodes_of("ncnn"):
        lifted = _NcnnLifter(types_only=target is None).lift(graph, target)
        keep_what_the_target_holds(lifted)
        return lifted
    graph = graph.copy()
    graph.info.detail = _free_input_sizes(graph)
    return rewrite.lift(graph, target, _NcnnLifter().lift_or_keep)


def _is_blob(value: Value) -> bool:
    shape = value.type.shape
    return shape is None or (2 <= len(shape) <= 5 and shape[0] == 1)


def _free_input_sizes(graph: Graph) -> dict[int, dict[int, int]]:
    """ncnn ignores the sizes in Input layers. Gives those, by position, to be written back."""
    kept = {}
    for value, port in zip(graph.inputs, graph.input_ports):
        declared, given = value.producer.detail, graph.info.input_shapes
        if not isinstance(declared, Declared):
            continue
        chosen = given.get(port.source_name) or given.get("")
        if not chosen:
            kept[value.producer.position] = declared.params
        if not chosen and declared.is_guess:
            value.type = Type(value.type.dtype, None)
        elif declared.needed is not None:
            chosen = chosen[1:] if chosen else [None] * len(declared.needed)
            sizes = tuple(size or needed for size, needed in zip(chosen, declared.needed))
            value.type = Type(value.type.dtype, shape_of(port.source_name, sizes))
    return kept


def _weights(node: Node) -> tuple[Weight, ...]:
    """Edits may have replaced arrays, or changed the parameters that say how many are read."""
    weights = []
    operands = node.inputs[len(node.inputs) - len(node.detail) :]
    for role, weight, operand in zip(node.attrs["arrays"], node.detail, operands):
        tensor = operand.producer.attrs["value"]
        if tensor is not weight.tensor:
            exact(weight.tensor.dtype.kind == "f", f"its {role} is not floats, so it cannot change")
            weight = Weight(tensor.reshape(tensor.size), weight.tagged)
        weights.append(weight)
    slots = slots_of(node.op.name, node.attrs["params"])
    held = {role: weight.tensor.size for role, weight in zip(node.attrs["arrays"], weights)}
    if slots is not None and (wanted := {slot.role: slot.size for slot in slots}) != held:
        raise ModelError(f"its parameters call for arrays of the sizes {wanted}, not {held}")
    return tuple(weights)


def _layer(node: Node) -> NcnnNode:
    axes, flag = _AXES_AND_THEIR_FLAG.get(node.op.name, (None, None))
    if node.attrs["params"].get(axes) and not node.attrs["params"].get(flag):
        raise ModelError(
            "it was written for an ncnn that counted axes differently, and today's does not load "
            f"it; if its parameter {axes} is right as ncnn counts now, add {flag}=1"
        )
    arrays = {role: array.tensor for role, array in zip(node.attrs["arrays"], _weights(node))}
    return NcnnNode(node.op.name, node.attrs["params"], arrays, len(node.outputs))


def _quantisation(layer: NcnnNode) -> int:
    term = layer(QUANTISATION_IDS[layer.kind]) if layer.kind in QUANTISATION_IDS else 0
    holds_integers = any(array.dtype.kind == "i" for array in layer.arrays.values())
    return term or (1 if holds_integers else 0)


def _check_int8(layer: NcnnNode) -> None:
    exact(_quantisation(layer) < FIRST_BLOCK_TERM, "it is quantised in blocks, which only ncnn has")
    for role, array in layer.arrays.items():
        exact(array.dtype.kind != "i" or layer.scales_of(role), f"its int8 {role} has no scales")
    exact("A_scales" not in layer.arrays or not layer(2), "its quantised A is transposed")


def apply_rule(layer: NcnnNode, blobs: Sequence[Value], build: Builder) -> list[Value]:
    exact(layer.kind in LAYER_RULES, "nnconv has no rule for this kind of layer")
    results = run_rule(LAYER_RULES[layer.kind], layer, build, blobs, {})
    for key in sorted(layer.params.keys() - layer.read - {_SHAPE_HINTS, FEATURE_MASK}):
        exact(not layer.params[key], f"nnconv has no rule for its parameter {key}")
    for y in results:
        if not 2 <= y.rank <= 5 or any(at_most(size, 0) for size in y.shape):
            raise ModelError(f"its result would have the shape {list(y.shape[1:])}")
    return results


class _NcnnLifter(Lifter[NcnnRule]):
    malformed = "its parameters or inputs are malformed"
    layer: NcnnNode
    """The one that is being lifted, on which its rule notes what it has read."""

    def __init__(self, types_only: bool = False) -> None:
        super().__init__(LAYER_RULES)
        self.types_only = types_only
        """Whether the types are all that is wanted of a quantised layer."""

    def lift_node(
        self, node: Node, counterpart: Callable[[Value], Value], build: Builder
    ) -> Sequence[Value | None] | None:
        self.layer = _layer(node)
        if _quantisation(self.layer) and not self.types_only:
            _check_int8(self.layer)
            if "input_scale" not in self.layer.arrays:
                note_floats(build.graph)
        reads_int8 = any(counterpart(x).type.dtype == np.int8 for x in self.inputs_of(node))
        takes_int8 = "input_scale" in self.layer.arrays or self.layer.kind in _KEEP_INT8
        exact(takes_int8 or not reads_int8, "nnconv has no rule for it on an int8 blob")
        return super().lift_node(node, counterpart, build)

    def inputs_of(self, node: Node) -> Sequence[Value]:
        return node.inputs[: len(node.inputs) - len(node.detail)]

    def why_no_rule(self, node: Node) -> str:
        return super().why_no_rule(node) if node.op.name in LAYOUTS else "it is a custom layer"

    def check_options(self, rule: NcnnRule, node: Node) -> None:
        """Which parameters a rule reads is known only once it has run, unlike its inputs."""
        blobs = self.inputs_of(node)
        try:
            _signature(rule.function).bind(node, None, *blobs)
        except TypeError:
            inputs = "1 input" if len(blobs) == 1 else f"{len(blobs)} inputs"
            raise ModelError(
                f"it has {inputs}, which ncnn's {node.op.name} does not take"
            ) from None

    def is_ready(self, node: Node, build: Builder, inputs: list[Value]) -> bool:
        unranked = [x for x in inputs if x.type.shape is None and x in build.graph.inputs]
        exact(not unranked, "the file does not give the rank of its input; give --input-shape")
        return super().is_ready(node, build, inputs)

    def apply(self, rule: NcnnRule, node: Node, build: Builder, inputs: list[Value]) -> list[Value]:
        results = apply_rule(self.layer, inputs, build)
        self.layer.stays |= rule.stays
        return results

    def lift_or_keep(
        self, node: Node, counterpart: Callable[[Value], Value], build: Builder
    ) -> Sequence[Value | None]:
        """A layer that is kept still has its rule's types, so that those after it are lifted."""
        self.layer = layer = _layer(node)
        blobs, results = [counterpart(value) for value in self.inputs_of(node)], None
        with suppress(UnsupportedError):
            if (term := _quantisation(layer)) <= _LAST_TERM_WITH_FLOAT_RESULTS:
                results = super().lift_node(node, counterpart, build)
        if results is None:
            types = [UNKNOWN] * layer.outputs
        else:
            stays = layer.stays or term or layer.params.get(FEATURE_MASK)
            if not stays and all(value.dtype == FLOAT32 for value in blobs):
                return results
            types = [value.type for value in results if value]
        if misfit := next((value for value in blobs if not _is_blob(value)), None):
            raise ModelError(
                f"its input is {misfit.type}, not a batch of one blob with 1 to 4 axes"
            )
        attrs = {"params": {**layer.params, **layer.floats}, "weights": _weights(node)}
        return build.graph.add(node.op, blobs, attrs, types, node.origins).outputs


def supported() -> dict[str, list[str]]:
    return {"layers (others pass through to ncnn)": ["Input", *LAYER_RULES]}
