"""The graph, whose methods alone change operands and the use index."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from nnconv.errors import ModelError, PassError
from nnconv.ir.model import ModelInfo, Port, Target
from nnconv.ir.node import CONSTANT, INPUT, OUTPUT, Label, Node, Origin, Value, WideNode
from nnconv.ir.op import Op
from nnconv.ir.types import Type
from nnconv.limits import MAX_NODES

if TYPE_CHECKING:
    import networkx

    from nnconv.ir.sizes import Size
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
        self.inputs: list[Value] = []
        self.sink: Node = WideNode(OUTPUT, (), {"ports": ()}, (), (), None)
        self.rewrites_left: int | None = None
        """How many more optional rewrites may happen; None for no limit."""
        self.last_rewrite = ""
        self._nodes: dict[Node, None] = {self.sink: None}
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
        """The live graph as a read-only networkx graph, with operand positions as edge keys."""
        from nnconv.ir.nx_view import view_of

        return view_of(self._nodes)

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
        attrs: dict[str, Any],
        types: Iterable[Type],
        origins: tuple[Origin, ...] = (),
        detail: Any = None,
    ) -> Node:
        if len(self._nodes) >= MAX_NODES:
            raise ModelError(f"the model needs more than the limit of {MAX_NODES:,} nodes")
        operands = tuple(inputs)
        kind = Node if len(operands) <= _MAX_NARROW_OPERANDS else WideNode
        node = kind(op, operands, attrs, types, origins, detail)
        self._nodes[node], self._order = None, None
        for position, value in enumerate(operands):
            value.uses[node, position] = None
        return node

    def add_input(self, port: Port, type: Type, origins: tuple[Origin, ...] = ()) -> Value:
        value = self.add(INPUT, (), {"port": port}, [type], origins).output
        value.label = Label(port.source_name)
        self.inputs.append(value)
        return value

    def add_constant(self, tensor: Tensor) -> Value:
        return self.add(CONSTANT, (), {"value": tensor}, [Type(tensor.dtype, tensor.shape)]).output

    def set_outputs(self, values: Iterable[Value], ports: Iterable[Port]) -> None:
        self.update(self.sink, values, {"ports": tuple(ports)})

    def add_output(self, value: Value, port: Port) -> None:
        value.uses[self.sink, len(self.outputs)] = None
        self.sink.inputs, self._order = (*self.outputs, value), None
        self.update(self.sink, attrs={"ports": (*self.sink.attrs["ports"], port)})

    def rename_ports(self, names: Sequence[str]) -> None:
        """Give the inputs, then the outputs, new names."""
        ports = self.input_ports + self.output_ports
        ports = [port._replace(name=name) for port, name in zip(ports, names, strict=True)]
        for value, port in zip(self.inputs, ports):
            self.update(value.producer, attrs={"port": port})
        self.update(self.sink, attrs={"ports": tuple(ports[len(self.inputs) :])})

    def update(
        self, node: Node, inputs: Iterable[Value] | None = None, attrs: dict[str, Any] | None = None
    ) -> None:
        """Give a node other operands or attributes. The caller answers for its output types."""
        if attrs:
            node.attrs = node.attrs | attrs
        if inputs is not None:
            new = tuple(inputs)
            for position, value in enumerate(node.inputs):
                del value.uses[node, position]
            node.inputs, self._order = new, None
            for position, value in enumerate(new):
                value.uses[node, position] = None

    def redirect(self, moves: Iterable[tuple[tuple[Node, int], Value]]) -> None:
        """Point each (user, operand position) at another value."""
        self._order = None
        for use, new in moves:
            del use[0]._exchange(use[1], new).uses[use]
            new.uses[use] = None

    def replace_uses(self, old: Value, new: Value, but: Node | None = None) -> None:
        """Make every user of `old`, except `but`, read `new`."""
        self.redirect([(use, new) for use in old.uses if use[0] is not but])

    def erase_if_dead(self, node: Node) -> list[Node]:
        """Erase a node that nothing uses and the producers that die with it; return them all."""
        erased = []
        pending = [node]
        while pending:
            node = pending.pop()
            if node.is_used or node.op is INPUT or node.op is OUTPUT or node not in self._nodes:
                continue
            del self._nodes[node]
            self._order = None
            erased.append(node)
            for position, value in enumerate(node.inputs):
                del value.uses[node, position]
                if not value.uses:
                    pending.append(value.producer)
        return erased

    def erase_dead(self) -> None:
        for node in self:
            if not node.is_used:
                self.erase_if_dead(node)

    def keep_inputs(self, inputs: Sequence[Value]) -> None:
        """Order the model's inputs and drop the others, which must be unused."""
        for value in set(self.inputs) - set(inputs):
            if value.uses:
                raise PassError(f"input {value.producer.name!r} is still in use")
            del self._nodes[value.producer]
        self.inputs, self._order = list(inputs), None

    def sorted(self) -> list[Node]:
        """Producers before users, otherwise in source order; a constant just before its user."""
        if self._order is None:
            self._order = self._depth_first_order()
        return self._order.copy()

    def _depth_first_order(self) -> list[Node]:
        order = [value.producer for value in self.inputs]
        done = {*order, self.sink}
        roots = [node for node in self._nodes if node.op is not CONSTANT or not node.is_used]
        roots.sort(key=attrgetter("position"))
        for root in roots:
            if root in done:
                continue
            path = {root: iter(root.inputs)}
            node = root
            while True:
                for value in path[node]:
                    producer = value.producer
                    if producer in done:
                        continue
                    if not producer.inputs:
                        done.add(producer)
                        order.append(producer)
                        continue
                    if producer in path:
                        raise ModelError(f"layer {producer.name!r} depends on its own output")
                    node = producer
                    path[node] = iter(node.inputs)
                    break
                else:
                    path.popitem()
                    done.add(node)
                    order.append(node)
                    if not path:
                        break
                    node = next(reversed(path))
        # What is left are constants that only the outputs read.
        order += dict.fromkeys(v.producer for v in self.outputs if v.producer not in done)
        return [*order, self.sink]

    def sort(self) -> None:
        """Make iteration follow `sorted` until the next change."""
        order = self.sorted()
        self._nodes.clear()
        self._nodes.update(dict.fromkeys(order))

    def copy(self) -> Graph:
        """An independent graph that shares weights and attributes with this one."""
        twin = Graph(self.info.copy(), self.target)
        twin.is_lifted = self.is_lifted
        values: dict[Value, Value] = {}
        for node in self.sorted()[:-1]:
            inputs = [values[value] for value in node.inputs]
            types = [value.type for value in node.outputs]
            new = twin.add(node.op, inputs, node.attrs, types, node.origins, node.detail)
            new.refusal = node.refusal
            for value, copied in zip(node.outputs, new.outputs):
                copied.label = value.label
                values[value] = copied
        twin.inputs = [values[value] for value in self.inputs]
        twin.set_outputs([values[value] for value in self.outputs], self.output_ports)
        return twin

    def __str__(self) -> str:
        from nnconv.ir.dump import dump

        return dump(self)
