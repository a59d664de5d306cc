"""Compares the tensors inside two models, to find the first layer that diverges."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from math import inf, nan
from typing import Any, NamedTuple

from nnconv.formats.interface import Arrays
from nnconv.ir import Graph, Node
from nnconv.rewrite.walks import reachable
from nnconv.verification.converted import Converted
from nnconv.verification.differences import Difference, difference, in_closest_order, is_comparable
from nnconv.verification.judge import OutputCheck, worst_error
from nnconv.verification.makeup import unknown_makeup
from nnconv.verification.matching import Wiring, plain
from nnconv.verification.reference import Reference
from nnconv.verification.scales import HALF, scales

_NOISE = 0.01
"""The share of the tolerance that rounding alone explains."""
_HIDDEN = 4
_MOST_FUSED = 4
_CLEAR_MATCH = 0.05
_FAILS = Difference(inf, inf, nan, "the runtime cannot compute it")
_REORDERED = ("Flatten", "Reshape")  # the weights after them may have absorbed a transpose


class LayerCheck(NamedTuple):
    layer: str
    """The source layer that the converted layer stands for."""
    kind: str
    tensor: str
    covers: list[str]
    """Every source layer since the tensors compared before, such as those that were fused."""
    difference: Difference
    follows: list[str]
    """The compared tensors that it is computed from."""


class _Pair(NamedTuple):
    blob: str
    tensor: str
    difference: Difference


def compare_layers(
    reference: Reference,
    converted: Converted,
    wiring: Wiring,
    feeds: Arrays,
    outputs: Sequence[OutputCheck] = (),
) -> list[LayerCheck]:
    """In running order. If the converted model fails, they end where it does.

    `outputs` are those of a mismatch. If it lies in small values, layers are compared by channel.
    """
    wanted = reference.tensors(feeds)
    producers = {n: node for n, node in _producers(reference.source).items() if n in wanted}
    by_plain = {f"{plain(n)}_blob": n for n in producers} | {plain(n): n for n in producers}
    named = {
        blob: by_plain[plain(blob)] for blob in converted.contents.layers if plain(blob) in by_plain
    }
    named |= {link.name: link.source_name for link in wiring.outputs}
    named = {blob: name for blob, name in named.items() if name in producers}
    blobs = list(dict.fromkeys([*converted.contents.layers, *named]))
    got = converted.tensors(wiring.feeds(converted, feeds), blobs)

    judged = {(link.name, out.name): out.difference for link, out in zip(wiring.outputs, outputs)}
    is_hidden = _is_hidden(outputs)

    def pair(blob: str, name: str) -> _Pair:
        if blob not in got:
            return _Pair(blob, name, _FAILS)
        if (blob, name) in judged and not judged[blob, name].fault:
            return _Pair(blob, name, judged[blob, name])
        measure = _by_channel if is_hidden else difference
        return _Pair(blob, name, measure(*in_closest_order(got[blob], wanted[name])))

    def attributed(pairs: list[_Pair]) -> Iterator[tuple[Node, list[Node], _Pair, list[str]]]:
        checked = {producers[each.tensor]: each.tensor for each in pairs}
        for each in pairs:
            last = producers[each.tensor]
            covered, follows = _since(last, checked)
            names = {plain(node.name): node for node in covered}
            own = (
                names[n] for n in _stems(converted.contents.layers.get(each.blob, "")) if n in names
            )
            yield next(own, last), covered, each, follows

    def doubt(owner: str, guess: _Pair) -> tuple[bool, float]:
        """Where "conv_1" is a source layer, only a clear match makes it a part of "conv"."""
        layer, error = plain(converted.contents.layers[guess.blob]), guess.difference.error
        return layer != owner and layer in layers and error > _CLEAR_MATCH, error

    layers = {plain(node.name) for node in reference.source}
    pairs = [pair(blob, name) for blob, name in named.items()]
    taken = {producers[name] for name in named.values()} | {n for n, *_ in attributed(pairs)}
    # A tensor without a source name is paired by its values, with what its layer may compute.
    for node, own in _unnamed(reference.source, converted, named).items():
        if node not in taken and node.op.name not in _REORDERED:
            names = [name for name in _fusable(node, taken) if name in producers]
            guesses = [pair(blob, name) for blob in own for name in names]
            pairs += sorted(guesses, key=partial(doubt, plain(node.name)))[:1]

    order = {blob: index for index, blob in enumerate(blobs)}
    pairs.sort(key=lambda each: order[each.blob])
    checks = []
    for node, covered, (blob, name, found), follows in attributed(pairs):
        covers = [each.name for each in covered]
        checks.append(LayerCheck(node.name, node.op.name, name, covers, found, follows))
        if blob not in got:
            break
    return checks


def _is_hidden(outputs: Sequence[OutputCheck]) -> bool:
    """Whether large values would hide the outputs' error."""
    wholes = [difference(check.got, check.expected).error for check in outputs]
    return bool(outputs) and worst_error(outputs) > _HIDDEN * max(wholes)


def _by_channel(got: Any, want: Any) -> Difference:
    if not is_comparable(got, want):
        return difference(got, want)
    # The wider floors, since the rounding in a nearly dead inner channel is no lead.
    return difference(got, want, scales(unknown_makeup(want.ndim), want, HALF))


def _stems(layer: str) -> tuple[str, str]:
    """A converted layer's name, and the same without a number that made it unique."""
    return plain(layer), re.sub(r"_\d+$", "", plain(layer))


def _unnamed(source: Graph, converted: Converted, named: Collection[str]) -> dict[Node, list[str]]:
    """The tensors without a source name, by the source layer that their layer is named after."""
    present = set(map(plain, converted.contents.layers.values()))
    nodes = {plain(node.name): node for node in source if node.inputs and node.outputs}
    found: dict[Node, list[str]] = {}
    for blob, layer in converted.contents.layers.items():
        for name in dict.fromkeys(_stems(layer)):
            if blob not in named and name in nodes and name in present:
                found.setdefault(nodes[name], []).append(blob)
    return found


def _fusable(node: Node, taken: Collection[Node]) -> Iterator[str]:
    """A layer's result, and those of the layers after it that may have become part of it."""
    for _ in range(_MOST_FUSED):
        value = node.outputs[0]
        if value.label:
            yield value.label.name
        if len(value.uses) != 1:
            return
        node = next(iter(value.uses))[0]
        if node in taken or not node.outputs:
            return


def _producers(source: Graph) -> dict[str, Node]:
    producers = {v.label.name: node for node in source for v in node.outputs if v.label}
    return producers | {
        p.source_name: v.producer for p, v in zip(source.output_ports, source.outputs)
    }


def _since(last: Node, checked: dict[Node, str]) -> tuple[list[Node], list[str]]:
    """The layers back to the nearest compared tensors, and those tensors."""

    def unchecked_sources(node: Node) -> list[Node]:
        return [x.producer for x in node.inputs if x.producer.inputs and x.producer not in checked]

    found = reachable([last], unchecked_sources)
    follows = [checked[x.producer] for node in found for x in node.inputs if x.producer in checked]
    return sorted(found, key=lambda node: node.position), list(dict.fromkeys(follows))


def first_divergence(checks: list[LayerCheck], tolerance: float) -> LayerCheck | None:
    """Where the error that passes the tolerance arose, which may be well below it."""
    noise = max(tolerance * _NOISE, 1e-30)
    worst_after: dict[str, float] = {}
    for check in checks:
        for name in check.follows:
            worst_after[name] = max(worst_after.get(name, 0), check.difference.error)
    # A difference that is gone one layer later is another form of the tensor, and no fault.
    lasting = [
        check
        for check in checks
        if check.difference.error <= tolerance or worst_after.get(check.tensor, inf) > noise
    ]
    earlier: dict[str, LayerCheck] = {}
    for check in lasting:
        if check.difference.error > tolerance:
            return max(_jumps(check, earlier, noise), key=lambda jump: jump[0])[1]
        earlier.setdefault(check.tensor, check)
    return None


def _jumps(
    check: LayerCheck | None, earlier: dict[str, LayerCheck], noise: float
) -> Iterator[tuple[float, LayerCheck]]:
    """By how much each layer raises the error, back along the path where it is largest."""
    while check:
        inputs = [earlier.pop(name) for name in check.follows if name in earlier]
        worst = max(inputs, key=lambda each: each.difference.error, default=None)
        before = worst.difference.error if worst else 0
        yield check.difference.error / max(before, noise), check
        check = worst if before > noise else None
