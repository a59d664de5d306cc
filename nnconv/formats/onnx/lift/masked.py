"""`x[mask] = number`, which is exported by way of tensors whose sizes depend on the data."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv.ir import BOOL, Node, Value
from nnconv.ops import Builder
from nnconv.sizes import product


def masked_assignment(node: Node, operands: Sequence[Value], build: Builder) -> Value | None:
    """ScatterND(x, Transpose(NonZero(mask)), Expand(number))  ->  Where(mask, number, x)

    The nodes in between have been refused, and are left without a user.
    """
    if node.op.name != "ScatterND" or node.attrs.get("reduction", "none") != "none":
        return None
    if len(operands) != 3:
        return None
    x, places, number = operands
    if not _is_refused(places, "Transpose") or places.producer.attrs.get("perm", (1, 0)) != (1, 0):
        return None
    if not _is_refused(found := places.producer.inputs[0], "NonZero"):
        return None
    mask = found.producer.inputs[0]
    while _is_refused(number, "Reshape") or _is_refused(number, "Expand"):
        number = number.producer.inputs[0]
    if any(None in value.type for value in (x, mask, number)) or product(number.shape) != 1:
        return None
    if mask.shape != x.shape[: mask.rank] or number.dtype != x.dtype:
        return None
    condition = build.unsqueeze(build.cast(mask, BOOL), range(mask.rank, x.rank))
    return build.Where(condition, build.reshape(number, ()), x)


def _is_refused(value: Value, op_type: str) -> bool:
    return bool(value.op.domain and value.op.name == op_type and value.producer.inputs)
