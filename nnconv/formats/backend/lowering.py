"""The table in which a target says how it lowers each core op, and the loop that applies it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ClassVar, TypeVar

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.ir import Graph, Node, Op, Origin, Port, Trait, Value
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement, Rule, raise_refusals

Lowering = Callable[..., Any]
Function = TypeVar("Function", bound=Lowering)
Decomposition = Callable[[Node, ops.Builder], Replacement]


class Lowerings(dict[Op, Lowering]):
    def __init__(self, runtime: str, has_empty_tensors: bool = False) -> None:
        self.runtime, self.has_empty_tensors = runtime, has_empty_tensors
        self.rules: list[Rule] = []

    def lowers(self, *lowered: Op) -> Callable[[Function], Function]:
        """Declare `function(net, node, *operands, **attrs)`, which gives the outputs."""

        def register(function: Function) -> Function:
            self.update(dict.fromkeys(lowered, function))
            return function

        return register

    def decomposes(self, *matches: Op | Trait) -> Callable[[Decomposition], None]:
        """Declare a rewrite rule for the cases of an op that its lowering does not cover."""
        return lambda function: self.rules.append(Rule(function, matches))

    def expands_if(self, *matches: Op) -> Callable[[Callable[[Node], bool]], None]:
        """Declare a test for the cases of a composite that take its own expansion."""

        def register(applies: Callable[[Node], bool]) -> None:
            @self.decomposes(*matches)
            @wraps(applies)
            def expand_case(node: Node, build: ops.Builder) -> Replacement:
                return expand(node, build) if applies(node) else None

        return register

    def fuses(self, fuse: Callable[[Any, Value, ops.Step], None]) -> None:
        """Declare `fuse(net, tensor, activation)`, which adds that to the tensor's layer."""
        self.fuse = fuse

        @self.lowers(ops.Activated)
        def activated(
            net: TargetNet, node: Node, *operands: Value, layer: ops.Step, activation: ops.Step
        ) -> Value:
            tensor = self[layer.op](net, node, *operands, **layer.attrs)
            fuse(net, tensor, activation)
            return tensor


class TargetNet(ABC):
    """A target's graph under construction, with a tensor for each core value."""

    lowerings: ClassVar[Lowerings]
    made_on_demand: ClassVar[tuple[Op, ...]] = (ops.Constant,)
    """Ops whose results are added when a layer first needs them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.lowering: Node | None = None
        """The core node that new layers compute."""
        self.failed: list[Node] = []
        self._tensors: dict[Value, Value] = {}

    @property
    def origins(self) -> tuple[Origin, ...]:
        return self.lowering.origins if self.lowering else ()

    def lower(self, core: Graph) -> Graph:
        """The target's layers for a legal graph, or an error that lists every node without."""
        for value, port in zip(core.inputs, core.input_ports):
            self.lowering = value.producer
            self.add_input(value, port)
        for node in core.sorted()[:-1]:
            if node.op is not ops.Input and node.op not in self.made_on_demand:
                self.lower_node(node)
        raise_refusals(core)
        if self.failed:
            name = self.failed[0].name
            raise UnsupportedError(f"the types of the inputs of layer {name!r} are unknown")
        ends = []
        for value, port in zip(core.outputs, core.output_ports):
            self.lowering = value.producer
            ends.append(self.add_output(value, port))
        self.graph.set_outputs([tensor for tensor, _ in ends], [port for _, port in ends])
        self.graph.erase_dead()
        return self.graph

    def lower_node(self, node: Node) -> None:
        self.lowering = node
        try:
            results = None if node.refusal else self.add_layers(node)
        except (UnsupportedError, ModelError) as error:
            node.refusal, results = error, None
        if results is None:
            self.failed.append(node)
            self.stand_in(node)
        for value, tensor in zip(node.outputs, results or ()):
            self.bind(value, tensor)

    def add_layers(self, node: Node) -> Sequence[Value] | None:
        """None for a node that was never lifted: it, or a layer before it, says why."""
        table, runtime = self.lowerings, self.lowerings.runtime
        if node.op not in table:
            if node.op.domain:
                return None
            raise UnsupportedError(f"{runtime} has no layer for {node.op}")
        if not table.has_empty_tensors and all(0 in (y.type.shape or ()) for y in node.outputs):
            raise UnsupportedError(f"{runtime} has no empty tensors")
        try:
            results = table[node.op](self, node, *node.inputs, **node.attrs)
        except OverflowError as error:
            raise UnsupportedError(f"it has a number too large for {runtime}") from error
        return [results] if isinstance(results, Value) else results

    def bind(self, value: Value, tensor: Value) -> None:
        self._tensors[value] = tensor
        tensor.label = tensor.label or value.label

    def add_input(self, value: Value, port: Port) -> None:
        self.bind(value, self.graph.add_input(port, value.type, self.origins))

    @abstractmethod
    def add_output(self, value: Value, port: Port) -> tuple[Value, Port]: ...

    @abstractmethod
    def stand_in(self, node: Node) -> None:
        """Bind the outputs of a refused node, so that later layers show their own problems."""
