"""The types of a .param file's inputs, which its Input layers need not give."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from nnconv.errors import ModelError
from nnconv.formats.ncnn.file.layouts import CONVOLUTIONS, GATES, GROUPED, Counts
from nnconv.formats.ncnn.file.vocabulary import (
    KERNEL,
    PLACEHOLDER,
    size_ids,
    stated_sizes,
)
from nnconv.ir import FLOAT32, INT32, Graph, Node, Size, Type, Value
from nnconv.sizes import free

_ACTIVATIONS = """AbsVal BNLL CELU Clip Dropout ELU Erf GELU HardSigmoid HardSwish Mish Noop ReLU
SELU Sigmoid Softplus Split Swish TanH UnaryOp"""
_KEEP_SHAPE = {*_ACTIVATIONS.split(), "BatchNorm", "Bias", "PReLU", "Scale", "Softmax", "Eltwise"}
_KEEP_RANK = {"Concat", "Crop", "Interp", "Padding", "Permute", "Slice", "GroupNorm", "LayerNorm"}
_COPIES = {"Concat", "Crop", "Flatten", "Noop", "Permute", "Reshape", "Slice", "Split", "Tile"}
_RANKS = {"Pooling1D": 2, "Pooling": 3, "Pooling3D": 4, "Embed": 1, "Gemm": 2}
_RANKS |= dict.fromkeys(["InstanceNorm", "LRN", "PixelShuffle", "Reorg", "ShuffleChannel"], 3)
_RANKS |= dict.fromkeys([*GATES, "MultiHeadAttention"], 2)
_RANKS |= {kind: axes + 1 for kind, axes in CONVOLUTIONS.items()}
_PER_CHANNEL = {"BatchNorm", "Scale"}
_MAX_VISITED = 256

Sizes = tuple[int | None, ...]


class Declared(NamedTuple):
    """What the file says of an input."""

    params: dict[int, int]
    needed: Sizes | None
    """The sizes that its layers depend on; ncnn takes any others."""
    is_guess: bool = False
    """Whether it was taken for a vector, though its layers would treat rows in another way."""


def _downstream(start: Value, through: set[str] | None) -> list[tuple[Node, int]]:
    """The nearest uses of a value, and of what the given kinds of layer make of it."""
    uses = list(start.uses)
    seen: set[Node] = set()
    for node, _ in uses:
        is_open = through is None or node.op.name in through or _has_scalar(node)
        if is_open and node not in seen and len(seen) < _MAX_VISITED:
            seen.add(node)
            uses += [use for value in node.outputs for use in value.uses]
    return [(node, position) for node, position in uses if node.outputs]


def _has_scalar(node: Node) -> bool:
    return node.op.name == "BinaryOp" and node.attrs["params"].get(1) == 1


def _ranks_needed(value: Value) -> set[int]:
    uses = _downstream(value, _KEEP_SHAPE | _KEEP_RANK)
    return {_RANKS[node.op.name] for node, at in uses if at == 0 and node.op.name in _RANKS}


def _is_flattened(value: Value) -> bool:
    return value.has_one_use and any(user.op.name == "Flatten" for user in value.users)


def _may_be_a_vector(value: Value) -> bool:
    """Whether it feeds only dense layers and what goes between them."""
    later = [node for node, _ in _downstream(value, None)]
    widths = [node.attrs["params"].get(0) for node in later if node.op.name == "InnerProduct"]
    kinds = {*_ACTIVATIONS.split(), "InnerProduct", "Softmax"}

    def suits(node: Node) -> bool:
        first = node.attrs["params"].get(0, 0)
        if node.op.name in _PER_CHANNEL:
            return first in widths
        if node.op.name == "Softmax":
            return first in (0, -1)
        return node.op.name in kinds or _has_scalar(node)

    return bool(widths) and len(later) < _MAX_VISITED and all(map(suits, later))


def _needed(value: Value, rank: int, width: int | None) -> Sizes:
    sizes: list[int | None] = [None] * rank
    through = _KEEP_SHAPE | ({"LRN", "Pooling"} if rank == 3 else set())  # they keep the channels
    for node, position in _downstream(value, through):
        kind, p = node.op.name, Counts(node.op.name, node.attrs["params"])
        if position or _RANKS.get(kind, rank) != rank or not node.attrs["arrays"]:
            continue
        try:
            if kind in CONVOLUTIONS:
                taps = prod(p(key, p(1)) for key in KERNEL[: rank - 1])
                sizes[0] = p(6) // (p(0) * taps) * (p(7, 1) if kind in GROUPED else 1)
            elif kind in _PER_CHANNEL or (kind == "PReLU" and p(0) > 1):
                sizes[0] = p(0)
            elif kind == "InnerProduct" and (rank == 1 or (rank, width) == (2, p(2) // p(0))):
                sizes[-1] = p(2) // p(0)
            elif kind == "MultiHeadAttention":
                sizes[1] = p(2) // p(0)
        except (ModelError, ZeroDivisionError):
            continue  # the layer's own rule says what is wrong
    return tuple(size if size and size > 0 else None for size in sizes)


def shape_of(name: str, sizes: Sizes) -> tuple[Size, ...]:
    return (1, *[size or free(f"{name}_{axis}") for axis, size in enumerate(sizes, 1)])


def guess_input_types(graph: Graph) -> None:
    """The `detail` of each input, which was its layer's parameters, becomes a `Declared`."""
    for port, value in zip(graph.input_ports, graph.inputs):
        params = {key: n for key, n in value.producer.detail.items() if isinstance(n, int)}
        value.type, value.producer.detail = _input_type(value, port.name, params)


def _input_type(value: Value, name: str, params: dict[int, int]) -> tuple[Type, Declared]:
    """An input's type has a batch axis of 1 before the blob's own."""
    is_ids = any(node.op.name == "Embed" for node, _ in _downstream(value, _COPIES))
    dtype = INT32 if is_ids else FLOAT32
    stated, is_guess = stated_sizes(params), False
    if stated and PLACEHOLDER in params:
        # Its type is that of later steps, but its layers must also take the placeholder.
        pairs = zip(stated, size_ids(len(stated)))
        kept = tuple(size if size == params[key] else None for size, key in pairs)
        return Type(dtype, shape_of(name, stated)), Declared(params, kept)
    ranks = {len(stated)} if stated else _ranks_needed(value)
    if not ranks and _is_flattened(value):
        ranks = {1}
    elif not ranks and _may_be_a_vector(value):
        ranks = {1}
        is_guess = any(node.op.name in _PER_CHANNEL for node, _ in _downstream(value, None))
    if len(ranks) != 1:
        return Type(dtype, None), Declared(params, None)
    (rank,) = ranks
    needed = _needed(value, rank, params.get(0))
    if stated and rank == 3 and needed[0] and stated[2] == needed[0] != stated[0]:
        params = params | {0: params[2], 2: params[0]}  # early converters put the channels first
    sizes = tuple(size or own for size, own in zip(needed, stated_sizes(params) or needed))
    return Type(dtype, shape_of(name, sizes)), Declared(params, needed, is_guess)
