"""Finds a decoder's cache in a lifted graph, and what its other inputs and outputs mean."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from nnconv import ops
from nnconv.ir import BOOL, Graph, Node, Trait, Value
from nnconv.ir.model import Cache, Decoder
from nnconv.ir.types import differ
from nnconv.rewrite.walks import reachable
from nnconv.sizes import is_fixed, leaves

_COPIES = (ops.Identity, ops.Cast)
_WINDOWS = (*_COPIES, ops.Slice)
_PRODUCTS = (ops.MatMul, ops.Attention, ops.MultiHeadAttention)
_PAST, _PRESENT = (
    re.compile(rf"{word}(_?key_?values?(?=[\W_]*\d))?") for word in ("past", "present")
)

Named = dict[str, Value]


def find_caches(graph: Graph) -> tuple[Cache, ...]:
    inputs, outputs = _named_ends(graph)
    names = {value: name for name, value in inputs.items()}
    by_stem = {_stem(_PAST, name): name for name in inputs}
    by_stem.pop(None, None)
    caches: dict[str, Cache] = {}
    for name, present in outputs.items():
        namesake = by_stem.get(_stem(_PRESENT, name))
        concat = _append(present)
        past = names.get(_origin(concat.inputs[0], _WINDOWS)) if concat else None
        if concat and past and (past == namesake or _is_attended(concat.output)):
            axis = concat.attrs["axis"]
            if _can_feed(present, inputs[past]):
                grows = not is_fixed(inputs[past].shape[axis])
                caches.setdefault(past, Cache(past, name, axis if grows else None))
        elif namesake and _origin(present) is inputs[namesake]:
            continue  # an encoder's keys or values, which are handed through and never empty
        elif namesake and _can_feed(present, inputs[namesake]):
            caches.setdefault(
                namesake, Cache(namesake, name, _length_axis(inputs[namesake], present))
            )
    return tuple(caches.values())


def find_decoder(graph: Graph, caches: tuple[Cache, ...]) -> Decoder | None:
    if all(cache.axis is None for cache in caches):
        return None
    inputs, outputs = _named_ends(graph)
    for cache in caches:
        del inputs[cache.past], outputs[cache.present]
    if any(x.type.dtype == BOOL and x.type.shape in ((), (1,)) for x in inputs.values()):
        return None  # a switch such as use_cache_branch, with which its steps follow other rules
    rows = {name: x for name, x in inputs.items() if _is_row(x)}
    counts = {n: x for n, x in rows.items() if x.dtype.kind == "i" and "mask" not in n.lower()}
    positions = [
        name
        for name, x in rows.items()
        if name == "position_ids"
        or (name in counts and (_names_positions(name) or _gives_angles(x)))
    ]
    ids = {name: x for name, x in counts.items() if name not in positions}
    tokens, logits = _tokens_and_logits(ids, outputs)

    # The mask is longer than any other input. That of an encoder's result has that one's length.
    def is_mask(name: str, x: Value) -> bool:
        others = [own.type.shape or () for own in inputs.values() if own is not x]
        if is_fixed(x.shape[-1]) or name in (tokens, *positions) or "encoder" in name.lower():
            return False
        is_alone = not any(x.shape[-1] in shape for shape in others)
        return "mask" in name.lower() or (is_alone and x.dtype.kind != "f" and not _table_sizes(x))

    mask = next((name for name, x in rows.items() if is_mask(name, x)), None)
    return Decoder(tokens, logits, mask, tuple(positions))


def _tokens_and_logits(ids: Named, outputs: Named) -> tuple[str | None, str | None]:
    """The logits have a score for each row of the tokens' table."""
    ids = {name: x for name, x in ids.items() if x.shape[-1] == 1 or not is_fixed(x.shape[-1])}
    for logits, y in outputs.items():
        for tokens, x in ids.items():
            if y.type.shape and y.shape[-1] in _table_sizes(x):
                return tokens, logits
    return "input_ids" if "input_ids" in ids else None, "logits" if "logits" in outputs else None


def _named_ends(graph: Graph) -> tuple[Named, Named]:
    inputs = {port.source_name: x for port, x in zip(graph.input_ports, graph.inputs)}
    ends = zip(graph.output_ports, graph.outputs)
    return inputs, {port.source_name: y for port, y in ends if port.feeds is None}


def _stem(word: re.Pattern[str], name: str) -> str | None:
    """What `past_key_values.0.key` and `present.0.key` share."""
    stem, count = word.subn("", name.lower(), count=1)
    return re.sub(r"[\W_]+", " ", stem).strip() if count else None


def _origin(value: Value, through: tuple[object, ...] = _COPIES) -> Value:
    while value.op in through or (value.op is ops.Concat and len(value.producer.inputs) == 1):
        value = value.producer.inputs[0]
    return value


def _append(present: Value) -> Node | None:
    """The Concat that makes it. A sliding window then drops the oldest entries."""
    joined = _origin(present, _WINDOWS)
    return joined.producer if joined.op is ops.Concat else None


def _can_feed(present: Value, past: Value) -> bool:
    if past.type.shape is None or present.type.dtype not in (None, past.type.dtype):
        return False
    if present.type.shape is None:
        return True
    return present.rank == past.rank and not any(
        is_fixed(wanted) and differ(wanted, size) for wanted, size in zip(past.shape, present.shape)
    )


def _length_axis(past: Value, present: Value) -> int | None:
    """The free axis that depends on the most other sizes, or the last. The first counts samples."""
    shape = present.type.shape or past.shape
    free = [axis for axis, size in enumerate(past.shape) if axis and not is_fixed(size)]
    return max(reversed(free), key=lambda axis: len({*leaves(shape[axis])}), default=None)


def _is_row(value: Value) -> bool:
    return value.type.shape is not None and value.rank in (1, 2) and value.type.dtype is not None


def _names_positions(name: str) -> bool:
    return bool(re.search(r"position|(^|[\W_])pos([\W_]|$)", name.lower()))


def _is_move(node: Node) -> bool:
    return node.op in _COPIES or Trait.MOVES_DATA in node.op.traits


def _is_scaling(node: Node) -> bool:
    return _is_move(node) or node.op in (ops.Mul, ops.Div)


def _later_uses(value: Value, passes: Callable[[Node], bool]) -> Iterator[tuple[Node, int]]:
    """The uses of a value, and of what the nodes that `passes` accepts make of it."""

    def made_of(value: Value) -> Iterator[Value]:
        for user, position in value.uses:
            if passes(user) and (user.op is not ops.Gather or position == 0):
                yield from user.outputs

    return (use for later in reachable([value], made_of) for use in later.uses)


def _is_attended(value: Value) -> bool:
    """A product with constant weights is only a dense layer."""
    return any(
        user.op in _PRODUCTS and all(x.const is None for x in user.inputs[:2])
        for user, _ in _later_uses(value, _is_scaling)
    )


def _gives_angles(value: Value) -> bool:
    uses = _later_uses(value, lambda node: _is_scaling(node) or node.op is ops.MatMul)
    return any(user.op in (ops.Sin, ops.Cos) for user, _ in uses)


def _table_sizes(ids: Value) -> list[object]:
    """The rows of each table in which they are looked up."""
    return [
        user.inputs[0].shape[user.attrs["axis"]]
        for user, position in _later_uses(ids, _is_move)
        if user.op is ops.Gather and position == 1
    ]
