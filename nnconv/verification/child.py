"""The process in which models run, since runtimes crash. It is the only code that imports them.

It is started by path, and needs nothing of nnconv.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from timeit import repeat, timeit
from typing import Any

import numpy as np

Arrays = dict[str, Any]

_MOMENT = 0.02
_MAX_TIMED_MODELS = 12


def _succeed(status: int, step: str) -> None:
    if status:
        raise RuntimeError(f"it cannot {step}")


def _load_ncnn(path: str, stamp: object, exact: bool, threads: int = 0) -> Any:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads or net.opt.num_threads
    net.opt.use_vulkan_compute = False
    for option in (
        ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage") if exact else ()
    ):
        setattr(net.opt, f"use_{option}", False)
    _succeed(net.load_param(path), "load its layers")
    suffixes = (".BIN", ".bin") if Path(path).suffix.isupper() else (".bin", ".BIN")
    weights = max(map(Path(path).with_suffix, suffixes), key=Path.exists)
    _succeed(net.load_model(str(weights)), "load its weights")
    return net


_ncnn_net = lru_cache(maxsize=1)(_load_ncnn)


def run_ncnn(
    path: str,
    feeds: Arrays,
    names: list[str],
    stamp: object,
    exact: bool = True,
    peaks: bool = False,
) -> Arrays:
    """With `peaks`, each blob's largest magnitude in place of its values."""
    import ncnn

    results = {}
    with _ncnn_net(path, stamp, exact).create_extractor() as extractor:
        extractor.set_light_mode(len(names) < 2)
        for name, array in feeds.items():
            _succeed(extractor.input(name, ncnn.Mat(array).clone()), f"take the input {name!r}")
        for name in names:
            status, mat = extractor.extract(name)
            _succeed(status, f"compute the blob {name!r}")
            blob = np.zeros(0, np.float32) if mat.empty() else np.array(mat)  # no box was found
            results[name] = np.abs(blob).max(initial=0) if peaks else blob
    return results


@lru_cache(maxsize=2)
def _session(path: str, stamp: object) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run_onnxruntime(path: str, feeds: Arrays, names: list[str], stamp: object) -> Arrays:
    session = _session(path, stamp)
    return dict(zip(names, session.run(names, feeds))) if names else {}


@lru_cache(maxsize=1)
def _keras_model(package: str, path: str) -> Any:
    return import_module(package).models.load_model(path, compile=False, safe_mode=True)


def _keras_results(model: Any, tree: Any, names: list[str]) -> dict[str, Any]:
    """The symbolic results, among `names`, of the model's own layers that are called once."""
    calls: dict[str, list[Any]] = {}
    for nodes in (getattr(model, "_functional", None) or model)._nodes_by_depth.values():
        for node in nodes:
            layer = getattr(node, "operation", None) or node.layer
            calls.setdefault(layer.name, []).append(tree.flatten(node.output_tensors)[0])
    return {name: calls[name][0] for name in names if len(calls.get(name, ())) == 1}


def run_keras(
    path: str, feeds: Arrays, names: list[str], stamp: object, package: str, inner: bool = False
) -> Arrays:
    """Inputs and outputs are in the order in which Keras flattens them."""
    model, keras = _keras_model(package, path), import_module(package)
    tree = keras.tree if package == "keras" else import_module("tensorflow").nest
    convert = keras.ops.convert_to_tensor if package == "keras" else keras.backend.constant
    to_numpy = keras.ops.convert_to_numpy if package == "keras" else np.asarray
    tensors = [convert(array, dtype=array.dtype.name) for array in feeds.values()]
    inputs = tensors[0] if len(tensors) == 1 else tensors
    if isinstance(structure := getattr(model, "input", None), dict):
        inputs = tree.pack_sequence_as(structure, tensors)
    if inner:
        results = _keras_results(model, tree, names)
        model, names = keras.Model(model.inputs, list(results.values())), list(results)
        inputs = tensors
    outputs = tree.flatten(model(inputs, training=False))
    return dict(zip(names, map(to_numpy, outputs), strict=True))


@lru_cache(maxsize=_MAX_TIMED_MODELS)
def _timed_model(runtime: str, path: str, threads: int) -> Any:
    """Loaded as an app would: with the runtime's own optimisations."""
    if runtime == "ncnn":
        return _load_ncnn(path, None, False, threads)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def time_model(
    runtime: str, path: str, feeds: Arrays, names: list[str], stamp: object, threads: int
) -> Arrays:
    """The quickest of a moment's runs, since other work on the machine only ever adds time."""
    model = _timed_model(runtime, path, threads)
    # ncnn crashes if its first layer works in place on memory that it does not own.
    mats = {k: import_module("ncnn").Mat(x).clone() for k, x in feeds.items() if runtime == "ncnn"}

    def infer() -> None:
        if runtime != "ncnn":
            model.run(names, feeds)
            return
        with model.create_extractor() as extractor:
            for name, mat in mats.items():
                extractor.input(name, mat)
            for name in names:
                _succeed(extractor.extract(name)[0], f"compute the blob {name!r}")

    times = [timeit(infer, number=1) for _ in range(2)]
    times += repeat(infer, number=1, repeat=min(int(_MOMENT / min(times)), 1000))
    return {"seconds": min(times)}


RUNNERS: dict[str, Callable[..., Arrays]] = {
    "timed ncnn": partial(time_model, "ncnn"),
    "timed onnxruntime": partial(time_model, "onnxruntime"),
    "ncnn": run_ncnn,
    "onnxruntime": run_onnxruntime,
    "keras": run_keras,
}


def serve() -> None:
    if len(sys.argv) > 1:
        with suppress(Exception):  # the first run reports it
            import_module(sys.argv[1])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints must stay out of the replies
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        runtime, arguments, wants_reply = pickle.load(sys.stdin.buffer)
        try:
            reply: Any = RUNNERS[runtime](**arguments)
        except Exception as error:  # each runtime has errors of its own
            reply = str(error) or repr(error)
        if wants_reply:
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


if __name__ == "__main__":
    serve()
