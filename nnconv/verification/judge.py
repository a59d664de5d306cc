"""Compares outputs, allowing for the ways in which a right model may differ from its source."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nnconv.verification import samples as sampling
from nnconv.verification.converted import Converted
from nnconv.verification.differences import Difference, difference
from nnconv.verification.matching import Wiring
from nnconv.verification.reference import READING, Reference
from nnconv.verification.samples import Sample, as_array

_NUDGE, _HALF_NUDGE = 1e-5, 2e-3
_SILENT, _FAINTEST = 0.01, np.float32(1e-7)
_SIGMOID_ACCURACY = 2**-22
"""onnxruntime's Sigmoid is off by a float32 step of 1, however small its result."""


class OutputCheck(NamedTuple):
    name: str
    difference: Difference
    expected: Any
    got: Any
    ties: int = 0
    """Elements at a step, where the source itself gives either value on nearly the same input."""


class Judge:
    def __init__(self, reference: Reference, samples: list[Sample]) -> None:
        self.reference = reference
        self.samples = samples
        self._sigmoids = sampling.sigmoid_outputs(reference.lifted)
        self._random = sampling.random_outputs(reference.lifted)
        self._stepped = sampling.stepped_outputs(reference.lifted) - self._random

    def judged(
        self, converted: Converted, wiring: Wiring, sample: Sample, tolerance: float
    ) -> list[OutputCheck]:
        """Rounding may tip a value over a step, such as that of ArgMax or Floor."""
        checks = self.outputs(converted, wiring, sample)
        failed = {check.name for check in checks if check.difference.error > tolerance}
        if not failed or not failed <= self._stepped:
            return checks
        size = _HALF_NUDGE if converted.has_half_weights else _NUDGE
        for near in sampling.nudged(self.reference, sample, size):
            for index, (check, link) in enumerate(zip(checks, wiring.outputs)):
                if check.name in failed:
                    other = link.arranged(near.expected[check.name])
                    checks[index] = _with_ties(check, other, tolerance)
        return checks

    def outputs(
        self, converted: Converted, wiring: Wiring, sample: Sample, **options: Any
    ) -> list[OutputCheck]:
        names = [link.name for link in wiring.outputs]
        results = converted.run(wiring.feeds(converted, sample.feeds), names, **options)
        checks, as_logits = [], self._as_logits(converted)
        for link in wiring.outputs:
            want = link.arranged(sample.expected[link.source_name])
            got = as_array(results[link.name])
            if got.squeeze().shape == want.squeeze().shape:  # tools keep different axes of size 1
                got = got.reshape(want.shape)
                want = got if link.source_name in self._random else want
            if link.source_name in self._sigmoids and got.shape == want.shape:
                want = np.where(np.abs(got - want) <= _SIGMOID_ACCURACY, got, want)
            if link.source_name in as_logits:
                found = difference(*(np.log(np.maximum(x, _FAINTEST)) for x in (got, want)))
            else:
                found = difference(got, want)
            checks.append(OutputCheck(link.source_name, found, want, got))
        return checks

    def _as_logits(self, converted: Converted) -> set[str]:
        """Half precision moves a logit by a share of its size, which Sigmoid's tail magnifies."""
        if not converted.has_half_weights:
            return set()
        return {
            name
            for name in self._sigmoids
            if all((sample.expected[name] < _SILENT).all() for sample in self.samples)
        }

    def notes(self, converted: Converted, tolerance: float) -> list[str]:
        """What limits the worth of the verdict."""
        notes = list(self.reference.notes)
        if self.reference.name == READING:
            notes.append("this reference cannot show a fault in how nnconv reads the source")
        if converted.target == "barracuda":
            notes.append(
                "Barracuda cannot run here, so nnconv read the file back and ran it as ONNX"
            )
        for name in sorted(self._as_logits(converted)):
            notes.append(f"the check was weak: {name!r} stays near 0, so its logits were compared")
        if self._random:
            names = ", ".join(map(repr, sorted(self._random)))
            notes.append(f"the check was weak: only the shapes of random outputs count ({names})")
        if sampling.finite_share(self.samples) < 1:
            notes.append(
                "the check was weak: the source gives NaN or infinity, and those are left out"
            )
        if self.samples[1:] and sampling.response(self.samples) < 2 * tolerance:
            notes.append("the check was weak: the outputs hardly depend on the input; try --data")
        return notes


def _with_ties(check: OutputCheck, other: Any, tolerance: float) -> OutputCheck:
    """Expect `other` wherever the source jumped to it and the converted model did too."""
    want, got = check.expected, check.got
    if not want.shape == got.shape == other.shape or want.dtype.kind not in "fiub":
        return check
    margin = tolerance * np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=0)
    found = got.astype(np.float64)
    is_tie = (np.abs(found - want) > margin) & (np.abs(found - other) <= margin)
    want = np.where(is_tie, other, want)
    ties = check.ties + int(is_tie.sum())
    return OutputCheck(check.name, difference(got, want), want, got, ties)


def worst_error(outputs: list[OutputCheck]) -> float:
    return float(max(check.difference.error for check in outputs))
