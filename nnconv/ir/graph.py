"""The graph. Its structure is a networkx MultiDiGraph, which only the methods here change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import networkx
import numpy as np

from nnconv.errors import ModelError, OptionError, PassError
from nnconv.ir.attributes import Attributes
from nnconv.ir.model import ModelInfo, Port, Target, plain_port
from nnconv.ir.node import CONSTANT, INPUT, OUTPUT, Label, Node, Origin, Use, Value, WideNode
from nnconv.ir.op import Op
from nnconv.ir.tally import Tally
from nnconv.ir.types import FLOAT32, Type
from nnconv.limits import MAX_NODES
from nnconv.sizes import Size, free

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from nnconv.tensor import Tensor

_MAX_NARROW_OPERANDS = 32


class Graph:
    """A model in SSA form. Iterating gives its nodes in no particular order; see `sorted`."""

    def __init__(self, info: ModelInfo | None = None, target: Target | None = None) -> None:
        self.info = info or ModelInfo()
        self.target = target
        """What the graph is being compiled for; None for one that was only read."""
        self.is_lifted = target is not None
        self.counterparts: dict[Value, Value] = {}
        """Straight after lifting, the value that each of the source's became."""
        self.core: Graph | None = None
        """For a graph of ncnn's layers, the core ops that they compute."""
        self.rewrites = Tally()
        self.inputs: list[Value] = []
        self.sink: Node = WideNode(OUTPUT, (), Attributes(ports=()), (), (), None)
        self._structure: networkx.MultiDiGraph[Node] = networkx.MultiDiGraph()
        self._structure.add_node(self.sink, op=OUTPUT.name, name=self.sink.name)
        self._nodes: dict[Node, None] = {self.sink: None}
        """The order of iteration, which networkx can neither change nor walk backwards."""
        self._order: list[Node] | None = None
        """What `sorted` last gave, until the next change. Most passes change nothing."""

    def __iter__(self) -> Iterator[Node]:
        return iter(list(self._nodes))

    def __len__(self) -> int:
        return len(self._nodes)

    def __contains__(self, node: object) -> bool:
        return node in self._nodes

    def newest_first(self) -> Iterator[Node]:
        """Without a copy, so the graph must not change meanwhile."""
        return reversed(self._nodes)

    @property
    def nx(self) -> networkx.MultiDiGraph[Node]:
        """A live view, whose structure is read-only.

        Nodes have the attributes `op` and `name`. An edge runs from a producer to a user, has the
        operand's position as its key, and the `Value` as its attribute `value`.
        """
        return self._structure.copy(as_view=True)

    def to_networkx(self) -> networkx.MultiDiGraph[str]:
        """A copy of `nx` in which all is text or numbers, as GraphML and other files need."""
        ids = {node: f"n{index}" for index, node in enumerate(self.sorted())}
        plain: networkx.MultiDiGraph[str] = networkx.MultiDiGraph()
        plain.add_nodes_from((ids[node], self._structure.nodes[node]) for node in ids)
        for producer, user, position, data in self._structure.edges(keys=True, data=True):
            tensor = {"value": str(data["value"].type), "result": data["value"].index}
            plain.add_edge(ids[producer], ids[user], position, **data | tensor)
        return plain

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.sink.inputs

    @property
    def input_ports(self) -> list[Port]:
        return [value.producer.attrs["port"] for value in self.inputs]

    @property
    def output_ports(self) -> list[Port]:
        return list(self.sink.attrs["ports"])

    @property
    def batch_sizes(self) -> set[Size]:
        """The sizes of the inputs' batch axes."""
        pairs = zip(self.inputs, self.input_ports)
        return {value.shape[0] for value, port in pairs if port.has_batch and value.type.shape}

    def can_run(self, op: Op) -> bool:
        """Whether the target has a layer for the op, so that it need not be expanded."""
        return self.target is not None and op in self.target.ops and self.target.offers(self, op)

    def add(
        self,
        op: Op,
        inputs: Iterable[Value],
        attrs: Mapping[str, Any],
        types: Iterable[Type],
        origins: tuple[Origin, ...] = (),
        detail: Any = None,
    ) -> Node:
        if len(self._nodes) >= MAX_NODES:
            raise ModelError(f"the model needs more than the limit of {MAX_NODES:,} nodes")
        operands = tuple(inputs)
        kind = Node if len(operands) <= _MAX_NARROW_OPERANDS else WideNode
        frozen = attrs if isinstance(attrs, Attributes) else Attributes(attrs)
        node = kind(op, operands, frozen, types, origins, detail)
        self._nodes[node], self._order = None, None
        self._structure.add_node(node, op=op.name, name=node.name)
        for position, value in enumerate(operands):
            self._link(value, node, position)
        return node

    def add_input(self, port: Port, type: Type, origins: tuple[Origin, ...] = ()) -> Value:
        value = self.add(INPUT, (), {"port": port}, [type], origins).output
        value.label = Label(port.source_name)
        self.inputs.append(value)
        return value

    def input(self, name: str, shape: Iterable[Size | str], dtype: DTypeLike = FLOAT32) -> Value:
        """Add an input to a graph that is built by hand. Text in its shape names a free size."""
        sizes = tuple(free(size) if isinstance(size, str) else size for size in shape)
        origins = (Origin(0, name, INPUT.name),)
        return self.add_input(plain_port(name, sizes), Type(np.dtype(dtype), sizes), origins)

    def output(self, name: str, value: Value) -> None:
        """Add an output to a graph that is built by hand."""
        self.add_output(value, plain_port(name, value.type.shape))

    def add_constant(self, tensor: Tensor) -> Value:
        return self.add(CONSTANT, (), {"value": tensor}, [Type(tensor.dtype, tensor.shape)]).output

    def set_outputs(self, values: Iterable[Value], ports: Iterable[Port]) -> None:
        self.update(self.sink, values, {"ports": tuple(ports)})

    def add_output(self, value: Value, port: Port) -> None:
        self.update(self.sink, attrs={"ports": (*self.sink.attrs["ports"], port)})
        self._link(value, self.sink, len(self.outputs))
        self.sink.inputs, self._order = (*self.outputs, value), None

    def rename_ports(self, names: Sequence[str]) -> None:
        """Give the inputs, then the outputs, new names."""
        ports = self.input_ports + self.output_ports
        ports = [port._replace(name=name) for port, name in zip(ports, names, strict=True)]
        for value, port in zip(self.inputs, ports):
            self.update(value.producer, attrs={"port": port})
        self.update(self.sink, attrs={"ports": tuple(ports[len(self.inputs) :])})

    def set_origins(self, node: Node, origins: tuple[Origin, ...]) -> None:
        """Say which source layers a node computes. One that had some keeps its place."""
        if origins and not node.origins:
            node.position, self._order = origins[0].position, None
        node.origins = origins
        self._structure.add_node(node, name=node.name)

    def update(
        self,
        node: Node,
        inputs: Iterable[Value] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        """Give a node other operands or attributes. The caller answers for its output types."""
        self._count_change()
        if attrs:
            node.attrs = Attributes(node.attrs, **attrs)
        if inputs is not None:
            new = tuple(inputs)
            for position, value in enumerate(node.inputs):
                self._unlink(value, node, position)
            node.inputs, self._order = new, None
            for position, value in enumerate(new):
                self._link(value, node, position)

    def redirect(self, moves: Iterable[tuple[Use, Value]]) -> list[Value]:
        """Point each (user, operand position) at another value, and give what they read before."""
        self._count_change()
        self._order, before = None, []
        for (user, position), new in moves:
            before.append(user._exchange(position, new))
            self._unlink(before[-1], user, position)
            self._link(new, user, position)
        return before

    def replace_uses(self, old: Value, new: Value, but: Node | None = None) -> None:
        """Make every user of `old`, except `but`, read `new`."""
        self.redirect([(use, new) for use in old.uses if use[0] is not but])

    def erase_if_dead(self, node: Node) -> list[Node]:
        """Erase a node that nothing uses and the producers that die with it; return them all."""
        erased = []
        pending = [node]
        while pending:
            node = pending.pop()
            if node in self._nodes and not node.is_used and not node.is_port:
                self._remove(node)
                erased.append(node)
                pending += [value.producer for value in node.inputs if not value.uses]
        return erased

    def erase_dead(self) -> None:
        """Erase every node that no output depends on."""
        live = networkx.ancestors(self._structure, self.sink)
        for node in self:
            if node not in live and not node.is_port:
                self._remove(node)

    def keep_inputs(self, inputs: Sequence[Value]) -> None:
        """Order the model's inputs and drop the others, which must be unused."""
        for value in set(self.inputs) - set(inputs):
            if value.uses:
                raise PassError(f"input {value.producer.name!r} is still in use")
            self._remove(value.producer)
        self.inputs, self._order = list(inputs), None

    def sorted(self) -> list[Node]:
        """Producers before users, otherwise in source order; a constant just before its user."""
        if self._order is None:
            self._order = self._topological_order()
        return self._order.copy()

    def sort(self) -> None:
        """Make iteration follow `sorted` until the next change."""
        order = self.sorted()
        self._nodes.clear()
        self._nodes.update(dict.fromkeys(order))

    def copy(self, twins: dict[Value, Value] | None = None) -> Graph:
        """An independent graph that shares weights and attributes. `twins` pairs their values."""
        twin = Graph(self.info.copy(), self.target)
        twin.is_lifted = self.is_lifted
        values = {} if twins is None else twins
        for node in self.sorted()[:-1]:
            inputs = [values[value] for value in node.inputs]
            types = [value.type for value in node.outputs]
            new = twin.add(node.op, inputs, node.attrs, types, node.origins, node.detail)
            new.refusal, new.position = node.refusal, node.position
            for value, copied in zip(node.outputs, new.outputs):
                copied.label = value.label
                values[value] = copied
        twin.inputs = [values[value] for value in self.inputs]
        twin.set_outputs([values[value] for value in self.outputs], self.output_ports)
        return twin

    def _topological_order(self) -> list[Node]:
        try:
            nodes = list(
                networkx.lexicographical_topological_sort(self._structure, attrgetter("position"))
            )
        except networkx.NetworkXUnfeasible:
            first = networkx.find_cycle(self._structure)[0][0]
            raise ModelError(f"layer {first.name!r} depends on its own output") from None
        order = {value.producer: None for value in self.inputs}
        nodes.remove(self.sink)
        for node in [*nodes, self.sink]:
            if node.op is not CONSTANT or not node.is_used:
                for value in node.inputs:
                    order[value.producer] = None  # only a constant is not there yet
                order[node] = None
        return list(order)

    def _link(self, value: Value, user: Node, position: int) -> None:
        value.uses[user, position] = None
        self._structure.add_edge(value.producer, user, position, value=value)

    def _unlink(self, value: Value, user: Node, position: int) -> None:
        del value.uses[user, position]
        self._structure.remove_edge(value.producer, user, position)

    def _remove(self, node: Node) -> None:
        for position, value in enumerate(node.inputs):
            del value.uses[node, position]
        self._structure.remove_node(node)
        del self._nodes[node]
        self._order = None

    def _count_change(self) -> None:
        if self.rewrites.is_watching:
            self.rewrites.spend("a change that no Rewriter made")

    def __deepcopy__(self, memo: object) -> Graph:
        return self.copy()

    def __str__(self) -> str:
        from nnconv.ir.text.dump import Dump

        return Dump(self).text


def require_graph(given: object, function: str) -> None:
    """For the functions of the API that do not read a source themselves."""
    if not isinstance(given, Graph):
        raise OptionError(
            f"`{function}` takes graphs, as `load` and `optimize` return them, "
            f"not a {type(given).__name__}"
        )
