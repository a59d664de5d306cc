"""`calibrate`: runs the float model, and gathers statistics one sample at a time."""

from __future__ import annotations

import numpy as np

from nnconv import Graph, Int8Support, Node, OptionError, Value, ops
from nnconv.passes.quantize.agreement import Reference, output_parts
from nnconv.passes.quantize.insertion import integer_values
from nnconv.passes.quantize.plan import Calibration, Plan, multiply_adds, numbers
from nnconv.passes.quantize.statistics import Statistics
from nnconv.sizes import fixed, is_fixed

_HELD_BACK_ONE_IN, _MAX_HELD_BACK = 5, 64
_ENOUGH_SAMPLES = 50
_PROBING_WORK, _PROBES = 2 * 10**9, (4, 32)
"""The multiply-adds that measuring one layer's harm may take, and the bounds on its samples."""
_LARGEST = 1e12
"""Sums of the squares of larger numbers would overflow."""


def calibrated(graph: Graph) -> Plan:
    assert graph.target is not None
    support, calibration = graph.target.int8, graph.info.calibration
    if support is None:
        raise OptionError(f"{graph.target.name} has no int8 layers")
    if calibration is None:
        raise OptionError("the pass `calibrate` needs samples: give them with --data")
    layers = {node: node.inputs for node in graph.sorted() if _can_quantise(node, support)}
    if not layers:
        raise OptionError(
            f"it has no float layer that int8 would make faster in {graph.target.name}; "
            "--weights int8 may still make it smaller"
        )
    count = _sample_count(graph, calibration)
    held = min(max(count // _HELD_BACK_ONE_IN, 1), _MAX_HELD_BACK)
    held_back = [(2 * index + 1) * count // (2 * held) for index in range(held)]
    probes = int(np.clip(_PROBING_WORK // sum(map(multiply_adds, layers)), *_PROBES))
    reference, parts = Reference(graph, count, held_back, probes), list(output_parts(graph))
    statistics = _empty_statistics(graph, list(layers), support)
    axes = {index: own.axis for index, own in enumerate(statistics.values())}
    results = calibration.run(graph, [*statistics, *parts], range(count), axes)
    for sample, result in enumerate(results):
        calibration.progress(f"sample {sample + 1} of {count}")
        reference.add(sample, result[len(axes) :])
        for (value, own), summary in zip(statistics.items(), result):
            if not np.abs(summary[:2]).max() < _LARGEST:
                raise OptionError(
                    f"on sample {sample}, layer {value.producer.name!r} gives NaN or infinity, "
                    f"or numbers beyond {_LARGEST:g}"
                )
            if sample not in held_back:
                own.add(*summary)
    return Plan(support, calibration, layers, statistics, reference)


def _sample_count(graph: Graph, calibration: Calibration) -> int:
    count = calibration.count(graph)
    if count < 2:
        raise OptionError(
            "the data is one sample, which leaves none to check the result on; give 100 or more"
        )
    if count < _ENOUGH_SAMPLES:
        graph.info.note(f"{count} samples calibrate and check int8 only roughly; give 100 or more")
    return count


def _can_quantise(node: Node, support: Int8Support) -> bool:
    if ops.steps_of(node)[0].op not in (ops.Conv, ops.Dense, ops.Gemm) or node.refusal:
        return False
    x, *parameters = node.inputs
    if x.dtype != np.float32 or x.const or not all(value.const for value in parameters):
        return False
    if not is_fixed(x.shape[ops.channel_axis(node)]) or not support.gains(node):
        return False
    return all(np.isfinite(numbers(value)).all() for value in parameters)


def _empty_statistics(
    graph: Graph, layers: list[Node], support: Int8Support
) -> dict[Value, Statistics]:
    statistics = {}
    for layer in layers:
        x, axis = layer.inputs[0], ops.channel_axis(layer)
        if x not in statistics:
            channels = fixed(x.shape[axis], "the number of channels")
            statistics[x] = Statistics(axis, channels, layer.inputs[1].shape[1] == channels)
    for value in integer_values(graph, layers, support):
        if value not in statistics:
            statistics[value] = Statistics(-1, 1, correlates=False)
    return statistics
