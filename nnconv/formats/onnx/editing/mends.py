"""Changes to an ONNX node that make it follow the batch size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv.formats.onnx.editing.nodes import add_node
from nnconv.ir import Label, Node, Size, Value
from nnconv.ops.movement import replaced
from nnconv.sizes import is_fixed
from nnconv.tensor import Strided

if TYPE_CHECKING:
    from nnconv.edit.session import Session


class Mender:
    """Changes an operand of one node, since a constant may have other readers."""

    def __init__(self, session: Session, holder: Value, axis: int, traced: int) -> None:
        self.session, self.holder, self.axis, self.traced = session, holder, axis, traced

    def set_sizes(self, node: Node, sizes: Sequence[Size]) -> None:
        old, new = node.inputs[1], self._constant(sizes)
        name = old.label.name if old.label else f"{node.name}_shape"
        name = name if old.has_one_use else self.session.spare_name(f"{name}_")
        self.session.set_label(new, Label(name))
        self._replace(node, 1, new)

    def scale_size(self, node: Node, axis: int, rank: int) -> None:
        """One of the sizes in its last operand grows with the batch."""
        sizes = self._add("Mul", node.inputs[-1], self._one_or_batch(axis, rank))
        if self.traced > 1:
            sizes = self._add(
                "Div", sizes, self._constant(replaced((1,) * rank, axis, self.traced))
            )
        self._replace(node, len(node.inputs) - 1, sizes)

    def repeat(self, node: Node, position: int, axis: int, rank: int, share: Size) -> None:
        """Each sample gets the `share` that the first has of an operand."""
        x = node.inputs[position]
        if self.traced > 1:
            assert is_fixed(share)
            x = self._add("Gather", x, self._constant(range(share)), axis=axis)
        self._replace(node, position, self._add("Tile", x, self._one_or_batch(axis, rank)))

    def offset_indices(self, node: Node, first: Any, step: Any) -> None:
        """Each sample's indices are those of the one before it, plus `step`."""
        size = self._add("Gather", self._one_and_batch, self._constant(1))
        numbers = self._add("Range", self._constant(0), size, self._constant(1))
        column = self._add("Reshape", numbers, self._constant([-1] + [1] * (first.ndim - 1)))
        offsets = self._add("Mul", column, self._constant(step))
        self._replace(node, 1, self._add("Add", offsets, self._constant(first)))

    @cached_property
    def _one_and_batch(self) -> Value:
        size = self._add("Gather", self._add("Shape", self.holder), self._constant([self.axis]))
        return self._add("Concat", self._constant([1]), size, axis=0)

    def _one_or_batch(self, axis: int, rank: int) -> Value:
        choices = self._constant(replaced((0,) * rank, axis, 1))
        return self._add("Gather", self._one_and_batch, choices)

    def _constant(self, numbers: Any) -> Value:
        return self.session.graph.add_constant(Strided(np.array(numbers, np.int64)))

    def _add(self, kind: str, *operands: Value, **attributes: int) -> Value:
        session = self.session
        origin = session.new_origin(session.spare_name(f"batch_{kind.lower()}"), kind)
        node = add_node(session.graph, origin, "", operands, 1, attributes)
        session.set_label(node.output, Label(origin.name))
        return node.output

    def _replace(self, node: Node, position: int, new: Value) -> None:
        old = node.inputs[position]
        self.session.graph.redirect([((node, position), new)])
        self.session.graph.erase_if_dead(old.producer)


Mend = Callable[[Mender], None]
