"""Answers the edits for ONNX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from nnconv.formats.frontend.editor import Editor, traced_size
from nnconv.formats.onnx.editing import nodes
from nnconv.formats.onnx.editing.mends import Mend, Mender
from nnconv.formats.onnx.file.types import code_of
from nnconv.formats.onnx.passthrough.bodies import forget_body_sizes, names_in_bodies
from nnconv.ir import Node, Origin, Size, Type, Value
from nnconv.ir.types import DType
from nnconv.sizes import is_fixed, unknown


class OnnxEditor(Editor):
    takes_any_operand = names_layers_apart = declares_types = True

    add_node = staticmethod(nodes.add_node)
    operand_faults = staticmethod(nodes.operand_faults)

    def cast(self, origin: Origin, x: Value, dtype: DType) -> Value:
        return nodes.add_node(self.graph, origin, "", [x], 1, {"to": code_of(dtype)}).output

    def change_attribute(self, layer: Node, name: str, value: Any) -> None:
        nodes.change_attribute(self.graph, layer, name, value)

    def follow_name(self, layer: Node) -> None:
        nodes.rename_node(layer, layer.name)

    def follow_input_shape(self, value: Value) -> None:
        """The sizes that the file declares mean nothing any more."""
        forget_body_sizes(self.graph)
        for result in self._computed():
            dtype, shape = result.type
            result.type = Type(dtype, shape and tuple(unknown() for _ in shape))

    def reserved_names(self) -> set[str]:
        return names_in_bodies(self.graph)

    def batch_mends(self, traced: int) -> list[Mend]:
        from nnconv.formats.onnx.editing.traced_batch import needed_mends

        return needed_mends(self.graph, traced)

    def follow_batch(
        self, mends: Sequence[Mend], holder: Value, axis: int, old: Size, new: Size
    ) -> None:
        mender = Mender(self.session, holder, axis, traced_size(old))
        for mend in mends:
            mend(mender)
        forget_body_sizes(self.graph)
        # Only a custom op's declared type is believed, and its batch is taken to stay first.
        for value in self._computed():
            if (shape := value.type.shape) and (shape[0] == old or not is_fixed(shape[0])):
                value.type = Type(value.type.dtype, (new, *shape[1:]))

    def layer_fault(self, layer: Node) -> str | None:
        return nodes.schema_fault(self.graph, layer)

    def declare_types(self, types: Mapping[Value, Type], before: Mapping[str, Type]) -> None:
        info = self.graph.info  # copies of a graph share the file's declarations
        info.detail = info.detail._replace(proto=deepcopy(info.detail.proto))
        nodes.rename_declared(self.graph, self.session.renamed)
        nodes.declare_types(self.graph, types, before, self.session.declare_all_types)

    def _computed(self) -> list[Value]:
        return [value for node in self.graph if node.inputs for value in node.outputs]
