"""Compares the tensors inside two models, to find the first layer that diverges."""

from __future__ import annotations

from typing import NamedTuple

from nnconv.ir import Graph, Node
from nnconv.verification.converted import Converted
from nnconv.verification.differences import Difference, difference_in_any_order
from nnconv.verification.matching import Wiring, plain
from nnconv.verification.reference import Reference
from nnconv.verification.runtime import Arrays

_JUMP = 20


class LayerCheck(NamedTuple):
    layer: str
    """The source layer that the converted layer stands for."""
    kind: str
    tensor: str
    covers: list[str]
    """Every source layer since the tensors compared before, such as those that were fused."""
    difference: Difference


def compare_layers(
    reference: Reference, converted: Converted, wiring: Wiring, feeds: Arrays
) -> list[LayerCheck]:
    wanted = reference.tensors(feeds)
    by_plain = {plain(name): name for name in wanted} | {f"{plain(n)}_blob": n for n in wanted}
    pairs = {blob: by_plain[plain(blob)] for blob in converted.layers if plain(blob) in by_plain}
    pairs |= {link.name: link.source_name for link in wiring.outputs}
    got = converted.tensors(wiring.feeds(converted, feeds), list(pairs))
    producers = _producers(reference.source)
    checked = {producers[name] for name in pairs.values() if name in producers}
    checks = []
    for blob in sorted(pairs, key={blob: i for i, blob in enumerate(converted.layers)}.get):  # type: ignore[arg-type]
        if (name := pairs[blob]) not in producers or name not in wanted:
            continue
        covered = _since(producers[name], checked)
        own = plain(converted.layers.get(blob, ""))
        layer = next((node for node in covered if plain(node.name) == own), producers[name])
        found = difference_in_any_order(got[blob], wanted[name])
        checks.append(LayerCheck(layer.name, layer.op.name, name, [n.name for n in covered], found))
    return checks


def _producers(source: Graph) -> dict[str, Node]:
    producers = {v.label.name: node for node in source for v in node.outputs if v.label}
    return producers | {
        p.source_name: v.producer for p, v in zip(source.output_ports, source.outputs)
    }


def _since(last: Node, checked: set[Node]) -> list[Node]:
    found, pending = {last: None}, [last]
    while pending:
        for value in pending.pop().inputs:
            node = value.producer
            if node.inputs and node not in checked and node not in found:
                found[node] = None
                pending.append(node)
    return sorted(found, key=lambda node: node.position)


def first_divergence(checks: list[LayerCheck], tolerance: float) -> LayerCheck | None:
    """A fault may start below the tolerance and grow, so a sudden jump counts too."""
    worst_so_far = 0.0
    for check in checks:
        error = check.difference.error
        if error > tolerance or (error > tolerance / 10 and error > _JUMP * worst_so_far):
            return check
        worst_so_far = max(worst_so_far, error)
    return None
