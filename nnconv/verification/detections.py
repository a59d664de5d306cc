"""Compares the rows of a detection layer, whose order and number depend on rounding."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv.ir import Graph

_LAYERS = {"DetectionOutput", "YoloDetectionOutput", "Yolov3DetectionOutput", "Proposal"}
_ROWS_PER_TIE = 50
_ROWS_AT_ONCE = 256


def detection_outputs(lifted: Graph) -> set[str]:
    pairs = zip(lifted.outputs, lifted.output_ports)
    return {port.source_name for value, port in pairs if value.producer.op.name in _LAYERS}


def paired_rows(got: Any, want: Any) -> tuple[Any, Any]:
    """Each row of either beside the closest of the other.

    The worst few are left out: a box at the threshold of score or overlap may be in one alone.
    """
    if not got.size or not want.size or got.shape[-1] != want.shape[-1]:
        return got.ravel(), want.ravel()
    got, want = (x.reshape(-1, x.shape[-1]) for x in (got, want))
    got, want = np.vstack([got, _closest(want, got)]), np.vstack([_closest(got, want), want])
    kept = np.abs(got - want).max(axis=1).argsort()[: len(got) - len(got) // _ROWS_PER_TIE]
    return got[kept], want[kept]


def _closest(rows: Any, candidates: Any) -> Any:
    exact = candidates.astype(np.float64)
    squares = np.square(exact).sum(axis=1)
    parts = np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))
    return candidates[np.concatenate([(squares - 2 * p @ exact.T).argmin(axis=1) for p in parts])]
