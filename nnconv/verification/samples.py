"""Chooses inputs on which the source runs, stays finite and shows that it depends on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nnconv.errors import RunError
from nnconv.formats.interface import Arrays
from nnconv.ir import Graph, Node, Trait
from nnconv.rewrite.walks import downstream
from nnconv.verification import feeds as feeding
from nnconv.verification.differences import difference
from nnconv.verification.reference import Reference
from nnconv.verification.steps import decoder_steps

_SAMPLES = 2
_NUDGES = 4
_LEAST_RESPONSE = 2e-3
_STEPS = {"ArgMax", "ArgMin", "TopK", "Hardmax", "Floor", "Ceil", "Round", "Trunc", "Sign"}
_STEPS |= {"Mod", "FMod", "FloorDiv", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_DRAWS = {"RandomNormalLike", "RandomUniformLike", "Bernoulli"}


class Sample(NamedTuple):
    feeds: Arrays
    expected: Arrays


def as_array(result: Any) -> Any:
    """A sequence of tensors becomes the shape and the values of each, end to end."""
    if isinstance(result, list) and result and isinstance(result[0], np.ndarray):
        return np.concatenate([part.ravel() for x in result for part in (np.array(x.shape), x)])
    return np.asarray(result)


def sampled(reference: Reference, feeds: Arrays) -> Sample:
    return Sample(feeds, {name: as_array(x) for name, x in reference.run(feeds).items()})


def finite_share(samples: list[Sample]) -> float:
    """Of the output that has the most NaN and infinity."""
    arrays = [x for sample in samples for x in sample.expected.values() if x.dtype.kind == "f"]
    return min((float(np.isfinite(x).mean()) for x in arrays if x.size), default=1.0)


def response(samples: list[Sample]) -> float:
    """How far the outputs move from one sample to another."""
    first, last = samples[0].expected, samples[-1].expected
    return max(difference(first[name], last[name]).error for name in first)


def made_up_samples(reference: Reference, known: Mapping[str, int], seed: int) -> list[Sample]:
    """`known` has the free sizes that the converted model fixes."""
    lifted, failures = reference.lifted, []
    if lifted.info.decoder and not _fixes_a_past(lifted, known):
        try:
            return [Sample(*step) for step in decoder_steps(lifted, seed, reference.run)]
        except RunError as error:
            if reference.runner.has_died:
                raise
            reason = error.args[0][:160]
            reference.notes.append(f"the check was weak: no steps from an empty cache ({reason})")
    trials = [tuple(feeding.shapes_for(lifted, size, known)) for size in feeding.FREE_SIZES]
    for shapes in dict.fromkeys(trials):
        found: list[list[Sample]] = []
        for bounds in feeding.ranges_for(lifted):
            drawn = islice(feeding.seeded_feeds(lifted, list(shapes), bounds, seed), _SAMPLES)
            try:
                found.append([sampled(reference, feeds) for feeds in drawn])
            except RunError as error:
                if reference.runner.has_died:
                    raise
                failures.append(error)
                continue
            if finite_share(found[-1]) == 1 and response(found[-1]) >= _LEAST_RESPONSE:
                return found[-1]
        if found:
            return max(found, key=finite_share)
    failure = RunError(
        f"it does not run on made-up inputs; give some with --data ({failures[0].args[0]})"
    )
    failure.path = reference.source.info.name
    raise failure


def _fixes_a_past(lifted: Graph, known: Mapping[str, int]) -> bool:
    shapes = {port.source_name: x.shape for port, x in zip(lifted.input_ports, lifted.inputs)}
    growing = [(past, axis) for past, _, axis in lifted.info.caches or () if axis is not None]
    return any(str(shapes[past][axis]) in known for past, axis in growing)


def nudged(reference: Reference, sample: Sample, size: float) -> Iterator[Sample]:
    """Samples whose inputs differ by about as much as rounding moves an inner value."""
    random = np.random.default_rng(0)
    for _ in range(_NUDGES):
        noise = {n: size * random.normal(size=x.shape) for n, x in sample.feeds.items()}
        drift = size * random.normal()  # noise alone would average out in a sum
        for sign in (1, -1):
            feeds = {
                n: np.array(x * (1 + sign * (noise[n] + drift)), x.dtype)
                if x.dtype.kind == "f"
                else x
                for n, x in sample.feeds.items()
            }
            yield sampled(reference, feeds)


def random_outputs(lifted: Graph) -> set[str]:
    draws = (n for n in lifted if Trait.RANDOM in n.op.traits or n.op.name in _DRAWS)
    return _outputs_after(lifted, draws)


def stepped_outputs(lifted: Graph) -> set[str]:
    """Those that can jump when a float moves a little."""

    def is_step(node: Node) -> bool:
        if node.op.name not in _STEPS and node.op.name != "Cast":
            return False
        before, after = node.inputs[0].type.dtype, node.outputs[0].type.dtype
        if before is None or after is None or before.kind != "f":
            return False
        return node.op.name in _STEPS or after.kind != "f"

    return _outputs_after(lifted, filter(is_step, lifted))


def _outputs_after(graph: Graph, nodes: Iterable[Node]) -> set[str]:
    reached = downstream(graph, nodes)
    pairs = zip(graph.outputs, graph.output_ports)
    return {port.source_name for value, port in pairs if value.producer in reached}
