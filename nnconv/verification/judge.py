"""Compares outputs, allowing for the ways in which a right model may differ from its source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnconv.formats import INTERCHANGE
from nnconv.verification import samples as sampling
from nnconv.verification.converted import Converted
from nnconv.verification.detections import detection_outputs, paired_rows
from nnconv.verification.differences import Difference, difference, errors, is_comparable
from nnconv.verification.makeup import NO_CHANNEL, Kind, Makeups
from nnconv.verification.matching import Link, Wiring
from nnconv.verification.reference import READING, Reference
from nnconv.verification.samples import Sample, as_array
from nnconv.verification.scales import HALF, SINGLE, Noise, scales

_NUDGE, _HALF_NUDGE = 1e-5, 2e-3
_SIGMOID_ACCURACY = 2**-22
"""onnxruntime's Sigmoid is off by a float32 step of 1, however small its result."""
_ZERO_ACCURACY = 2**-23
"""ncnn's tanh(0) is -6e-8, half a float32 step of 1."""
_LEAST_HALF_SIGMOID = 2.16e-5
"""In float16 exp(-x) overflows, so below this ncnn's Sigmoid stays there or drops to 0."""


class OutputCheck(NamedTuple):
    name: str
    difference: Difference
    expected: Any
    got: Any
    ties: int = 0
    """Elements at a step, where the source itself gives either value on nearly the same input."""
    scale: Any = None
    """What each element's difference is divided by."""
    makeup: Any = None
    """The part and channel of each element."""
    part_names: Sequence[str] = ()

    @property
    def where(self) -> str:
        """The element with the largest error, and the channel and part that it belongs to."""
        if self.difference.fault or not self.difference.error or self.makeup is None:
            return ""
        found = errors(self.got, self.expected, self.scale)
        index = np.unravel_index(found.argmax(), found.shape)
        part, channel = self.makeup[index]["part"], self.makeup[index]["channel"]
        places = [f"channel {channel}"] if channel != NO_CHANNEL else []
        places += [f"the part from {self.part_names[part]!r}"] if part else []
        within = f", in {' of '.join(places)}," if places else ""
        got, want = float(self.got[index]), float(self.expected[index])
        return f"element {list(map(int, index))}{within} is {got:.5g}, not {want:.5g}"


class Judge:
    def __init__(self, reference: Reference, samples: list[Sample]) -> None:
        self.reference = reference
        self.samples = samples
        shapes = {name: x.shape for name, x in samples[0].feeds.items()}
        self._makeups = Makeups(reference.lifted, shapes)
        self._random = sampling.random_outputs(reference.lifted)
        self._stepped = sampling.stepped_outputs(reference.lifted) - self._random
        self._detections = detection_outputs(reference.lifted)

    def judged(
        self, converted: Converted, wiring: Wiring, sample: Sample, tolerance: float
    ) -> list[OutputCheck]:
        """Rounding may tip a value over a step, such as that of ArgMax or Floor."""
        checks = self.outputs(converted, wiring, sample)
        failed = {check.name for check in checks if check.difference.error > tolerance}
        if not failed or not failed <= self._stepped:
            return checks
        size = _HALF_NUDGE if converted.contents.has_half_weights else _NUDGE
        for near in sampling.nudged(self.reference, sample, size):
            for index, (check, link) in enumerate(zip(checks, wiring.outputs)):
                if check.name in failed:
                    other = link.arranged(near.expected[check.name])
                    checks[index] = _with_ties(check, other, tolerance)
        return checks

    def outputs(self, converted: Converted, wiring: Wiring, sample: Sample) -> list[OutputCheck]:
        names = [link.name for link in wiring.outputs]
        results = converted.run(wiring.feeds(converted, sample.feeds), names)
        noise = HALF if converted.contents.has_half_weights else SINGLE
        return [
            self._compared(link, sample, as_array(results[link.name]), noise)
            for link in wiring.outputs
        ]

    def _compared(self, link: Link, sample: Sample, got: Any, noise: Noise) -> OutputCheck:
        name = link.source_name
        expected = sample.expected[name]
        want = link.arranged(expected)
        if name in self._detections:
            got, want = paired_rows(got, want)
            return OutputCheck(name, difference(got, want), want, got)
        if got.squeeze().shape == want.squeeze().shape:  # tools keep different axes of size 1
            got = got.reshape(want.shape)
            want = got if name in self._random else want
        if not is_comparable(got, want):
            return OutputCheck(name, difference(got, want), want, got)

        def arranged(array: Any) -> Any:
            return link.arranged(np.broadcast_to(array, expected.shape))

        makeup = self._makeups.of_output(name, expected.shape)
        if (gain := np.where(makeup["kind"] == Kind.SIGMOID, makeup["gain"], 0)).any():
            with np.errstate(all="ignore"):
                want = _with_sigmoid_limits(got, want, arranged(gain), noise)
        if want.dtype.kind == "f" and not want.any():  # zeros have no size to be judged on
            is_zero = np.abs(got) <= arranged(makeup["gain"]) * _ZERO_ACCURACY
            want = np.where(is_zero, got, want)
        others = [each.expected[name] for each in self.samples if each is not sample]
        others = [other for other in others if other.shape == expected.shape]
        scale = arranged(scales(makeup, expected, noise, others))
        found, parts = difference(got, want, scale), self._makeups.part_names
        return OutputCheck(name, found, want, got, 0, scale, arranged(makeup), parts)

    def notes(self, converted: Converted, tolerance: float) -> list[str]:
        """What limits the worth of the verdict."""
        notes = list(self.reference.notes)
        if self.reference.name == READING:
            notes.append("this reference cannot show a fault in how nnconv reads the source")
        if not converted.format.runtime:
            own, other = converted.format.title, INTERCHANGE.title
            notes.append(
                f"{own} cannot run here, so nnconv read the file back and ran it as {other}"
            )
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


def _with_sigmoid_limits(got: Any, want: Any, gain: Any, noise: Noise) -> Any:
    """Expect `got` where a runtime's Sigmoid can do no better. Other elements have no `gain`."""
    is_right = np.abs(got - want) <= gain * _SIGMOID_ACCURACY
    if noise is HALF and _is_in_half(got):
        least = gain * _LEAST_HALF_SIGMOID
        is_stuck = (got == 0) | (np.abs(got - least) <= gain * _SIGMOID_ACCURACY)
        is_right |= is_stuck & (np.abs(want) < least)
    return np.where(is_right, got, want)


def _is_in_half(result: Any) -> bool:
    """Whether it was computed in float16, which zeros alone do not show."""
    return bool(result.any() and (result.astype(np.float16) == result).all())


def _with_ties(check: OutputCheck, other: Any, tolerance: float) -> OutputCheck:
    """Expect `other` wherever the source jumped to it and the converted model did too."""
    want, got = check.expected, check.got
    if not is_comparable(got, want) or other.shape != want.shape:
        return check
    margin, found = tolerance * check.scale, got.astype(np.float64)
    is_tie = (np.abs(found - want) > margin) & (np.abs(found - other) <= margin)
    want = np.where(is_tie, other, want)
    ties = check.ties + int(is_tie.sum())
    return check._replace(difference=difference(got, want, check.scale), expected=want, ties=ties)


def worst_error(outputs: Sequence[OutputCheck]) -> float:
    return float(max(check.difference.error for check in outputs))
