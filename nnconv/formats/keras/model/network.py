"""What a node of a Keras graph holds: one call of a layer, with nested arguments."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from nnconv.formats.keras.model.recorded_shapes import Record
from nnconv.ir import Op


class Call(NamedTuple):
    """Arguments as nested lists, tuples, slices and dicts, with a Ref for each tensor."""

    args: list[Any]
    kwargs: dict[str, Any]


class Operand(NamedTuple):
    """Stands for one of a node's operands in the arguments of its call."""

    position: int


class LayerCall(NamedTuple):
    """The `detail` of a Keras node. Its operands are the call's tensors, then the weights."""

    call: Call
    roles: tuple[str, ...]
    generation: int
    module: str | None = None
    """Where the class is defined, if the file says."""
    is_chained: bool = False
    """Whether the model uses all that the layer returns, however much that is."""
    built_for: Record | None = None
    records: tuple[Record | None, ...] = ()
    """The shape of each result, according to the layers that take it."""


@cache
def layer_op(kind: str) -> Op:
    return Op(kind, "keras")


def map_leaves(item: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Nested arguments with every `kind` of leaf changed."""
    if isinstance(item, kind):
        return change(item)
    if isinstance(item, list):
        return [map_leaves(inner, kind, change) for inner in item]
    if type(item) is tuple:
        return tuple(map_leaves(list(item), kind, change))
    if isinstance(item, slice):
        return slice(*map_leaves([item.start, item.stop, item.step], kind, change))
    if isinstance(item, dict):
        return type(item)({key: map_leaves(inner, kind, change) for key, inner in item.items()})
    return item


def flatten(item: Any, kind: type | tuple[type, ...]) -> Iterator[Any]:
    """The leaves of one kind in Keras's order, which takes plain dicts by sorted key."""
    left = [item]
    while left:
        item = left.pop()
        if isinstance(item, kind):
            yield item
        elif isinstance(item, (list, tuple)):
            left += item[::-1]
        elif type(item) is OrderedDict:
            left += reversed(item.values())
        elif isinstance(item, dict):
            left += [item[key] for key in sorted(item, reverse=True)] if item else ()
        elif isinstance(item, slice):
            left += item.step, item.stop, item.start
