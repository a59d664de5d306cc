"""Applies the op rules to a graph of ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnconv import rewrite
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.lifter import Lifter, folding, run_rule
from nnconv.formats.frontend.quantised import as_float, keep_what_the_target_holds
from nnconv.formats.onnx.file.nodes import DOMAIN, ModelDetail, NodeDetail, domain_of, subgraphs
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.reader import add_nodes, add_weights
from nnconv.formats.onnx.file.types import PLAIN_CODES, possibly_empty_sizes
from nnconv.formats.onnx.lift import rules  # noqa: F401
from nnconv.formats.onnx.lift.context import check_sizes, computed_dtype
from nnconv.formats.onnx.lift.dynamic import scaled_product, unquantised
from nnconv.formats.onnx.lift.functions import check_packed_bits, find_function, function_body
from nnconv.formats.onnx.lift.masked import masked_assignment
from nnconv.formats.onnx.lift.registry import OP_RULES, OnnxNode, OnnxRule, odd_flag
from nnconv.formats.onnx.lift.rules.refused import LASTING_REASONS
from nnconv.formats.onnx.passthrough.inference import output_types
from nnconv.formats.onnx.passthrough.keeping import (
    Results,
    can_be_lowered,
    is_never_lifted,
    stays_as_it_is,
)
from nnconv.formats.onnx.passthrough.unchanged import remember
from nnconv.ir import CONSTANT, OUTPUT, UNKNOWN, Graph, Node, Port, Target, Type, Value
from nnconv.limits import MAX_NESTING
from nnconv.ops import MAX_KNOWN_ELEMENTS, Builder, Sizes
from nnconv.rewrite.lifting import LiftNode, least_sizes
from nnconv.sizes import depends_on_data, evaluate, is_fixed, unknown

_FIRST_OPTIMISED_OPSET = 7


def lift(source: Graph, target: Target | None) -> Graph:
    inputs = [(port, value.type) for port, value in zip(source.input_ports, source.inputs)]
    for port, type in inputs if not keeps_nodes(target) else ():
        _check_input(port.source_name, type, target)
    lift_node = node_lifter(source.info.detail, target)
    typed = _with_target_types(source, target)
    graph = rewrite.lift(typed, target, lift_node)
    if target and not keeps_nodes(target) and (known := least_sizes(graph)):
        graph = rewrite.lift(typed, target, lift_node, known)
    if not keeps_nodes(target):
        keep_what_the_target_holds(graph)
    for port, type in inputs if target and target.single_sample else ():
        if _is_guessed_batch(port, type):
            graph.info.note(
                f"the free axis 0 of input {port.source_name!r} was taken for a batch and set "
                "to 1; if it is not one, give its size with --input-shape"
            )
    return graph


def lift_for_types(source: Graph) -> Graph:
    """As for ONNX, which keeps element types and infers those of nodes that have no rule."""
    return lift(source, Target(DOMAIN, ops=(), element_types=None, keeps_own_nodes=True))


def _check_input(name: str, type: Type, target: Target | None) -> None:
    runtime = target.name if target else "nnconv"
    if type.dtype is None or type.dtype.kind in "Oc":
        raise UnsupportedError(
            f"input {name!r} is not declared as a tensor of real numbers, which "
            f"{runtime} needs; --inputs can start the model at a later tensor"
        )
    dtype = computed_dtype(type.dtype, True)
    if dtype not in PLAIN_CODES or (target and not target.holds(dtype)):
        raise UnsupportedError(f"input {name!r} holds {type.dtype}, which {runtime} lacks")
    check_sizes(type, f"input {name!r}")
    if type.shape and 0 in type.shape:
        raise UnsupportedError(
            f"input {name!r} is {type}, and {runtime} has no empty tensors; "
            "if a batch of 0 stands for a free one, give its size with --input-shape"
        )
    if type.shape is None:
        raise UnsupportedError(
            f"input {name!r} has no shape; give it one, as in --input-shape {name}=1,3,224,224"
        )


def _is_guessed_batch(port: Port, type: Type) -> bool:
    """Images always start with a batch axis. Elsewhere only its name can tell."""
    if not port.has_batch or not type.shape or is_fixed(type.shape[0]):
        return False
    return len(type.shape) < 4 and "batch" not in str(type.shape[0]).lower()


def _with_target_types(source: Graph, target: Target | None) -> Graph:
    if not keeps_nodes(target):
        if _not_as_computed(source):
            source = source.copy()
            for value in _not_as_computed(source):
                value.type = Type(computed_dtype(value.dtype, True), value.type.shape)
    elif sizes := possibly_empty_sizes(source):
        source = source.copy()
        for value in (value for node in source for value in node.outputs):
            dtype, shape = value.type
            value.type = Type(dtype, shape and tuple(evaluate(size, sizes) for size in shape))
    return source


def keeps_nodes(target: Target | None) -> bool:
    return target is not None and target.keeps_nodes_of(DOMAIN)


def _not_as_computed(graph: Graph) -> list[Value]:
    """The values whose element type is not the one that a float32 target gives them."""
    values = [value for node in graph if node.op is not CONSTANT for value in node.outputs]
    typed = [value for value in values if value.type.dtype is not None]
    return [value for value in typed if computed_dtype(value.dtype, True) != value.dtype]


def node_lifter(model: ModelDetail, target: Target | None) -> LiftNode:
    return _OnnxLifter(model, float32_only=not keeps_nodes(target)).lift_node


def has_plugin_rule(node: Node) -> bool:
    return node.op.name in OP_RULES and OP_RULES[node.op.name].is_plugin


def _is_worth_restoring(node: Node, operands: Sequence[Value]) -> bool:
    """Not if the core form is simpler: a taken branch, or a reshape that needs no sizes."""
    if node.op.name == "Reshape":
        return operands[-1].op is not Sizes
    return not any(subgraphs(node.detail.proto))


def _computes_a_size_in_double(node: Node, operands: Sequence[Value]) -> bool:
    """Rounding to float32 on the way could change a whole number at the end."""
    for value in operands:
        if value.op is not CONSTANT or value.producer.attrs["value"].size > MAX_KNOWN_ELEMENTS:
            return False
    if any(user.op is OUTPUT for value in node.outputs for user in value.users):
        return False
    is_cast = node.op.name == "Cast" and node.attrs.get("to") == pb.TensorProto.DOUBLE
    return is_cast or any(value.dtype == np.float64 for value in operands)


def _without_sizes(type: Type) -> Type:
    return Type(type.dtype, type.shape and tuple(unknown() for _ in type.shape))


def _if_decided(type: Type) -> Type:
    """Whatever follows a size that depends on the data would be refused for that alone."""
    if type.dtype is None or depends_on_data(*type.shape or ()):
        return UNKNOWN
    return Type(computed_dtype(type.dtype, True), type.shape)


class _OnnxLifter(Lifter[OnnxRule]):
    malformed = "its inputs or attributes are malformed"

    def __init__(self, model: ModelDetail, float32_only: bool) -> None:
        super().__init__(OP_RULES)
        self.model = model
        self.float32_only = float32_only
        self.scopes: list[Mapping[str, int]] = [model.opsets]
        """The opsets of the model, and of each function or subgraph that is being lifted."""
        self.is_disputed = False

    def _dispute_shape(self) -> None:
        self.is_disputed = True

    def lift_node(
        self, node: Node, counterpart: Callable[[Value], Value], build: Builder
    ) -> Results | None:
        operands = [*map(counterpart, node.inputs)]
        if self.float32_only:
            if assigned := masked_assignment(node, operands, folding(build)):
                return [assigned]
            if floats := unquantised(node, operands, build) or scaled_product(
                node, operands, build
            ):
                return floats
            try:
                return self._lifted(node, operands, folding(build))
            except UnsupportedError as error:
                return self._refused(node, operands, build, error)
        results, self.is_disputed = None, False
        if self.model.opsets.get("", 0) >= _FIRST_OPTIMISED_OPSET:
            with suppress(UnsupportedError, ModelError):  # ONNX can hold what has no rule
                results = self._lifted(node, operands, folding(build))
        if results is None:
            types = output_types(self.model, node, operands)
        elif has_plugin_rule(node):
            return results
        elif self.is_disputed and can_be_lowered(build.graph, operands, results):
            return results  # as it was, it could contradict the shapes that follow from it
        elif self.is_disputed or stays_as_it_is(build.graph, node, operands, results):
            types = [UNKNOWN if value is None else value.type for value in results]
            types = types[: len(node.outputs)]
        else:
            if _is_worth_restoring(node, operands):
                remember(node, operands, results[: len(node.outputs)])
            return results
        if self.is_disputed:
            types = list(map(_without_sizes, types))
        return build.graph.add(
            node.op, operands, node.attrs, types, node.origins, node.detail
        ).outputs

    def _refused(
        self, node: Node, operands: list[Value], build: Builder, error: UnsupportedError
    ) -> Results:
        """With the types that ONNX infers, the nodes after it can show their own problems."""
        types = [UNKNOWN] * len(node.outputs)
        if not all(value.const is not None for value in operands) or not operands:
            with suppress(ModelError, UnsupportedError):
                types = list(map(_if_decided, output_types(self.model, node, operands)))
        kept = build.graph.add(node.op, operands, node.attrs, types, node.origins, node.detail)
        kept.refusal = error
        return kept.outputs

    def _lifted(self, node: Node, operands: list[Value], build: Builder) -> Results | None:
        """By the op's rule, or else by the body of its function."""
        if not self.float32_only and is_never_lifted(node):
            raise UnsupportedError("it stays as it is")
        if self.float32_only and _computes_a_size_in_double(node, operands):
            in_double = _OnnxLifter(self.model, float32_only=False)
            in_double.scopes = self.scopes
            with suppress(UnsupportedError, ModelError):
                exact = in_double._lifted(node, operands, build)
                if exact and all(value is None or value.op is CONSTANT for value in exact):
                    return exact
        proto, has_rule = node.detail.proto, OP_RULES.find(node.op.name) is not None
        function = find_function(self.model, proto, self._opset(node), has_rule)
        if function is None:
            return super().lift_node(node, dict(zip(node.inputs, operands)).__getitem__, build)
        if not self.is_ready(node, build, operands):
            return None
        inputs, _ = self._arguments(node, build, operands)
        body, opsets = function_body(function, proto, inputs, self.scopes[-1])
        results = self._run(body, [x for x in inputs if x is not None], {}, build, opsets)
        if self.float32_only and not domain_of(proto):
            check_packed_bits(proto.op_type, node.attrs, operands, results)
        return results

    def _opset(self, node: Node) -> int:
        return self.scopes[-1].get(domain_of(node.detail.proto), 1)

    def why_no_rule(self, node: Node) -> str:
        return "nnconv has no rule for this op"

    def is_ready(self, node: Node, build: Builder, inputs: list[Value]) -> bool:
        proto = node.detail.proto
        if not domain_of(proto) and (flag := odd_flag(node.attrs)):
            self._dispute_shape()
            raise UnsupportedError(f"its attribute {flag!r} must be 0 or 1")
        if all(part is not None for value in inputs for part in value.type):
            return True
        if self.float32_only and (reason := LASTING_REASONS.get(proto.op_type)):
            raise UnsupportedError(reason)
        return False

    def _arguments(
        self, node: Node, build: Builder, operands: list[Value]
    ) -> tuple[list[Value | None], dict[str, Value]]:
        """The inputs, with None for an omitted one, and the values that its subgraphs capture."""
        detail: NodeDetail = node.detail
        given = iter([self._computed(build, value) for value in operands])
        inputs = [next(given) if name else None for name in detail.proto.input]
        return inputs, dict(zip(detail.captured, given))

    def apply(self, rule: OnnxRule, node: Node, build: Builder, inputs: list[Value]) -> list[Value]:
        if not rule.takes_quantised_weights:
            inputs = [as_float(build, value) for value in inputs]
        arguments, scope = self._arguments(node, build, inputs)
        while arguments and arguments[-1] is None:
            arguments.pop()
        context = OnnxNode(
            node.detail.proto.op_type,
            self._opset(node),
            tuple([bool(value.uses) for value in node.outputs]),
            self.float32_only,
            lambda body, values: self._run(body, values, scope, build, self.scopes[-1]),
            node.attrs,
            self._dispute_shape,
        )
        if rule.converts and not rule.is_plugin:
            rule.check_types(node.attrs)
            if any(value.dtype.kind in "cO" for value in inputs):
                raise UnsupportedError("it works on text or complex numbers")
        if rule.decomposes and any(value.const is None for value in inputs):
            context.keep_in_onnx()
        results: list[Any] = run_rule(rule, context, build, arguments, node.attrs)
        return results + [None] * (len(node.outputs) - len(results))

    def check_results(
        self, node: Node, build: Builder, inputs: list[Value], results: Results
    ) -> None:
        """The recorded shapes are no check, since runtimes ignore them."""
        for index, (result, output) in enumerate(zip(results, node.outputs)):
            if output.uses and result is None:
                raise UnsupportedError(f"its output {index} is not supported")
            if self.float32_only and result is not None:
                check_sizes(result.type, "its result")

    def _computed(self, build: Builder, value: Value) -> Value:
        """A constant in the element type that the target computes with."""
        const = value.const
        if const is None or computed_dtype(const.dtype, self.float32_only) == const.dtype:
            return value
        return build.constant(const.as_float32())

    def _run(
        self,
        body: pb.GraphProto,
        inputs: Sequence[Value],
        scope: Mapping[str, Value],
        build: Builder,
        opsets: Mapping[str, int],
    ) -> list[Any]:
        """Lift a subgraph or a function's body in place."""
        if len(self.scopes) > MAX_NESTING:
            raise ModelError(f"its functions or subgraphs are nested more than {MAX_NESTING} deep")
        inner, tensors = Graph(), self.model.tensors
        outer = dict(scope) | {declared.name: value for declared, value in zip(body.input, inputs)}
        values = {name: inner.add_input(Port(name, name), UNKNOWN) for name in outer}
        lifted: dict[Value, Any] = {values[name]: value for name, value in outer.items()}
        values |= add_weights(inner, body, tensors, {})
        add_nodes(inner, body.node, values, tensors, {})
        names = [output.name for output in body.output]
        if missing := [name for name in names if name not in values]:
            raise ModelError(f"nothing in its body produces {missing[0]!r}")
        inner.set_outputs([values[name] for name in names], [Port(name, name) for name in names])
        inner.erase_dead()

        self.scopes.append(opsets)
        try:
            for node in inner.sorted()[len(outer) : -1]:
                if node.op is CONSTANT:
                    lifted[node.output] = self._computed(build, build.constant(node.attrs["value"]))
                    continue
                try:
                    results = self._lifted(node, [lifted[x] for x in node.inputs], build)
                except UnsupportedError as error:
                    error.args = (f"it contains {node.op.name} {node.name!r}, and {error}",)
                    raise
                assert results is not None
                lifted.update(zip(node.outputs, results))
        finally:
            self.scopes.pop()
        return [lifted[value] for value in inner.outputs]


def supported() -> dict[str, list[str]]:
    return {"ops": ["Constant", *[name for name, rule in OP_RULES.items() if rule.converts]]}
