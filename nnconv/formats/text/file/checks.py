"""What the ops take on trust, since other readers build nothing else, but a text can get wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import within
from nnconv.ir import Graph, Node, Op, Value
from nnconv.ir.text.notation import Absent
from nnconv.limits import MAX_COMPUTED_ELEMENTS
from nnconv.ops.define import require
from nnconv.sizes import is_fixed

_MAX_SCALE = 2**24


def checked_node(node: Node) -> Node:
    for value in node.outputs:
        elements = prod(size for size in value.type.shape or () if is_fixed(size) and size)
        limit = f"{value.type} is past the limit of {MAX_COMPUTED_ELEMENTS:,} elements"
        require(elements <= MAX_COMPUTED_ELEMENTS, limit)
    if check := _CHECKS.get(node.op):
        with within(node.op.name):
            check(node)
    return node


def overflowed(attrs: Mapping[str, Any], operands: Sequence[Value]) -> dict[str, Any]:
    """A number that float32 cannot hold is infinite, as in a constant, unless the op is wider."""
    is_wide = any(value.type.dtype == np.float64 for value in operands)

    def held(value: Any) -> Any:
        if isinstance(value, ops.Step):
            return ops.Step(value.op, overflowed(value.attrs, operands))
        if type(value) is tuple:
            return tuple(map(held, value))
        with np.errstate(over="ignore"):
            is_past = isinstance(value, float) and np.isinf(np.float32(value))
        return value * np.inf if is_past else value

    return {key: value if is_wide else held(value) for key, value in attrs.items()}


def _gather(node: Node) -> None:
    size, indices = node.inputs[0].shape[node.attrs["axis"]], node.inputs[1].const
    if is_fixed(size) and indices is not None and indices.size and not isinstance(indices, Absent):
        numbers = indices.numpy()
        for index in int(numbers.min()), int(numbers.max()):
            require(-size <= index < size, f"index {index} is outside an axis of size {size}")


def _pad(node: Node) -> None:
    if (mode := node.attrs["mode"]) != "constant":
        for size, pads in zip(node.inputs[0].shape, node.attrs["pads"]):
            require(size != 0 or pads == (0, 0), f"an empty axis has no cells for {mode} padding")


def _recurrent(node: Node) -> None:
    state = Graph().input("state", [1, 2], node.inputs[0].dtype)
    for activations in node.attrs["activations"]:
        for step in (own for own in activations if isinstance(own, ops.Step)):
            types = step.op.apply([state], step.attrs)[1]
            require(types == [state.type], f"{step.op} is no activation")


def _resize(node: Node) -> None:
    if (scales := node.attrs["scales"]) is None:
        return
    require(len(scales) == len(node.attrs["sizes"]), "it needs one scale for each spatial axis")
    for old, new, scale in zip(node.inputs[0].shape[2:], node.attrs["sizes"], scales):
        require(scale is None or 1 / _MAX_SCALE <= scale <= _MAX_SCALE, "a scale is out of range")
        if scale is not None and is_fixed(old) and is_fixed(new):
            # Sizes are rounded either way, from a product in float32.
            require(abs(old * scale - new) <= 2, f"a scale of {scale:g} cannot give {new} cells")


_CHECKS: dict[Op, Callable[[Node], None]] = {
    ops.Gather: _gather,
    ops.Pad: _pad,
    ops.Recurrent: _recurrent,
    ops.Resize: _resize,
}
