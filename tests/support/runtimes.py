"""Runs converted models in the real runtimes, fed and read as their reports say.

NNCONV_TEST_NCNN_PYTHON names another interpreter for ncnn, such as one with an older release.
"""

import atexit
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np


class RuntimeFailure(AssertionError):
    """The runtime rejected a model or crashed on it."""


class NcnnProcess:
    """ncnn crashes on a bad model, so it lives in a child that is replaced when it dies."""

    def __init__(self, python=None):
        self._python, self._child = python, None

    def run(self, *request):
        if self._child is None:
            python = self._python or os.environ.get("NNCONV_TEST_NCNN_PYTHON", sys.executable)
            command = [python, "-P", str(Path(__file__).with_name("ncnn_worker.py"))]
            self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            pickle.dump(request, self._child.stdin)
            self._child.stdin.flush()
            reply = pickle.load(self._child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise RuntimeFailure(f"ncnn crashed with status {self.close()}") from None
        if isinstance(reply, str):
            raise RuntimeFailure(f"ncnn failed: {reply}")
        return reply

    def close(self):
        child, self._child = self._child, None
        if child is None:
            return None
        child.communicate()
        return child.returncode


_NCNN = NcnnProcess()
atexit.register(_NCNN.close)


def run_ncnn(param_path, feeds, output_names, half=False):
    """Run in float32, or bfloat16. `feeds` maps blob names to arrays in the blobs' own layout."""
    path = Path(param_path)
    feeds = {name: np.array(array, order="C") for name, array in feeds.items()}
    return _NCNN.run(
        str(path),
        str(path.with_suffix(".bin")),
        feeds,
        list(output_names),
        "bfloat16" if half else "float32",
    )


def run_onnx(path, feeds, output_names):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(path), options).run(list(output_names), feeds)


def run_barracuda(path, feeds, output_names):
    """Barracuda runs only inside Unity, so the file is searched for faults and run as ONNX."""
    import nnconv
    from tests.support.barracuda_forms import faults_in

    faults = faults_in(path, {name: array.shape for name, array in feeds.items()})
    assert not faults, f"Barracuda's workers would go wrong: {faults}"
    report = nnconv.convert(path, Path(path).with_suffix(".back.onnx"), io_layout="source")
    outputs = run_converted(report, [feeds[port.source_name] for port in report.inputs])
    by_name = {port.source_name: array for port, array in zip(report.outputs, outputs)}
    return [by_name[name] for name in output_names]


RUNNERS = {".param": run_ncnn, ".onnx": run_onnx, ".nn": run_barracuda}


def to_target_layout(array, port):
    array = np.asarray(array).astype(port.dtype)
    if port.axes is None:
        return array
    kept = [axis for axis in port.axes if axis is not None]
    left_out = [axis for axis in range(array.ndim) if axis not in kept]
    shape = [1 if axis is None else array.shape[axis] for axis in port.axes]
    return np.array(array.transpose(left_out + kept).reshape(shape), order="C")


def to_source_layout(array, port):
    if port.axes is None or port.source_shape is None:
        return array
    assert array.ndim == len(port.axes), f"{port.name} is {array.shape}, with axes {port.axes}"
    for promised, size in zip(port.shape or (), array.shape):
        assert promised in (None, size), f"{port.name} is {array.shape}, not {port.shape}"
    sizes = {axis: size for axis, size in zip(port.axes, array.shape) if axis is not None}
    ordered = array.reshape(list(sizes.values())).transpose(np.argsort(list(sizes)))
    return ordered.reshape([sizes.get(axis, 1) for axis in range(len(port.source_shape))])


def run_converted(report, inputs):
    """The outputs for a list of inputs, both in the source's order and layout."""
    path = next(path for path in map(Path, report.files) if path.suffix in RUNNERS)
    feeds = {
        port.name: to_target_layout(array, port)
        for port, array in zip(report.inputs, inputs, strict=True)
    }
    outputs = RUNNERS[path.suffix](path, feeds, [port.name for port in report.outputs])
    return list(map(to_source_layout, outputs, report.outputs))


def assert_close(found, expected, tolerance=1e-4):
    """Each array is within `tolerance` of the largest value that it should hold."""
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
        assert ours.shape == theirs.shape, f"output {index} is {ours.shape}, not {theirs.shape}"
        assert np.isfinite(theirs).all(), f"the reference for output {index} is not finite"
        error, largest = np.abs(ours - theirs).max(), np.abs(theirs).max()
        assert error <= tolerance * max(largest, 0.01), (
            f"output {index} is off by {error:.3g}, on values up to {largest:.3g}"
        )
