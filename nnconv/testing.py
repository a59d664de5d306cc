"""Helps the authors of plug-ins to test them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from difflib import unified_diff
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nnconv import api, formats, ops
from nnconv.api.sources import FilePath, Source
from nnconv.api.text import parse
from nnconv.errors import about
from nnconv.ir import Graph
from nnconv.ir.text.dump import Dump
from nnconv.ir.verifier import verify
from nnconv.passes.manager.registry import Passes
from nnconv.verification.check import verifier

__all__ = ["after_passes", "check_passes", "check_rewrite", "count_ops"]


def after_passes(text: str, passes: Passes, target: str = "ncnn", *, run: bool = True) -> str:
    """The brief text of a graph after the passes. With `run`, its numbers are checked too."""
    return Dump(_rewritten(text, passes, target, run), brief=True, types=False).text


def check_rewrite(
    before: str,
    passes: Passes,
    after: str | None = None,
    target: str = "ncnn",
    *,
    run: bool = True,
) -> None:
    """Raise AssertionError unless the passes turn one text into the other, or else leave it.

    The two may differ in the names of values, and in which ops are nested.
    """
    result = _rewritten(before, passes, target, run)
    with about("the expected text"):
        graphs = parse(after or before, target), result
    dumps = [Dump(graph, brief=True, types=False, names=False) for graph in graphs]
    expected, found = (dump.text.split("\n") for dump in dumps)
    if lines := list(unified_diff(expected, found, "expected", "found", lineterm="")):
        raise AssertionError("\n".join([f"the passes {passes!r} give another graph", *lines]))


def _rewritten(text: str, passes: Passes, target: str, run: bool) -> Graph:
    graph = parse(text, target)
    result = check_passes(graph, passes, target) if run else api.optimize(graph, passes, target)
    verify(result)
    return result


def check_passes(
    source: Source | Graph,
    passes: Passes,
    target: str = "ncnn",
    *,
    io_layout: str | None = None,
    ncnn_release: int | str | None = None,
    data: FilePath | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    framework: bool = False,
) -> Graph:
    """The graph after the passes. Raises AssertionError if the runtime then gives other numbers."""
    with api.opened(source) as model, TemporaryDirectory() as scratch:
        graph = api.optimize(model, passes, target, io_layout=io_layout, ncnn_release=ncnn_release)
        with verifier(model, data, framework=framework) as session:
            path = Path(scratch, f"model{formats.target_format(target).suffixes[0]}")
            api.save(graph, path)
            session.input_changes = graph.info.input_changes
            result = session.verify(path, tolerance, False)
    if not result.matches:
        name, found, *_ = max(result.outputs, key=lambda check: check.difference.error)
        first = result.first_divergence
        where = f"; the first layer that diverges is {first.layer!r}" if first else ""
        how = found.fault or f"an error of {found.error:.2g}"
        raise AssertionError(f"after the passes {passes!r}, output {name!r} has {how}{where}")
    return graph


def count_ops(graph: Graph) -> Counter[str]:
    """How often each op occurs. A layer and the activation fused into it both count."""
    nodes = (node for node in graph if node.inputs and node.outputs)
    return Counter(step.op.name for node in nodes for step in ops.steps_of(node) if step)
