"""Runs in the child process, and needs nothing of nnconv."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime

_BLOCKED_NODE = re.compile(r"(.*?)(_bn|_mul)?_nchwc")
"""onnxruntime names a node in its blocked layout after the tensor that it stands for."""


def _options(threads: int | None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if threads is None:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    else:
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _session(path: str, options: Any) -> Any:
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def load(path: str, threads: int | None = None) -> Any:
    return _session(path, _options(threads))


def run(session: Any, feeds: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return dict(zip(names, session.run(names, feeds)))


def profile(
    path: str, feeds: dict[str, Any], names: list[str], turns: Iterable[int], threads: int
) -> list[tuple[str, list[str], list[float]]]:
    """Uses onnxruntime's profiler, whose steps are the nodes left by its own optimiser."""
    import onnx

    model = onnx.load(path, load_external_data=False)
    for index, node in enumerate(model.graph.node):
        node.name = f"node {index}"  # the profiler knows a node by its name, which is optional
    named = f"{path}.named.onnx"  # beside any external data
    Path(named).write_bytes(model.SerializeToString())
    with TemporaryDirectory() as scratch:
        options = _options(threads)
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/profile"
        options.optimized_model_filepath = optimised = f"{scratch}/optimised.onnx"
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        session = _session(named, options)
        for _ in turns:
            session.run(names, feeds)
        events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        steps = onnx.load(optimised, load_external_data=False).graph.node
    times = defaultdict(list)
    for event in events:
        times[event["name"]].append(event["dur"] / 1e6)
    return [
        (step.op_type, tensors, times[f"{step.name}_kernel_time"])
        for step, tensors in zip(steps, _tensors_made(steps, model.graph.node))
        if times[f"{step.name}_kernel_time"]
    ]


def _tensors_made(steps: Any, nodes: Any) -> list[list[str]]:
    """The file's tensors that each step makes, or else helps a later step to make."""
    known = {name for node in nodes for name in node.output if name}
    readers = {name: node for node in nodes for name in node.input}
    made: list[list[str]] = []
    leads_to: dict[str, list[str]] = {}
    for step in reversed(steps):
        tensors = [name for name in step.output if name in known]
        if (blocked := _BLOCKED_NODE.match(step.name)) and blocked[1] in known:
            tensors = [_after_fused(step, blocked[1], readers)]
        tensors = tensors or next((leads_to[name] for name in step.output if name in leads_to), [])
        leads_to |= dict.fromkeys(step.input, tensors)
        made.append(tensors)
    return made[::-1]


def _after_fused(step: Any, tensor: str, readers: dict[str, Any]) -> str:
    """A blocked convolution keeps its name when it takes in a sum and an activation."""
    fused = ["Add"] if step.op_type == "Conv" and len(step.input) > 3 else []
    fused += [own.s.decode() for own in step.attribute if own.name == "activation"]
    for kind in fused:
        if tensor in readers and readers[tensor].op_type == kind:
            tensor = readers[tensor].output[0]
    return tensor
