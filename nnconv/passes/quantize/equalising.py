"""`equalise`: divides a tensor's channels by ratios, and multiplies its readers' weights by them.

A channel with a small range then keeps more digits, and the weights that read it keep fewer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nnconv import Graph, Node, Rewriter, Value, ops
from nnconv.passes.quantize.plan import (
    Array,
    Plan,
    grouped_weight,
    kernel_shape,
    numbers,
    plan_of,
)
from nnconv.passes.quantize.statistics import Statistics

_POWERS = (0.0, 0.3, 0.5, 0.65, 0.8, 0.9)
_HEADROOMS = (1.0, 1.2, 1.5, 2.0)
_SMALLEST_RATIO = 1e-3
_LEFT_BY_FEEDBACK = 0.5
"""The share of the weights' noise that remains after `round-weights`."""


def equalise_channels(graph: Graph) -> None:
    plan = plan_of(graph)
    plan.rounded.clear()
    readers: dict[Value, list[Node]] = {}
    for layer in plan.layers:
        readers.setdefault(layer.inputs[0], []).append(layer)
    for x, layers in readers.items():
        statistics = plan.statistics[x]
        if not statistics.peak.any():
            continue
        is_folded = not plan.support.channel_scales and _can_fold(x, layers, plan)
        noise = _Noise(plan, statistics, layers)
        if is_folded or plan.support.channel_scales:
            choices = list(noise.choices(is_clipped=is_folded and _giver(x)[1] is ops.Clip))
        else:
            choices = [(0.0, np.ones_like(statistics.peak))]
        _, headroom, ratios = min((noise.least(*own) for own in choices), key=lambda own: own[0])
        statistics.headroom = headroom
        if is_folded:
            _fold(graph, plan, x, ratios)
        else:
            statistics.ratios = ratios


class _Noise:
    """Predicts the squared error that quantising a tensor and its readers adds to their results."""

    def __init__(self, plan: Plan, statistics: Statistics, layers: Sequence[Node]) -> None:
        self._statistics, self._largest_weight = statistics, plan.support.largest_weight
        self._levels = 255 if plan.support.zero_points and not statistics.low.any() else 127
        weights = [grouped_weight(layer) for layer in layers]
        self._weight_peaks = [(np.abs(own).max(3), own.shape[3]) for own in weights]
        self._gains = sum(np.square(own).sum((1, 3)).ravel() for own in weights)
        self._floor = np.median(statistics.peak[statistics.peak > 0]) / 8

    def choices(self, is_clipped: bool) -> Iterator[tuple[float, Array]]:
        """Powers of the channels' peaks, with and without the opposite for their weights."""
        peaks = np.maximum(self._statistics.peak, self._floor)
        read = np.max([own.max(1).ravel() for own, _ in self._weight_peaks], 0)
        read = np.maximum(read, read.max() * _SMALLEST_RATIO or 1)
        for power in _POWERS:
            plain = peaks**power
            for ratios in [plain] if is_clipped else [plain, plain / read ** (1 - power)]:
                yield power, np.maximum(ratios / ratios.max(), _SMALLEST_RATIO)

    def least(self, power: float, ratios: Array) -> tuple[float, float, Array]:
        """The error with the best headroom, that headroom, and the ratios."""
        own = self._statistics
        limits = ratios * (own.peak / ratios).max()
        rounding = (np.square(limits / self._levels) * own.nonzero_share * self._gains).sum() / 12
        # New data will pass the limits as each channel's largest sample passes those of the rest.
        shrinking = np.maximum(own.second_peak, self._floor) / np.maximum(own.peak, self._floor)
        without_largest = np.minimum(limits * shrinking**power, _second_limit(own, ratios))

        def error(headroom: float) -> float:
            excess = np.maximum(own.peak - without_largest * headroom, 0)
            return rounding * headroom**2 + (np.square(excess) * self._gains).sum() / own.places

        headroom = min(_HEADROOMS, key=error)
        return error(headroom) + self._of_weights(ratios), headroom, ratios

    def _of_weights(self, ratios: Array) -> float:
        total, variances = 0.0, self._statistics.variance / np.square(ratios)
        for peaks, taps in self._weight_peaks:
            groups = len(peaks)
            steps = (peaks * ratios.reshape(groups, 1, -1)).max(2) / self._largest_weight
            total += taps * np.square(steps).sum(1) @ variances.reshape(groups, -1).sum(1) / 12
        return total * _LEFT_BY_FEEDBACK


def _second_limit(statistics: Statistics, ratios: Array) -> Array:
    """Each channel's limit, had it not had its largest sample."""
    ranges = statistics.peak / ratios
    others = np.full_like(ranges, ranges.max())
    others[ranges.argmax()] = np.sort(ranges)[:-1].max(initial=0)
    return np.maximum(others * ratios, statistics.second_peak)


def _giver(x: Value) -> tuple[Node, object]:
    """The layer that makes a value, and the op of the activation between them, if any."""
    node = x.producer
    if node.op in (ops.Relu, ops.Clip) and node.inputs[0].has_one_use:
        return node.inputs[0].producer, node.op
    return node, None


def _can_fold(x: Value, readers: Sequence[Node], plan: Plan) -> bool:
    """Whether the layer that makes it can do the dividing."""
    giver, activation = _giver(x)
    if giver not in plan.layers or giver.op is ops.Activated or len(x.uses) != len(readers):
        return False
    if activation is ops.Clip and x.producer.attrs["low"] != 0:
        return False
    return ops.channel_axis(giver) == plan.statistics[x].axis


def _fold(graph: Graph, plan: Plan, x: Value, ratios: Array) -> None:
    """Exact, but that a Clip then cuts a channel off where quantising it would."""
    giver = _giver(x)[0]
    weight, bias = map(numbers, giver.inputs[1:])
    changed = {giver: ((weight.T / ratios).T, bias / ratios)}
    for reader in x.users:
        weight = grouped_weight(reader)
        weight = weight * ratios.reshape(len(weight), 1, -1, 1)
        changed[reader] = weight.reshape(kernel_shape(reader)), numbers(reader.inputs[2])
    for layer, parameters in changed.items():
        Rewriter(graph).update(layer, [layer.inputs[0], *parameters])
        plan.layers[layer] = layer.inputs
    plan.statistics[x].divide(ratios)
    x.label = giver.output.label = None
