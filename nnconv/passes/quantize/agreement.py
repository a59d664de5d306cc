"""How closely a quantised model's outputs follow the float model's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nnconv import Graph, Value, ops
from nnconv.passes.quantize.plan import Array
from nnconv.sizes import is_fixed

_COPIES = (ops.Identity, ops.Reshape, ops.Transpose)
_RIVALS = 5
_MAX_MARGINS = 4096
_NEAR_TIES = 0.25
"""The share of the margins, from the smallest up, that are taken to be evenly spread."""


class Agreement(NamedTuple):
    cosine: float
    """Of the worst part of any output, as a mean over samples. For integers, the share equal."""
    output: str
    """The output that has that part."""
    error: float
    """A squared error that adds up over layers: of a classifier's margins, or else 1 - cosine."""
    same_top: float | None
    """For a classifier, the share of the samples whose top class stayed."""
    expected_top: float | None
    """That share as predicted from each sample's errors and the margins of all samples."""


def output_parts(graph: Graph) -> dict[Value, str]:
    """The outputs, or what is joined to make them, since each part has its own scale."""

    def parts(y: Value) -> list[Value]:
        joined = y
        while joined.op in _COPIES:
            joined = joined.producer.inputs[0]
        if joined.op is not ops.Concat:
            return [] if y.const else [y]
        return [part for x in joined.producer.inputs for part in parts(x)]

    outputs = zip(graph.outputs, graph.output_ports)
    return {part: port.source_name for y, port in outputs for part in parts(y)}


def _class_scores(parts: Sequence[Value]) -> Value | None:
    """The last layer's result, if the model gives only one vector of scores for a sample."""
    if len(parts) != 1 or parts[0].type.shape is None:
        return None
    (y,) = parts
    sizes = [size for size in y.shape[1:] or y.shape if size != 1]
    if (
        len(sizes) != 1
        or not is_fixed(sizes[0])
        or (is_fixed(y.shape[0]) and y.rank > 1 and y.shape[0] != 1)
    ):
        return None
    while y.op in _COPIES:
        y = y.producer.inputs[0]
    return y if y.op in (ops.Dense, ops.Gemm, ops.Conv, ops.GlobalPool, ops.Softmax) else None


class Reference:
    """The float model's outputs on a bounded number of samples, and a classifier's margins."""

    def __init__(self, graph: Graph, count: int, held_back: list[int], probes: int) -> None:
        self.count, self.held_back = count, held_back
        seen = sorted(set(range(count)) - set(held_back))
        self.probes = seen[:: -(-len(seen) // probes)]
        """The calibration samples on which each layer's harm is measured."""
        parts = output_parts(graph)
        self._names, scores = list(parts.values()), _class_scores(list(parts))
        self._is_classifier = scores is not None
        self._is_softmax = scores is not None and scores.op is ops.Softmax
        self._outputs: dict[int, list[Array]] = {}
        self._margins: list[Array] = []

    def add(self, sample: int, parts: list[Array]) -> None:
        if sample in self.held_back or sample in self.probes:
            self._outputs[sample] = parts
        if self._is_classifier and len(self._margins) < _MAX_MARGINS:
            best = np.sort(self._logits(parts))[::-1][: _RIVALS + 1]
            self._margins.append(best[0] - best[1:])

    def _logits(self, parts: list[Array]) -> Array:
        scores = parts[0].ravel().astype(np.float64)
        return np.log(np.maximum(scores, 1e-30)) if self._is_softmax else scores

    def compare(self, samples: Sequence[int], results: Iterable[list[Array]]) -> Agreement:
        cosines, same, shifts = [], [], []
        for sample, found in zip(samples, results, strict=True):
            expected = self._outputs[sample]
            cosines.append(list(map(_cosine, expected, found)))
            if self._is_classifier:
                before, after = self._logits(expected), self._logits(found)
                best = np.argsort(-before, kind="stable")[: _RIVALS + 1]
                errors = np.nan_to_num(after - before, nan=1e9)[best]
                same.append(after.argmax() == best[0])
                shifts.append(errors[1:] - errors[0])
        means = np.mean(cosines, 0)
        cosine, output = float(means.min()), self._names[means.argmin()]
        if not self._is_classifier:
            return Agreement(cosine, output, float(1 - means.mean()), None, None)
        error, expected_top = float(np.square(shifts).mean()), 1 - self._flips(np.array(shifts))
        return Agreement(cosine, output, error, float(np.mean(same)), expected_top)

    def _flips(self, shifts: Array) -> float:
        """How often errors like these would lift a rival over the top class."""
        both_ways, margins = np.concatenate([shifts, -shifts]), np.array(self._margins)
        paired = (both_ways[:, None] > margins).any(2).mean()
        # Few samples may lack near ties by chance, which many would have.
        width = max(np.quantile(margins[:, 0], _NEAR_TIES), 1e-30)
        spread = _NEAR_TIES * (both_ways[:, 0] / width).clip(0, 1).mean()
        return float(max(paired, spread))


def _cosine(expected: Array, found: Array) -> float:
    """Infinities, as in a mask, count only if they differ."""
    if expected.shape != found.shape:
        return 0.0
    if np.array_equal(expected, found):
        return 1.0
    if expected.dtype.kind != "f":
        return float(np.mean(expected == found))
    is_finite = np.isfinite(expected)
    if not np.array_equal(is_finite, np.isfinite(found)):
        return 0.0
    a, b = expected[is_finite].astype(np.float64), found[is_finite].astype(np.float64)
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1))
