"""Helps the authors of plug-ins to test them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nnconv import api, formats, ops
from nnconv.api.conversion import FilePath
from nnconv.ir import Graph
from nnconv.verification.check import verifier

__all__ = ["check_passes", "count_ops"]


def check_passes(
    source: FilePath | Graph,
    passes: str | Iterable[str],
    target: str = "ncnn",
    *,
    io_layout: str | None = None,
    data: FilePath | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    framework: bool = False,
) -> Graph:
    """The graph after the passes. Raises AssertionError if the runtime then gives other numbers."""
    model = source if isinstance(source, Graph) else api.load(source)
    graph = api.optimize(model, passes, target, io_layout=io_layout)
    with TemporaryDirectory() as scratch, verifier(model, data, framework=framework) as session:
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
