"""Turns a legal graph of core ops into a graph of Barracuda layers."""

from __future__ import annotations

from nnconv import ops
from nnconv.errors import within
from nnconv.formats.backend.frames import framed
from nnconv.formats.barracuda.lower import rules  # noqa: F401
from nnconv.formats.barracuda.lower.net import LOWERINGS, Net
from nnconv.formats.barracuda.lower.rules.elementwise import can_fuse
from nnconv.ir import FLOAT32, Graph, Port, Shape, Target, Type, Value


def lower(core: Graph) -> Graph:
    return _ModelNet(core).lower(core)


class _ModelNet(Net):
    def __init__(self, core: Graph) -> None:
        super().__init__(Graph(core.info, core.target))
        self._memories = {port.feeds for port in core.output_ports}
        self._outputs: set[Value] = set()

    def add_input(self, value: Value, port: Port) -> None:
        with within(f"input {port.source_name!r}"):
            port, shape = self._as_tensor(port, value)
        tensor = self.graph.add_input(port, Type(FLOAT32, shape), self.origins)
        # The planner may not be told a memory's shape. It then assumes that of the layer before,
        # except in a layer that broadcasts, which it leaves unplanned.
        is_memory = port.source_name in self._memories
        self.bind(value, self.layer("Max", [tensor, tensor]) if is_memory else tensor)

    def add_output(self, value: Value, port: Port) -> tuple[Value, Port]:
        with within(f"output {port.source_name!r}"):
            port, shape = self._as_tensor(port, value)
            tensor = self.tensor(value, shape)
        if tensor.op is ops.Input or tensor in self._outputs:  # it has the one name of its layer
            tensor = self.layer("Activation", [tensor])
        self._outputs.add(tensor)
        return tensor, port

    def _as_tensor(self, port: Port, value: Value) -> tuple[Port, Shape]:
        self.check_shape(value.shape)
        frame = self.frame(value, kinds=range(value.rank))
        if value.rank == 1 and port.has_batch:
            frame = frame[::-1]
        axes = tuple((port.axes or ())[group[0]] if group else None for group in frame)
        return port._replace(axes=axes), framed(value.shape, frame)


TARGET = Target(
    "barracuda",
    ops=LOWERINGS,
    rules=LOWERINGS.rules,
    can_fuse=can_fuse,
    default_passes="prune,fold,cse,fuse-scale,composites,fuse,layout",
    channels_last=True,
)
