"""`verify`: runs both models on the same inputs and compares."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from nnconv import api
from nnconv.api.conversion import FilePath
from nnconv.errors import MismatchError, RunError
from nnconv.ir import Graph
from nnconv.verification import feeds as feeding
from nnconv.verification.converted import Converted, open_converted
from nnconv.verification.differences import Difference, difference
from nnconv.verification.layers import LayerCheck, compare_layers, first_divergence
from nnconv.verification.matching import Wiring, fixed_sizes, wirings
from nnconv.verification.reference import READING, Reference
from nnconv.verification.runtime import DEFAULT_TIMEOUT, Arrays, Runner

FP32_TOLERANCE = 1e-3
FP16_TOLERANCE = 3e-2
_SAMPLES = 2
_LARGEST_HALF = 65504


class OutputCheck(NamedTuple):
    name: str
    difference: Difference
    expected: Any
    got: Any


class Verification(NamedTuple):
    matches: bool
    reference: str
    runtime: str
    tolerance: float
    outputs: list[OutputCheck]
    """On the sample where the models differ most."""
    layers: list[LayerCheck]
    first_divergence: LayerCheck | None
    default_options_error: float | None
    """Under ncnn's own options, which use half precision where the processor has it."""
    beyond_half: list[tuple[str, float]]
    """The ncnn layers whose results leave the range of float16, with their largest magnitude."""
    notes: list[str]


class Sample(NamedTuple):
    feeds: Arrays
    expected: Arrays


def verify(
    source: FilePath | Graph,
    converted: FilePath,
    *,
    data: FilePath | Mapping[str, Any] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    per_layer: bool = False,
    framework: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> Verification:
    """Compare a converted model with its source, which is a file or what `load` returned.

    `data` gives the inputs in the source's layout. With `framework` off, Keras is not tried.
    """
    graph = source if isinstance(source, Graph) else api.load(source)
    with verifier(graph, data, seed, framework, timeout) as session:
        return session.verify(Path(converted), tolerance, per_layer)


@contextmanager
def verifier(
    source: Graph,
    data: FilePath | Mapping[str, Any] | None = None,
    seed: int = 0,
    framework: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> Iterator[Verifier]:
    given = data if data is None or isinstance(data, Mapping) else feeding.load_feeds(Path(data))
    # The source has a process of its own, which a converted model cannot crash.
    with TemporaryDirectory() as scratch, Runner(timeout) as own, Runner(timeout) as runner:
        yield Verifier(Reference(source, own, Path(scratch), framework), runner, given, seed)


class Verifier:
    """Checks any number of conversions of one source, which it runs only once."""

    def __init__(
        self, reference: Reference, runner: Runner, given: Mapping[str, Any] | None, seed: int
    ) -> None:
        self.reference = reference
        self.runner = runner
        self.given = given
        self.seed = seed
        self._samples: list[Sample] = []
        self._wirings: list[Wiring] = []

    def matches(self, path: Path, tolerance: float) -> bool:
        try:
            return _error(self._compare(self._open(path), tolerance)[2]) <= tolerance
        except (RunError, MismatchError):
            return False

    def verify(self, path: Path, tolerance: float | None, per_layer: bool) -> Verification:
        converted = self._open(path)
        if tolerance is None:
            tolerance = FP16_TOLERANCE if converted.has_half_weights else FP32_TOLERANCE
        wiring, sample, outputs = self._compare(converted, tolerance)
        matches, notes = _error(outputs) <= tolerance, self._notes(converted, tolerance)
        layers: list[LayerCheck] = []
        if per_layer or not matches:
            try:
                layers = compare_layers(self.reference, converted, wiring, sample.feeds)
            except RunError as error:
                notes.append(f"the layers cannot be compared: {error.args[0]}")
        first = None if matches else first_divergence(layers, tolerance)
        if not matches and layers and not first and self.reference.name.startswith("Keras"):
            notes.append(
                "every layer agrees with nnconv's reading, so it is the reading that differs"
            )
        half = self._in_half_precision(converted, wiring, sample) if matches else (None, [])
        reference, runtime = self.reference.name, converted.runtime
        return Verification(
            matches, reference, runtime, tolerance, outputs, layers, first, *half, notes
        )

    def _open(self, path: Path) -> Converted:
        return open_converted(path, self.runner, self.reference.scratch)

    def _compare(
        self, converted: Converted, tolerance: float
    ) -> tuple[Wiring, Sample, list[OutputCheck]]:
        """The worst sample under the wiring that fits best."""
        source = self.reference.source
        candidates = wirings(source, converted)
        if not self._samples:
            self._samples = self._make_samples(fixed_sizes(source, converted, candidates[0]) or {})
        results = []
        for wiring in candidates:
            if results and fixed_sizes(source, converted, wiring) is None:
                break
            try:
                runs = [(wiring, s, _outputs(converted, wiring, s)) for s in self._samples]
            except RunError:
                if results:
                    break
                raise
            results.append(max(runs, key=lambda run: _error(run[2])))
            if _error(results[-1][2]) <= tolerance:
                return results[-1]
        return results[0]

    def _make_samples(self, known: Mapping[str, int]) -> list[Sample]:
        lifted, run = self.reference.lifted, self.reference.run
        if self.given is not None:
            feeds = feeding.given_feeds(lifted, self.given)
            return [Sample(feeds, run(feeds))]
        trials = {
            tuple(feeding.shapes_for(lifted, size, known)): None for size in feeding.FREE_SIZES
        }
        failures = []
        for shapes in trials:
            try:
                for bounds in feeding.RANGES:
                    drawn = islice(
                        feeding.seeded_feeds(lifted, list(shapes), bounds, self.seed), _SAMPLES
                    )
                    samples = [Sample(feeds, run(feeds)) for feeds in drawn]
                    if all(map(_is_finite, samples)):
                        break
                return samples
            except RunError as error:
                failures.append(error)
        raise RunError(
            f"the source does not run on made-up inputs; give some with --data ({failures[0]})"
        )

    def _notes(self, converted: Converted, tolerance: float) -> list[str]:
        notes = list(self.reference.notes)
        if self.reference.name == READING:
            notes.append("this reference cannot show a fault in how nnconv reads the source")
        if converted.target == "barracuda":
            notes.append(
                "Barracuda cannot run here, so nnconv read the file back and ran it as ONNX"
            )
        if not all(map(_is_finite, self._samples)):
            notes.append(
                "the check was weak: the source gives NaN or infinity, and those are left out"
            )
        first, last = self._samples[0].expected, self._samples[-1].expected
        if first is not last and all(
            difference(first[n], last[n]).error < 2 * tolerance for n in first
        ):
            notes.append("the check was weak: the outputs hardly depend on the input; try --data")
        return notes

    def _in_half_precision(
        self, converted: Converted, wiring: Wiring, sample: Sample
    ) -> tuple[float | None, list[tuple[str, float]]]:
        if converted.target != "ncnn":
            return None, []
        feeds = wiring.feeds(converted, sample.feeds)
        peaks = converted.run(feeds, list(converted.layers), peaks=True)
        beyond = {
            converted.layers[b]: float(peak) for b, peak in peaks.items() if peak > _LARGEST_HALF
        }
        return _error(_outputs(converted, wiring, sample, exact=False)), list(beyond.items())


def _outputs(
    converted: Converted, wiring: Wiring, sample: Sample, **options: Any
) -> list[OutputCheck]:
    names = [link.name for link in wiring.outputs]
    results = converted.run(wiring.feeds(converted, sample.feeds), names, **options)
    checks = []
    for link in wiring.outputs:
        want, got = (
            link.arranged(np.asarray(sample.expected[link.source_name])),
            np.asarray(results[link.name]),
        )
        if (
            got.squeeze().shape == want.squeeze().shape
        ):  # tools differ in the axes of size 1 they keep
            got = got.reshape(want.shape)
        checks.append(OutputCheck(link.source_name, difference(got, want), want, got))
    return checks


def _error(outputs: list[OutputCheck]) -> float:
    return max(check.difference.error for check in outputs)


def _is_finite(sample: Sample) -> bool:
    arrays = map(np.asarray, sample.expected.values())
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")
