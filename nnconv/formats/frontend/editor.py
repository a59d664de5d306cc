"""What an edit asks of the format of the model, or of the layer, that it changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nnconv.errors import EditError, NnconvError, did_you_mean
from nnconv.formats.frontend.samples import Samples
from nnconv.ir import Graph, Node, Size, Type, Value
from nnconv.sizes import is_fixed

if TYPE_CHECKING:
    from nnconv.edit.session import Session


class Editor:
    """As it stands, it suits layers that have plain attributes. A format overrides the rest."""

    takes_any_operand = False
    """Whether a layer's operands may be computed or constant alike, of any type, and empty."""
    names_layers_apart = False
    """Whether a layer keeps its name when its result is renamed."""
    declares_types = False
    """Whether the file states the types of its tensors, which `declare_types` then renews."""

    def __init__(self, session: Session) -> None:
        self.session, self.graph = session, session.graph

    def change_attribute(self, layer: Node, name: str, value: Any) -> None:
        self.check_kind(layer, layer.attrs, name, value)
        old, before = layer.attrs[name], self._computation(layer)
        if isinstance(old, tuple):
            value = tuple(value) if isinstance(value, list | tuple) else (value,)
        elif isinstance(old, float):
            value = float(value)
        self.graph.update(layer, attrs={name: value})
        if value != old and before is not None and before == self._computation(layer):
            raise EditError(f"{name}={value!r} has no effect on what {layer.name!r} computes")

    def check_kind(self, layer: Node, known: Mapping[str, Any], name: str, value: Any) -> None:
        if name not in known:
            raise EditError(f"{layer.name!r} has no attribute {name!r}.{did_you_mean(name, known)}")
        if kind := self.missed_kind(known[name], value):
            raise EditError(f"the {name!r} of {layer.name!r} is {kind}, not {value!r}")

    def missed_kind(self, old: Any, new: Any) -> str | None:
        """The kind that `new` should be and is not. Python would take the text "False" for true."""
        items = new if isinstance(new, list | tuple) else [new]
        if isinstance(old, bool):
            return None if isinstance(new, bool) else "true or false"
        if isinstance(old, tuple):
            return None if all(type(n) is int and is_number(n) for n in items) else "whole numbers"
        if isinstance(old, str):
            return None if isinstance(new, str) else "text"
        return "a number" if is_number(old) and not is_number(new) else None

    def follow_name(self, layer: Node) -> None:
        """The layer has been renamed."""

    def follow_weight(self, old: Value, shape: tuple[int, ...]) -> None:
        """A weight is about to be replaced by one of this shape."""

    def follow_input_shape(self, value: Value) -> None:
        """An input has been given another shape."""

    def reserved_names(self) -> set[str]:
        """Those that subgraphs use."""
        return set()

    def batch_mends(self, traced: int) -> Sequence[Callable[..., None]]:
        """What to mend so that samples stay apart, while the inputs have the size BATCH."""
        Samples().check_outputs(self.session.format.lift(self.graph, None))
        return ()

    def follow_batch(
        self, mends: Sequence[Callable[..., None]], holder: Value, axis: int, old: Size, new: Size
    ) -> None:
        """The batch size, which `holder` has on `axis`, is about to change."""

    def layer_fault(self, layer: Node) -> str | None:
        """Why a layer that was added or changed is invalid in itself."""
        return None

    def operand_faults(
        self, graph: Graph, types: Mapping[Value, Type]
    ) -> Iterable[tuple[Node, str]]:
        """The layers whose attributes and operands do not suit each other, and why."""
        return ()

    def declare_types(self, types: Mapping[Value, Type], before: Mapping[str, Type]) -> None:
        """The edits are done."""

    def _computation(self, layer: Node) -> list[Any] | None:
        """What a layer is lifted to, or None while the model is faulty."""
        try:
            nodes = self.session.format.lift(self.graph, None).sorted()[:-1]
        except NnconvError:
            return None
        if any(node.refusal for node in nodes):
            return None
        return [
            (
                node.op,
                repr(node.attrs),
                [value.type for value in node.outputs],
                [
                    hash(x.const.numpy().tobytes()) if x.const is not None else x.label
                    for x in node.inputs
                ],
            )
            for node in nodes
            if node.origins == layer.origins
        ]


def is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**31)


def traced_size(batch: Size) -> int:
    """The batch size of the example that a model was exported with."""
    return max(batch, 1) if is_fixed(batch) else 1
