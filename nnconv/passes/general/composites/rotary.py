"""The rotary embedding of positions."""

from __future__ import annotations

import numpy as np

from nnconv import Builder, Node, Trait, Value, ops, rule
from nnconv.passes.general.composites.matching import scaled
from nnconv.sizes import is_fixed

_MAX_DEPTH = 12


def _part(value: Value) -> tuple[Value, ops.Span] | None:
    """(x, span), if the value is that span of x's last axis."""
    node = value.producer
    if node.op is ops.Slice:
        (x,), (*others, span) = node.inputs, node.attrs["spans"]
        return (x, span) if others == [(0, size, 1) for size in x.shape[:-1]] else None
    if node.op is ops.Split and node.attrs["axis"] == value.rank - 1:
        start = sum(node.attrs["sizes"][: value.index])
        return node.inputs[0], (start, start + value.shape[-1], 1)
    return None


def _paired(a: Value, b: Value, interleaved: bool) -> Value | None:
    """x, if a has the first element of each of its pairs and b the second."""
    first, second = _part(a), _part(b)
    if first is None or second is None or first[0] is not second[0]:
        return None
    x = first[0]
    if not is_fixed(width := x.shape[-1]) or width % 2 or x.dtype.kind != "f":
        return None
    if not all(map(is_fixed, first[1] + second[1])):
        return None
    wanted = [range(width // 2), range(width // 2, width)]
    if interleaved:
        wanted = [range(0, width, 2), range(1, width, 2)]
    return x if [range(*first[1]), range(*second[1])] == wanted else None  # type: ignore[arg-type]


def _joined(value: Value) -> tuple[Value, Value, bool] | None:
    """(a, b, whether they alternate), if the last axis is made of two equal parts."""
    interleaved = value.op is ops.Reshape
    concat = value.producer.inputs[0] if interleaved else value
    if concat.op is not ops.Concat or concat.producer.attrs["axis"] != concat.rank - 1:
        return None
    parts = concat.producer.inputs
    if len(parts) != 2 or parts[0].shape != parts[1].shape:
        return None
    if not interleaved:
        return parts[0], parts[1], False
    if parts[0].shape[-1] != 1 or concat.shape[:-2] != value.shape[:-1]:
        return None
    if any(part.op is not ops.Reshape for part in parts):
        return None
    a, b = (part.producer.inputs[0] for part in parts)
    return (a, b, True) if a.shape == b.shape == concat.shape[:-1] else None


def _halved(build: Builder, table: Value, interleaved: bool, depth: int = 0) -> Value | None:
    """One number for each pair, if the table provably has the same for both of its elements."""
    node, last = table.producer, table.rank - 1
    if table.rank == 0 or table.shape[-1] == 1:
        return table
    if depth > _MAX_DEPTH or not is_fixed(width := table.shape[-1]):
        return None
    half = width // 2
    if table.const is not None:
        spans = [range(half), range(half, width)]
        if interleaved:
            spans = [range(0, width, 2), range(1, width, 2)]
        first, second = (table.const.slice(last, span) for span in spans)
        return build.constant(first) if np.array_equal(first.numpy(), second.numpy()) else None
    if (parts := _joined(table)) and parts[0] is parts[1] and parts[2] == interleaved:
        return parts[0]
    if not node.inputs:
        return None
    x = node.inputs[0]
    if interleaved and node.op is ops.Reshape and x.op in (ops.Expand, ops.Tile):
        (single,) = x.producer.inputs
        if single.shape == (*table.shape[:-1], half, 1):
            return build.squeeze(single, [-1])
    if Trait.ELEMENTWISE in node.op.traits and Trait.RANDOM not in node.op.traits:
        halves = [_halved(build, operand, interleaved, depth + 1) for operand in node.inputs]
        return build.like(node, *filter(None, halves)) if all(halves) else None
    keeps_last_axis = (
        node.op in (ops.Reshape, ops.Expand, ops.Identity)
        or (node.op is ops.Transpose and node.attrs["perm"][-1] == last)
        or (node.op is ops.Gather and node.attrs["axis"] < x.rank - 1)
        or (node.op is ops.Slice and node.attrs["spans"][-1] == (0, width, 1))
    )
    if not keeps_last_axis or x.shape[-1:] != (width,):
        return None
    if (inner := _halved(build, x, interleaved, depth + 1)) is None:
        return None
    attrs: dict[str, object] = {}
    if "shape" in node.attrs:
        attrs["shape"] = (*table.shape[:-1], half)
    if "spans" in node.attrs:
        attrs["spans"] = (*node.attrs["spans"][:-1], (0, half, 1))
    return build.like(node, inner, *node.inputs[1:], **attrs)


def _products(value: Value) -> list[tuple[Value, ...]]:
    operands = tuple(value.producer.inputs)
    return [operands, operands[::-1]] if value.op is ops.Mul else []


def _negated(value: Value) -> Value | None:
    if value.op is ops.Neg:
        return value.producer.inputs[0]
    x, factor = scaled(value)
    return x if factor == -1 else None


def _is_wanted(build: Builder) -> bool:
    """Beside attention, even its expansion takes fewer layers than the exporters' steps."""
    return build.graph.can_run(ops.RotaryEmbedding) or build.graph.can_run(ops.MultiHeadAttention)


def _built(
    build: Builder, node: Node, x: Value, cos: Value | None, sin: Value | None, interleaved: bool
) -> Value | None:
    if cos is None or sin is None or x.type != node.output.type:
        return None
    if not cos.shape[-1:] == sin.shape[-1:] == (x.shape[-1] // 2,):
        return None
    return build.RotaryEmbedding(x, cos, sin, interleaved=interleaved)


@rule(ops.Add)
def rotation_by_sum(node: Node, build: Builder) -> Value | None:
    """x * cos + join(-b, a) * sin, where x is join(a, b)"""
    if not _is_wanted(build):
        return None
    for straight, crossed in (node.inputs, node.inputs[::-1]):
        for swapped, sin in _products(crossed):
            if (parts := _joined(swapped)) is None or (b := _negated(parts[0])) is None:
                continue
            _, a, interleaved = parts
            for x, cos in _products(straight):
                if x is _paired(a, b, interleaved):
                    halves = [_halved(build, table, interleaved) for table in (cos, sin)]
                    return _built(build, node, x, halves[0], halves[1], interleaved)
    return None


@rule(ops.Concat, ops.Reshape)
def rotation_by_parts(node: Node, build: Builder) -> Value | None:
    """join(a * cos - b * sin, a * sin + b * cos)"""
    if not _is_wanted(build) or (parts := _joined(node.output)) is None:
        return None
    first, second, interleaved = parts
    if first.op is not ops.Sub or second.op is not ops.Add:
        return None
    terms = {frozenset(pair) for term in second.producer.inputs for pair in _products(term)}
    for a, cos in _products(first.producer.inputs[0]):
        for b, sin in _products(first.producer.inputs[1]):
            x = _paired(a, b, interleaved)
            if x and terms == {frozenset((a, sin)), frozenset((b, cos))}:
                return _built(build, node, x, cos, sin, interleaved)
    return None
