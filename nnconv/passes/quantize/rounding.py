"""`round-weights`: rounds a layer's inputs in turn, and lets the later make up for the earlier.

Where two channels move together, an error in one's weight can be taken back in the other's. Each
tap of a kernel is treated alone, so only the covariance of the channels is needed.
"""

from __future__ import annotations

import numpy as np

from nnconv import Graph, Node, OptionError
from nnconv.passes.quantize.plan import Array, Plan, plan_of

_BLOCK = 64
_DAMPING_FOR_FEW_ROWS = 0.2


def rounded_weight(plan: Plan, layer: Node) -> tuple[Array, Array]:
    """Its integers and their scales, in shapes that broadcast. By default the nearest."""
    if layer in plan.rounded:
        return plan.rounded[layer]
    steps, scales = _in_steps(plan, layer)
    return np.rint(steps).astype(np.int8), scales


def _in_steps(plan: Plan, layer: Node) -> tuple[Array, Array]:
    weight = plan.weight(layer)
    peaks = np.abs(weight).max((2, 3), keepdims=True)
    # A runtime that holds the bias in 32 bits of these steps must not overflow on a dead output.
    peaks = np.maximum(peaks, peaks.max() * 1e-4 or 1)
    scales = peaks / np.float32(plan.support.largest_weight)
    return weight / scales, scales


def round_with_feedback(graph: Graph, damping: float) -> None:
    if not 0 < damping < np.inf:
        raise OptionError(f"the damping must be above 0, not {damping:g}")
    plan = plan_of(graph)
    for index, layer in enumerate(plan.layers):
        plan.calibration.progress(f"layer {index + 1} of {len(plan.layers)}")
        statistics = plan.statistics[layer.inputs[0]]
        covariance = statistics.covariance()
        steps, scales = _in_steps(plan, layer)
        if covariance is None or len(steps) > 1 or not np.trace(covariance) > 0:
            continue
        covariance /= np.outer(statistics.ratios, statistics.ratios)
        _, outputs, inputs, taps = steps.shape
        doubt = damping + _DAMPING_FOR_FEW_ROWS * inputs / statistics.rows
        covariance[np.diag_indices(inputs)] += doubt * np.trace(covariance) / inputs
        by_input = steps[0].swapaxes(0, 1).reshape(inputs, -1)
        integers = _with_feedback(by_input, covariance, plan.support.largest_weight)
        plan.rounded[layer] = integers.reshape(inputs, outputs, taps).swapaxes(0, 1)[None], scales


def _with_feedback(steps: Array, covariance: Array, largest: int) -> Array:
    """With covariance = L D L', the error e costs |e L|² in D. Each row cancels its own term."""
    order = np.argsort(covariance.diagonal())
    lower = np.linalg.cholesky(covariance[np.ix_(order, order)])
    feedback = np.ascontiguousarray((lower / lower.diagonal()).T, np.float32)
    exact = steps[order]
    errors, integers = np.zeros_like(exact), np.empty(exact.shape, np.int8)
    for stop in range(len(exact), 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        wanted = exact[start:stop] + feedback[start:stop, stop:] @ errors[stop:]
        for row in reversed(range(start, stop)):
            aim = wanted[row - start] + feedback[row, row + 1 : stop] @ errors[row + 1 : stop]
            integers[order[row]] = nearest = np.rint(aim).clip(-largest, largest)
            errors[row] = exact[row] - nearest
    return integers
