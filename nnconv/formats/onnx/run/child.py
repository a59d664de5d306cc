"""Runs in the child process, and needs nothing of nnconv."""

from __future__ import annotations

from typing import Any

import onnxruntime


def load(path: str, threads: int | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if threads is None:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    else:
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run(session: Any, feeds: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return dict(zip(names, session.run(names, feeds)))
