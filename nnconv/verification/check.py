"""`verify`: runs both models on the same inputs and compares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from nnconv import api, formats
from nnconv.api.conversion import FilePath
from nnconv.api.shorthands import prepared_data
from nnconv.api.sources import Source
from nnconv.data import Data, DataSource
from nnconv.errors import MismatchError, ModelError, OptionError, RunError, UnsupportedError
from nnconv.formats.running.runner import DEFAULT_TIMEOUT, Runner
from nnconv.formats.text.lift.lifting import as_source
from nnconv.ir import Graph
from nnconv.passes.manager.registry import Passes
from nnconv.verification.converted import Converted
from nnconv.verification.judge import Judge, OutputCheck, worst_error
from nnconv.verification.layers import LayerCheck, compare_layers, first_divergence
from nnconv.verification.matching import Wiring, fixed_sizes, wirings
from nnconv.verification.quantised import QUANTISED_TOLERANCE, pooled, rounds_differently
from nnconv.verification.reference import Reference
from nnconv.verification.samples import Sample, made_up_samples, sampled

FP32_TOLERANCE = 1e-3
HALF_TOLERANCE = 5e-2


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
    """Under the runtime's own options, which use half precision where the processor has it."""
    beyond_half: list[tuple[str, float]]
    """The float16 layers that give or read numbers beyond it, with their largest magnitude."""
    notes: list[str]
    on_phone: Verification | None = None
    """The same check in simulated float16. `matches` needs this one to match too."""


class Trial(NamedTuple):
    """A converted model that has run."""

    error: float
    tolerance: float
    input_shapes: dict[str, tuple[int, ...]]
    """Of the sample that it is timed on, in the source's layout."""
    time: Callable[[], float]
    """Measures the seconds of one inference."""
    profile: Callable[[int], dict[str, Any]]
    """`Runner.profile`, for a number of rounds."""


def default_tolerance(fp16: bool, is_rounded: bool = False) -> float:
    if is_rounded:
        return QUANTISED_TOLERANCE
    return HALF_TOLERANCE if fp16 else FP32_TOLERANCE


def checked_tolerance(tolerance: float, may_be_infinite: bool = False) -> float:
    if not tolerance >= 0 or (tolerance == np.inf and not may_be_infinite):
        raise OptionError(f"the tolerance must be a number from 0 up, not {tolerance:g}")
    return tolerance


def verify(
    source: Source | Graph,
    converted: FilePath,
    *,
    data: DataSource | Data | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    half_tolerance: float | None = None,
    per_layer: bool = False,
    framework: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    passes: Passes | None = None,
) -> Verification:
    """Compare a converted model with its source, which is what `load` takes or returns.

    `data` gives the inputs in the source's layout. With `framework` off, the source's is not tried.
    `passes` are those of the conversion, which matter only if one of them redefines an input.
    """
    with api.opened(source) as graph, verifier(graph, data, seed, framework, timeout) as session:
        if passes is not None:
            session.follow(passes, Path(converted))
        return session.verify(Path(converted), tolerance, per_layer, half_tolerance)


@contextmanager
def verifier(
    source: Graph,
    data: DataSource | Data | None = None,
    seed: int = 0,
    framework: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> Iterator[Verifier]:
    given = None if data is None else prepared_data(data)
    source = as_source(source)
    # The source has a process of its own, which a converted model cannot crash.
    with TemporaryDirectory() as scratch, Runner(timeout) as own, Runner(timeout) as runner:
        own.start(formats.INTERCHANGE.runtime)
        runner.start()
        yield Verifier(Reference(source, own, Path(scratch), framework), runner, given, seed)


class Verifier:
    """Checks any number of conversions of one source, which it runs only once."""

    def __init__(self, reference: Reference, runner: Runner, given: Data | None, seed: int) -> None:
        self.reference = reference
        self.runner = runner
        self.given = given
        self.seed = seed
        self.input_changes = reference.source.info.input_changes
        """Those of the graph whose file is checked next."""
        self._wiring: Wiring | None = None
        self._judge: Judge | None = None
        """Made with the first conversion, whose fixed sizes the samples need."""

    def follow(self, passes: Passes, path: Path) -> None:
        """Feed the model at `path` as the passes that made it ask."""
        target = formats.target_name(path)
        graph = api.optimize(self.reference.source, passes, target, data=self.given)
        self.input_changes = graph.info.input_changes

    def matches(self, path: Path, tolerance: float) -> bool:
        try:
            return worst_error(self._compare(self._open(path), tolerance)[2]) <= tolerance
        except (RunError, MismatchError):
            return False

    @property
    def has_run_source(self) -> bool:
        return self._judge is not None

    def trial(self, path: Path, tolerance: float | None, fp16: bool, threads: int) -> Trial:
        """Check a model, and get it ready for timing."""
        converted = self._open(path)
        tolerance = tolerance or default_tolerance(fp16, converted.is_rounded)
        wiring, _, outputs = self._compare(converted, tolerance)
        # Samples differ in size, so every model is timed on the same one.
        sample = self._judge_for(converted, wiring).samples[0].feeds
        job = (
            converted.runtime.as_in_an_app(threads),
            path,
            wiring.feeds(converted, sample),
            [link.name for link in wiring.outputs],
        )
        return Trial(
            worst_error(outputs),
            tolerance,
            {name: array.shape for name, array in sample.items()},
            partial(self.runner.time, *job),
            partial(self.runner.profile, *job),
        )

    def error_on_phone(self, path: Path, tolerance: float) -> float:
        """For conversions that differ only in their feature masks."""
        converted = self._open(path)
        self._wiring = self._wiring or self._compare(converted, tolerance)[0]
        return worst_error(self._compare(converted.on_phone(), tolerance, self._wiring)[2])

    def verify(
        self,
        path: Path,
        tolerance: float | None,
        per_layer: bool,
        half_tolerance: float | None = None,
    ) -> Verification:
        converted = self._open(path)
        if tolerance is None:
            tolerance = default_tolerance(converted.contents.has_half_weights, converted.is_rounded)
        if half_tolerance is None:
            half_tolerance = max(tolerance, HALF_TOLERANCE)
        checked_tolerance(half_tolerance, may_be_infinite=True)
        result, wiring = self._verified(converted, checked_tolerance(tolerance), per_layer)
        if converted.is_rounded:
            result.notes.append("for a quantised model, the error is a relative root mean square")
            if not result.matches and self.given is None:
                result.notes.append("made-up inputs may leave its calibrated ranges; try --data")
        elif not result.matches and converted.contents.has_half_weights:
            result.notes.append(
                "its weights are in half precision; verify without --fp16 to rule that out"
            )
        if not result.matches or not converted.runtime.phone or half_tolerance == np.inf:
            return result
        return self._with_half_precision(result, converted, wiring, half_tolerance)

    def _with_half_precision(
        self, result: Verification, converted: Converted, wiring: Wiring, tolerance: float
    ) -> Verification:
        judge = self._judge_for(converted, wiring)
        sample = judge.samples[0]
        try:
            here = judge.outputs(converted.as_in_an_app(), wiring, sample)
        except RunError as error:
            raise RunError(f"{converted.path}: under its default options {error.args[0]}") from None
        here = pooled([here]) if converted.is_rounded else here
        result = result._replace(default_options_error=worst_error(here))
        try:
            simulated = converted.on_phone()
            on_phone, _ = self._verified(simulated, tolerance, False, wiring)
        except (ModelError, UnsupportedError) as error:  # a runtime may read what nnconv cannot
            result.notes.append(f"the check was weak: a phone cannot be simulated: {error.args[0]}")
            return result
        feeds = [wiring.feeds(converted, each.feeds) for each in judge.samples]
        beyond = simulated.phone.beyond_half(feeds, list(converted.contents.layers))
        return result._replace(matches=on_phone.matches, beyond_half=beyond, on_phone=on_phone)

    def _verified(
        self, converted: Converted, tolerance: float, per_layer: bool, known: Wiring | None = None
    ) -> tuple[Verification, Wiring]:
        try:
            wiring, sample, outputs = self._compare(converted, tolerance, known)
        except RunError as error:
            if not known and (first := self._first_before_failure(converted, tolerance, error)):
                where = f"The first layer that diverges is {first.layer!r} ({first.kind})."
                error.args = (f"{error.args[0]}. {where}",)
            raise
        judge = self._judge_for(converted, wiring)
        matches, notes = worst_error(outputs) <= tolerance, judge.notes(converted, tolerance)
        if ties := sum(check.ties for check in outputs):
            notes.append(f"{ties} values lie at a tie or step, where either side counts as right")
        layers: list[LayerCheck] = []
        if per_layer or not matches:
            try:
                failed = () if matches else outputs
                layers = compare_layers(self.reference, converted, wiring, sample.feeds, failed)
            except (RunError, UnsupportedError) as error:
                notes.append(f"the layers cannot be compared: {error.args[0]}")
        first = None if matches else first_divergence(layers, tolerance)
        if not matches and layers and not first and self.reference.framework:
            notes.append(
                "every layer agrees with nnconv's reading, so it is the reading that differs"
            )
        reference, runtime = self.reference.name, converted.runtime.package
        found = matches, reference, runtime, tolerance, outputs, layers, first
        return Verification(*found, None, [], notes), wiring

    def _first_before_failure(
        self, converted: Converted, tolerance: float, error: RunError
    ) -> LayerCheck | None:
        if not self._judge or "it hung" in error.args[0]:  # each trial would hang as long
            return None
        wiring = wirings(self.reference.source, converted)[0]
        try:
            layers = compare_layers(self.reference, converted, wiring, self._judge.samples[0].feeds)
        except (RunError, UnsupportedError):
            return None
        return first_divergence(layers, tolerance)

    def _open(self, path: Path) -> Converted:
        converted = Converted(path, self.runner, self.reference.scratch)
        converted.input_changes = self.input_changes
        converted.is_rounded = rounds_differently(self.reference.source, converted)
        self.runner.preload(converted.runtime, converted.path)
        return converted

    def _compare(
        self, converted: Converted, tolerance: float, known: Wiring | None = None
    ) -> tuple[Wiring, Sample, list[OutputCheck]]:
        """The worst sample under the wiring that fits best."""
        source = self.reference.source
        candidates = [known] if known else wirings(source, converted)
        judge = self._judge_for(converted, candidates[0])
        results: list[tuple[Wiring, Sample, list[OutputCheck]]] = []
        for wiring in candidates:
            if results and fixed_sizes(source, converted, wiring) is None:
                break
            try:
                runs = [
                    (wiring, s, judge.judged(converted, wiring, s, tolerance))
                    for s in judge.samples
                ]
            except RunError:
                if results:
                    break
                raise
            _, sample, outputs = max(runs, key=lambda run: worst_error(run[2]))
            if converted.is_rounded:
                outputs = pooled([run[2] for run in runs])
            results.append((wiring, sample, outputs))
            if worst_error(results[-1][2]) <= tolerance:
                return results[-1]
        return results[0]

    def _judge_for(self, converted: Converted, wiring: Wiring) -> Judge:
        if self._judge is None:
            reference = self.reference
            if self.given is None:
                known = fixed_sizes(reference.source, converted, wiring) or {}
                samples = made_up_samples(reference, known, self.seed)
            else:
                one_by_one = formats.target(converted.format.name).single_sample
                each = self.given.samples(reference.lifted, one_by_one)
                samples = [sampled(reference, feeds) for feeds in each]
            self._judge = Judge(reference, samples)
        return self._judge
