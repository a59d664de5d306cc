"""The names of the outputs, and what is known about the sizes of the inputs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from nnconv.formats.frontend.rules import MALFORMED
from nnconv.formats.pt2.file.formulas import symbol_in
from nnconv.formats.pt2.file.types import Json, sizes_in
from nnconv.ir import Shape, Size
from nnconv.sizes import is_fixed

_MAX_TREE_LENGTH = 2**20


class SizeRange(NamedTuple):
    """The sizes of an input's axis for which the export holds."""

    input: str
    axis: int
    low: int
    high: int | None

    def __str__(self) -> str:
        ends = f"{self.low} or more" if self.high is None else f"{self.low} to {self.high}"
        return f"sizes of {ends} on axis {self.axis} of {self.input!r}"


def size_ranges(program: Json, name: str, meta: Json) -> Iterator[SizeRange]:
    """PyTorch records a least size of 2 where it means any."""
    for axis, size in enumerate(sizes_in(meta)):
        symbol = symbol_in(size["as_expr"]["expr_str"]) if "as_expr" in size else None
        if bounds := program["range_constraints"].get(symbol):
            low, high = int(bounds["min_val"] or 0), bounds["max_val"]
            if low > 2 or high is not None:
                yield SizeRange(name, axis, low if low > 2 else 1, high and int(high))


def has_batch(shape: Shape, inner_sizes: set[Size]) -> bool:
    """The file does not say. Axis 0 is a batch if it is 1, or free and on no input's other axes."""
    return len(shape) > 1 and (shape[0] == 1 or not (is_fixed(shape[0]) or shape[0] in inner_sizes))


def output_keys(module: Json, count: int) -> list[str]:
    """For each result, its path in the dictionary that the model returns, or else nothing."""
    try:
        _, tree = json.loads(
            module["module_call_graph"][0]["signature"]["out_spec"][:_MAX_TREE_LENGTH]
        )
        keys = list(_paths(tree, ""))
    except (*MALFORMED, RecursionError):
        keys = []
    return keys if len(keys) == count else [""] * count


def _paths(tree: Json, path: str) -> Iterator[str]:
    if tree["type"] is None:
        yield path
        return
    children, context = tree["children_spec"], tree["context"]
    keys = json.loads(context) if isinstance(context, str) and context.startswith("[") else context
    is_keyed = isinstance(keys, list) and len(keys) == len(children)
    for place, child in enumerate(children):
        key = keys[place] if is_keyed and isinstance(keys[place], str) else None
        inner = f"{path}.{key or place}" if path else key or ""
        yield from _paths(child, inner[:200])
