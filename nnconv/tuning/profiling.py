"""`profile`: the measured time of a converted model's layers, by their names in the source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from nnconv import api, formats
from nnconv.api.sources import FilePath, Source
from nnconv.errors import OptionError
from nnconv.formats.running.runner import DEFAULT_TIMEOUT
from nnconv.ir import Graph, Node, Origin, Value
from nnconv.passes.manager.registry import Passes, listed_passes
from nnconv.tuning.latency import Latency, summary
from nnconv.tuning.results import as_csv, as_json, finite, latency_record
from nnconv.tuning.workbench import Settings, load_plugins, opened, workbench

_USUAL_GAP = 0.2
_NO_LAYER = Origin(0, "(no source layer)", "")


class LayerTime(NamedTuple):
    name: str
    """The source layer."""
    kind: str
    runs_as: list[str]
    """The kinds of the runtime's steps that compute it, the slowest first."""
    covers: list[str]
    """Other source layers that are fused into those steps."""
    latency: Latency
    multiply_adds: int | None


class Profile(NamedTuple):
    layers: list[LayerTime]
    """The slowest first."""
    whole: Latency
    """Of the whole model, from runs in which no layer is timed."""
    processor_time: float
    """The mean of those runs over all threads, without the time lost to other processes."""
    runtime: str
    rounds: int
    input_shapes: dict[str, tuple[int, ...]]
    error: float
    notes: list[str]

    @property
    def layer_sum(self) -> float:
        """The sum of the layers' medians, in seconds."""
        return sum(layer.latency.median for layer in self.layers)

    def to_json(self) -> str:
        changed = {
            "layers": list(map(_record, self.layers)),
            "whole": latency_record(self.whole),
            "error": finite(self.error),
            "processor_time_ms": self.processor_time * 1e3,
            "layer_sum_ms": self.layer_sum * 1e3,
        }
        fields = self._asdict() | changed
        del fields["processor_time"]
        return as_json(fields)

    def to_csv(self) -> str:
        return as_csv(map(_record, self.layers))


def _record(layer: LayerTime) -> dict[str, Any]:
    fields = layer._asdict()
    del fields["latency"]
    return fields | latency_record(layer.latency)


def profile(
    source: Source | Graph,
    passes: Passes = "default",
    *,
    target: str = "ncnn",
    fp16: bool = False,
    rounds: int = 15,
    threads: int = 1,
    plugin: FilePath | Sequence[FilePath] = (),
    data: FilePath | Mapping[str, Any] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], None] | None = None,
    **reading: Any,
) -> Profile:
    """Convert a model, and time its layers. Further keywords, such as `outputs`, go to `load`."""
    load_plugins(plugin)
    settings = Settings(target, fp16, rounds, threads, data, seed, tolerance, timeout, progress)
    settings.check()
    if (tensor_names := settings.runtime.tensor_names) is None:
        able = [own.name for own in formats.targets() if own.runtime and own.runtime.tensor_names]
        listed = formats.listed(able, "and")
        raise OptionError(f"only the layers of {listed} models can be timed, not {target!r}")
    passes = listed_passes(passes)
    api.pipeline_steps(target, passes)  # an unknown pass should not wait for the model
    with opened(source, reading) as graph, workbench(graph, settings) as bench:
        settings.say("converting")
        compiled = bench.save(bench.optimize(passes))
        trial = bench.try_out(compiled)
        settings.say("timing the layers")
        found = trial.profile(rounds)
        work = bench.multiply_adds(compiled.optimised)
    values = {name: value for value, name in tensor_names(compiled.lowered).items()}
    layers = sorted(_by_layer(found["steps"], values, work), key=lambda own: -own.latency.median)
    package, whole = settings.runtime.package, summary(found["whole"])
    measured = layers, whole, found["processor_time"]
    result = Profile(*measured, package, rounds, trial.input_shapes, trial.error, [])
    if trial.error > trial.tolerance:
        result.notes.append(f"it does not match its source: its error is {trial.error:.2g}")
    if layers and result.layer_sum < (1 - _USUAL_GAP) * median(found["stepped"]):
        result.notes.append("other work interrupted the runs, which slows a whole run most")
    elif result.layer_sum < (1 - _USUAL_GAP) * whole.median:
        result.notes.append("much of the time is spent outside the layers, or lost to other work")
    elif result.layer_sum > (1 + _USUAL_GAP) * whole.median:
        result.notes.append("timing a layer takes time too, so short layers seem too slow")
    return result


def _by_layer(
    steps: Sequence[tuple[str, list[str], list[float]]],
    values: Mapping[str, Value],
    work: Mapping[Origin, int | None],
) -> Iterator[LayerTime]:
    """A runtime may fuse the file's layers, so a step stands for all since the steps before it."""
    made = [[values[name].producer for name in names if name in values] for _, names, _ in steps]
    ends = {node for nodes in made for node in nodes}
    kinds: dict[Origin, dict[str, float]] = defaultdict(dict)
    times: dict[Origin, list[list[float]]] = defaultdict(list)
    covered: dict[Origin, list[Origin]] = defaultdict(list)
    for (kind, _, samples), last in zip(steps, made):
        nodes = _fused_into(last, ends)
        owner = _owner(nodes, work)
        kinds[owner][kind] = kinds[owner].get(kind, 0) + median(samples)
        times[owner].append(samples)
        covered[owner] += [origin for node in nodes for origin in node.origins]
    counted = set(times)
    for owner, own in times.items():
        others = [origin for origin in sorted(set(covered[owner])) if origin not in times]
        counts = [work.get(origin, 0) for origin in {owner, *(set(others) - counted)}]
        counted.update(others)
        yield LayerTime(
            owner.name,
            owner.kind,
            sorted(kinds[owner], key=kinds[owner].__getitem__, reverse=True),
            [origin.name for origin in others],
            summary([sum(turn) for turn in zip(*own)]),
            None if None in counts else sum(filter(None, counts)),
        )


def _fused_into(last: Sequence[Node], ends: Collection[Node]) -> list[Node]:
    """The nodes back to those that end other steps, the last first."""
    found, pending = dict.fromkeys(last), list(last)
    while pending:
        for value in pending.pop().inputs:
            node = value.producer
            if node.inputs and node not in ends and node not in found:
                found[node] = None
                pending.append(node)
    return list(found)


def _owner(nodes: Sequence[Node], work: Mapping[Origin, int | None]) -> Origin:
    """The source layer with the most multiply-adds, or else the last."""
    origins = [node.origins[0] for node in nodes if node.origins]
    return max(origins, key=lambda origin: work.get(origin) or 0, default=_NO_LAYER)
