"""Turns a legal graph of core ops into a graph of ncnn layers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError, within
from nnconv.formats.backend.frames import MAX_RANK
from nnconv.formats.interface import lazy
from nnconv.formats.ncnn.file.storage import Weight
from nnconv.formats.ncnn.lower import int8, rules  # noqa: F401
from nnconv.formats.ncnn.lower.ids import find_ids
from nnconv.formats.ncnn.lower.net import LOWERINGS, Net
from nnconv.formats.ncnn.lower.placeholders import Placeholders
from nnconv.formats.ncnn.lower.releases import RELEASES, offers
from nnconv.formats.ncnn.lower.rules.activations import can_fuse
from nnconv.formats.ncnn.lower.rules.packed import weight_form
from nnconv.ir import FLOAT32, INT32, Graph, Node, Port, Shape, Target, Type, Value
from nnconv.tensor import Strided


def lower(core: Graph) -> Graph:
    return _ModelNet(core).lower(core)


class _ModelNet(Net):
    """Adds the ports, the ids, and the layers that a .param source keeps."""

    def __init__(self, core: Graph) -> None:
        super().__init__(Graph(core.info, core.target))
        self.graph.core = core
        self._table_sizes = find_ids(core)
        self._id_net = self.add_ids()
        self._placeholders = Placeholders(self, core)

    def lower(self, core: Graph) -> Graph:
        graph = super().lower(core)
        self._placeholders.finish()
        return graph

    def add_input(self, value: Value, port: Port) -> None:
        port, shape = _as_blob(port, value, "input")
        with within(f"input {port.source_name!r}"):
            self.check_shape(value.type.shape or ())
        if value in self._placeholders and shape:
            self._placeholders.add_input(value, port, shape)
            return
        info = self.graph.info
        holder, dtype = (self._id_net, INT32) if value in self._table_sizes else (self, FLOAT32)
        if info.source_format == "ncnn":  # its Embed layers are kept, and read ids as before
            dtype = value.dtype
        holder.bind(value, self.graph.add_input(port, Type(dtype, shape), self.origins))
        self._ids_as_numbers(value.producer)
        if dtype == INT32:
            info.note(f"feed {port.name!r} as int32 ids, from 0 to the last row of its table")
        elif value.dtype.kind != "f":
            info.note(f"feed {port.name!r} as float32: ncnn cannot compute with {value.dtype}")

    def lower_node(self, node: Node) -> None:
        if node.inputs and node.inputs[0] in self._placeholders:
            self._placeholders.lower(node)
            return
        if not node.outputs or node.output not in self._table_sizes:
            super().lower_node(node)
            return
        if node.op is ops.Cast:
            self._id_net.bind(node.output, self._id_net.blob(node.inputs[0]))
        else:
            self._id_net.lower_node(node)
        self._ids_as_numbers(node)

    def _ids_as_numbers(self, node: Node) -> None:
        self.lowering = node
        for value in filter(self._table_sizes.get, node.outputs):
            numbers = Strided(np.arange(self._table_sizes[value], dtype=FLOAT32))
            table = Weight(numbers, tagged=True, exact=True)
            self.bind(value, self.embed(self._id_net.blob(value), table))

    def add_layers(self, node: Node) -> Sequence[Value] | None:
        if node.op.domain != "ncnn":
            return super().add_layers(node)
        from nnconv.formats.ncnn.lower.kept import lower_kept

        # After a failure it may lack its inputs, and it has no problems of its own to show.
        return None if self.failed else lower_kept(self, node)

    def add_output(self, value: Value, port: Port) -> tuple[Value, Port]:
        port, shape = _as_blob(port, value, "output")
        blob = self.blob(value, shape)
        # A blob has one name, and an input's is taken.
        return self.noop(blob) if blob.op is ops.Input else blob, port


def _as_blob(port: Port, value: Value, side: str) -> tuple[Port, Shape | None]:
    """A model input or output loses its batch axis and, past ncnn's rank, other axes of size 1."""
    shape, source_axes = value.type.shape, port.axes or ()
    if shape is None:
        return port, None
    kept = list(range(len(shape)))
    if port.has_batch and shape and shape[0] == 1:
        del kept[0]
    for axis in list(kept):
        if len(kept) > MAX_RANK and shape[axis] == 1:
            kept.remove(axis)
    if len(kept) > MAX_RANK:
        raise UnsupportedError(
            f"{side} {port.source_name!r} has {len(kept)} axes, and ncnn's tensors have at most "
            f"{MAX_RANK}; if one is a batch, set it to 1 with --input-shape"
        )
    axes = tuple([source_axes[axis] for axis in kept]) or (None,)
    return port._replace(axes=axes), tuple([shape[axis] for axis in kept]) or (1,)


TARGET = Target(
    "ncnn",
    ops=LOWERINGS,
    rules=LOWERINGS.rules,
    can_fuse=can_fuse,
    default_passes="prune,fold,cse,fuse-scale,composites,pool-reshape,fuse,layout,fuse-transpose,fuse-forward,slices,sums,as-2d,depth-multiplier,merge-siblings,merge-projections,gemm",
    single_sample=True,
    single_use=True,
    computes_in_half=True,
    divides_inexactly=True,
    keeps_own_nodes=True,
    offers=offers,
    releases=RELEASES,
    weight_form=weight_form,
    int8=int8.SUPPORT,
    notation=lazy("nnconv.formats.ncnn.lower.notation.NcnnNotation"),
)
