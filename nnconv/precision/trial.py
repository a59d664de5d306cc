"""Runs a graph in miniature, with and without the rounding of float16."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import prod

import numpy as np

from nnconv import ops
from nnconv.ir import Graph, Node, Trait, Value
from nnconv.precision.inputs import likely_input
from nnconv.precision.miniature import bounded, corner, mean_square, peak, sizes_of, twins, within
from nnconv.precision.raw_pixels import doubts
from nnconv.precision.rounding import Causes, Rounding
from nnconv.precision.rules import evaluate, unknown
from nnconv.rewrite.walks import reachable
from nnconv.tensor.half import LARGEST_HALF, SMALLEST_HALF, Array

_HEADROOM = 8
"""Real inputs may give numbers this much larger than the trial's."""
_SUMS = (ops.Add, ops.Sub, ops.Max, ops.Min, ops.Concat, ops.WeightedSum)
_FEW_SCORES, _MANY_SCORES = 2**6, 2**15


class Trial:
    def __init__(
        self, graph: Graph, float32: Collection[Node], float32_sums: Collection[Node]
    ) -> None:
        self.float32, self.float32_sums = set(float32), float32_sums
        self.too_large: dict[Value, float] = {}
        """The peaks that come near the end of float16. The trial goes on with them in float32."""
        self.too_small: dict[Value, float] = {}
        """Those so small that most of the value has fewer digits."""
        self.overflowing: list[Node] = []
        """Nodes whose partial sums may overflow, though their results do not."""
        self.with_huge_weights: list[Node] = []
        self.unfollowed: list[Node] = []
        """Nodes that have no miniature, as where the usual free sizes contradict each other."""
        self._causes: dict[Node, Causes] = {}
        self._errors: dict[Value, tuple[float, float]] = {}
        """The mean squares of a value's error and of the value."""
        self._parts, self._tails = _parts(graph.outputs), _tails(graph.outputs)
        self._final: dict[Node, float] = {}
        """The square of the relative error that each node leaves in an output."""
        self._has_pooled = False
        self._doubts = doubts(graph)
        self._order = [node for node in graph.sorted()[:-1] if node.op is not ops.Constant]
        self._held: dict[Value, Array] = {}
        last_readers = {value: node for node in self._order for value in node.inputs}
        with np.errstate(all="ignore"):
            for seed, node in enumerate(self._order):
                self._run(node, seed)
                for value in node.inputs:
                    if last_readers[value] is node:
                        self._held.pop(value, None)

    def operand(self, value: Value) -> Array:
        if (tensor := value.const) is None:
            return self._held[value]
        sizes = bounded(tensor.shape)
        return twins(corner(tensor, sizes) if tensor.size else np.zeros([1] * len(sizes)))

    def _run(self, node: Node, seed: int) -> None:
        self._has_pooled |= node.op in (ops.GlobalPool, ops.Reduce) and node.output.rank > 3
        is_half = node not in self.float32
        doubt = max([self._doubts.get(value, 1) for value in node.inputs], default=1)
        rounding = Rounding(seed, is_half, is_half and node not in self.float32_sums, doubt)
        if node.op is ops.Input:
            results = [twins(likely_input(node.output, seed))]
        else:
            try:
                results = evaluate(node, self.operand, rounding)
            except (ValueError, IndexError, ZeroDivisionError):
                self.unfollowed.append(node)
                results = unknown(node, self.operand)
        for value, y in zip(node.outputs, results):
            self._held[value] = self._stored(value, y, rounding)
        self._causes[node] = rounding.causes
        if rounding.overflows:
            self.overflowing.append(node)
        if rounding.has_huge_weights:
            self.with_huge_weights.append(node)

        errors = [self._output_error(value) for value in node.outputs if value in self._parts]
        if rounding.logits and node in self._tails:
            # A Sigmoid that the trial saturates is steep for other inputs.
            error, causes = rounding.logits
            if 2 * error > max(errors, default=0):
                errors, self._causes[node] = [2 * error], causes
        if errors:
            self._final[node] = min(max(errors), 1e6)

    def _stored(self, value: Value, y: Array, rounding: Rounding) -> Array:
        y = within(y, sizes_of(value))
        node, size = value.producer, mean_square(y[0])
        limit = LARGEST_HALF / max(self._doubts.get(value, 1), _HEADROOM)
        if size * y[0].size > limit**2 and peak(y[0]) > limit:
            self.too_large[value] = peak(y[0]) * self._doubts.get(value, 1)
            self.float32.update((node, *value.users))
        elif value not in self._doubts and 0 < size < (4 * SMALLEST_HALF) ** 2:
            self.too_small[value] = peak(y[0])
        if node.op is ops.Input or node in self.float32:
            is_rounded = any(user.outputs and user not in self.float32 for user, _ in value.uses)
        else:
            is_rounded = not (_copies(node) or node.op is ops.Relu or node.op.domain)
        y = rounding.store(y) if is_rounded else y
        self._errors[value] = mean_square(y[1] - y[0]), size
        return y

    def _output_error(self, value: Value) -> float:
        """The square of the largest error to expect, over that of the largest value."""
        (error, size), count = self._errors[value], prod(sizes_of(value))
        if self._has_pooled and _FEW_SCORES < count <= _MANY_SCORES:
            worst = 1 / 4  # a whole image averages out more than its samples, and has a best class
        else:
            places = count if len(sizes_of(value)) > 3 else count / 10
            worst = min(max((places / 100) ** 0.3, 1.5), 4)
        return error / size * worst**2 if size else 0

    def blame(self) -> dict[Node, Causes]:
        """What each node adds to the square of the relative error of the worst output."""
        total = sum(self._final.values())
        scale = max(self._final.values()) / total if total else 0
        owed = {node: self._final.get(node, 0) * scale for node in self._order}
        blame = {}
        for node in reversed(self._order):
            arithmetic, storage = self._causes[node]
            blame[node] = Causes(owed[node] * arithmetic, owed[node] * storage)
            errors = {x: self._errors[x] for x in node.inputs if x.const is None}
            is_sum = node.op in _SUMS
            shares = {x: e if is_sum or not size else e / size for x, (e, size) in errors.items()}
            inherited, total = owed[node] * (1 - arithmetic - storage), sum(shares.values())
            for x, share in shares.items():
                owed[x.producer] += inherited * share / total if total else 0
        return blame


def _parts(outputs: Iterable[Value]) -> set[Value]:
    """The outputs, or what is joined to make them, since each part has its own scale."""
    found = reachable(outputs, lambda x: x.producer.inputs if _copies(x.producer) else ())
    return {value for value in found if not _copies(value.producer)}


def _copies(node: Node) -> bool:
    return Trait.MOVES_DATA in node.op.traits or node.op is ops.Cast


def _tails(outputs: Iterable[Value]) -> set[Node]:
    """The nodes whose results are only scaled, moved or shifted on their way out."""

    def sources(node: Node) -> list[Node]:
        computed = [value.producer for value in node.inputs if value.const is None]
        scales = node.op in (ops.Mul, ops.Div, ops.Reciprocal, ops.Sqrt, ops.Reduce)
        shifts = node.op in (ops.Add, ops.Sub) and len(computed) == 1
        return computed if _copies(node) or scales or shifts else []

    return set(reachable([value.producer for value in outputs], sources))
