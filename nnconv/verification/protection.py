"""Finds by measurement the fewest layers that a phone must compute in float32."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from nnconv import api, formats
from nnconv.api.conversion import FilePath, check_computes_in_half
from nnconv.api.sources import Source
from nnconv.errors import MismatchError, about
from nnconv.formats.interface import Protection
from nnconv.formats.running.runner import DEFAULT_TIMEOUT
from nnconv.ir import Graph
from nnconv.passes.manager.registry import Passes
from nnconv.verification.check import HALF_TOLERANCE, checked_tolerance, verifier

_MARGIN = 2
"""Other inputs, and a real phone, round otherwise."""


def measure_protection(
    source: Source | Graph,
    data: FilePath | Mapping[str, Any],
    *,
    passes: Passes = "default",
    target: str = "ncnn",
    fp16: bool = False,
    keep_fp32: Iterable[str] = (),
    io_layout: str | None = None,
    ncnn_release: int | str | None = None,
    max_rewrites: int | None = None,
    half_tolerance: float = HALF_TOLERANCE,
    framework: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> Protection:
    """What to give as `protect` to a conversion with the same options."""
    check_computes_in_half(target, "a measured protection")
    aim = checked_tolerance(half_tolerance, may_be_infinite=True) / _MARGIN
    layers: dict[str, None] = {}

    def list_layers(step: str, graph: Graph) -> None:
        if step == "toposort":
            layers.update({node.name: None for node in graph if node.inputs and node.outputs})

    with (
        api.opened(source) as model,
        verifier(model, data, 0, framework, timeout) as session,
        about(model.info.name),
    ):
        graph = api.optimize(
            model,
            passes,
            target,
            data=session.given,
            io_layout=io_layout,
            ncnn_release=ncnn_release,
            max_rewrites=max_rewrites,
        )
        session.input_changes = graph.info.input_changes
        path = Path(
            session.reference.scratch, f"measured{formats.target_format(target).suffixes[0]}"
        )

        @cache
        def error(float32: frozenset[str], float32_sums: frozenset[str]) -> float:
            protect = Protection(float32, float32_sums)
            api.save(
                graph, path, fp16=fp16, keep_fp32=keep_fp32, protect=protect, observer=list_layers
            )
            return session.error_on_phone(path, half_tolerance)

        nothing: frozenset[str] = frozenset()
        if error(nothing, nothing) <= aim:
            return Protection()
        everything = frozenset(layers)
        if (least := error(everything, nothing)) > half_tolerance:
            raise MismatchError(f"even in float32 its error is {least:.2g}; --verify shows where")
        wide = _fewest(list(layers), lambda names: error(names, everything - names), aim * 0.7)
        others = [name for name in layers if name not in wide]
        return Protection(wide, _fewest(others, lambda names: error(wide, names), aim))


def _fewest(
    names: Sequence[str], error: Callable[[frozenset[str]], float], aim: float
) -> frozenset[str]:
    """Those to protect: ranked by the error that each causes alone, and then as few as will do."""
    everything = frozenset(names)
    if error(frozenset()) <= aim:
        return frozenset()
    least = error(everything)

    def harms(group: Sequence[str]) -> Iterator[tuple[float, str]]:
        harm = error(everything - {*group})
        if len(group) < 2 or harm <= least + aim / 4:
            yield from ((least + (harm - least) / len(group), name) for name in group)
        else:
            yield from harms(group[: len(group) // 2])
            yield from harms(group[len(group) // 2 :])

    ranked = [name for _, name in sorted(harms(names), key=lambda pair: -pair[0])]
    count = bisect_left(range(len(ranked)), True, key=lambda n: error(frozenset(ranked[:n])) <= aim)
    return frozenset(ranked[:count])
