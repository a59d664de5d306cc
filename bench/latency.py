"""Times the converted models in ncnn, on one thread, beside what the peers make of them."""

from __future__ import annotations

import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean, median
from time import process_time
from typing import Any

import numpy as np

import nnconv
from bench.convert import keras2ncnn, pnnx
from bench.tables import print_table
from bench.workspace import ROOT, WORK, ensure_models, model_path, torch_python

FOLDER = WORK / "latency"
KERAS_MODELS = ("MobileNetV2", "ResNet50", "DenseNet121")
TORCH_MODELS = ["resnet18", "inverted", "unet", "audio1d", "decoder1d", "multiplier"]
TORCH_MODELS += ["lstm", "gru", "transformer"]
HEADER = ["Model", "nnconv ms", "Error", "Fastest peer", "Peer ms", "Error", "Speed-up"]
_TOLERANCE = 1e-3
_SECONDS_PER_RUN, _MIN_TURNS = 0.2, 4

Runner = Callable[[], Any]


def runner(param: Path, x: Any) -> Runner:
    """Runs a model of one input and one output, in float32."""
    ncnn = import_module("ncnn")
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(str(param)) or net.load_model(str(param.with_suffix(".bin"))):
        raise RuntimeError(f"ncnn cannot load {param}")
    x = np.ascontiguousarray(x)
    blob, source, result = ncnn.Mat(x).clone(), net.input_names()[0], net.output_names()[-1]

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input(source, blob)
            return np.array(extractor.extract(result)[1])

    return run


def interleaved(runners: Sequence[Runner], seconds: float) -> Any:
    """Processor times in ms, by runner and turn. Each turn takes the runners in a new order."""
    random, turns = np.random.default_rng(0), list[Any]()
    for run in runners:
        run()
    end = process_time() + seconds
    while len(turns) < _MIN_TURNS or process_time() < end:
        turns.append(np.empty(len(runners)))
        for index in random.permutation(len(runners)):
            start = process_time()
            runners[index]()
            turns[-1][index] = (process_time() - start) * 1e3
    return np.transpose(turns)


def _reloaded_times(models: Sequence[tuple[Path, Any]], first: int) -> Any:
    """Where a model lands in memory changes its speed, so each run loads them in another order."""
    order = np.roll(np.arange(len(models)), first)
    times = interleaved([runner(*models[index]) for index in order], _SECONDS_PER_RUN)
    return times[np.argsort(order)]


def _peer_outputs(source: Path, x: Any, folder: Path) -> Iterator[tuple[str, Path]]:
    for suffix in (".h5", ".onnx", ".pt"):
        model, out = source.with_suffix(suffix), folder / f"{source.stem}-{suffix[1:]}"
        if model.exists() and not out.exists():
            out.mkdir()
            shape = f"inputshape={[1, *x.shape]}".replace(" ", "")
            command = keras2ncnn(model, out) if suffix == ".h5" else [*pnnx(model, out), shape]
            subprocess.run(command, capture_output=True)
        for param in out.glob("*.param" if suffix == ".h5" else "*.ncnn.param"):
            yield "keras2ncnn" if suffix == ".h5" else f"pnnx, {suffix}", param


def _survives(param: Path, sample: Path) -> bool:
    """ncnn crashes on some of the peers' models, so each is first run in a child."""
    command = [sys.executable, "-m", "bench.latency", param, sample]
    return not subprocess.run(command, cwd=ROOT, capture_output=True).returncode


def _error(found: Any, expected: Any) -> float:
    if found.size != expected.size:
        return np.inf
    return float(np.abs(found.ravel() - expected.ravel()).max() / np.abs(expected).max())


def contest(source: Path, runs: int) -> tuple[list[str], float | None, bool]:
    """A row of the table, the speed-up over the fastest peer, and whether our output is right."""
    runtimes, saved = import_module("tests.support.runtimes"), np.load(source.with_suffix(".npz"))
    sample, expected = saved["inputs"][:1], saved["outputs"][:1]
    (folder := source.parent / "converted").mkdir(exist_ok=True)
    report = nnconv.convert(source, param := folder / f"{source.stem}.param")
    ours = param, runtimes.to_target_layout(sample, report.inputs[0])
    error = _error(runtimes.to_source_layout(runner(*ours)(), report.outputs[0]), expected)

    x = sample[0].transpose(2, 0, 1) if source.suffix == ".h5" else sample[0]
    np.save(given := folder / "input.npy", x)
    outputs = _peer_outputs(source, x, folder)
    peers = {name: (path, x) for name, path in outputs if _survives(path, given)}
    models = [ours, *peers.values()]
    own, *others = np.hstack([_reloaded_times(models, first) for first in range(runs)])
    row = [source.stem, f"{median(own):.2f}", f"{error:.0e}"]
    if not peers:
        return [*row, "none runs", "", "", ""], None, error <= _TOLERANCE
    # Ratios within a turn cancel what else the machine was doing.
    ratios = [median(np.divide(times, own)) for times in others]
    ratio, name, times = min(zip(ratios, peers, others))
    peer_error = _error(runner(*peers[name])(), expected)
    row += [name, f"{median(times):.2f}", f"{peer_error:.0e}", f"{ratio:.2f}x"]
    return row, ratio, error <= _TOLERANCE


def sources() -> list[Path]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    ensure_models(KERAS_MODELS)
    if missing := [name for name in TORCH_MODELS if not (FOLDER / f"{name}.npz").exists()]:
        command = [torch_python(), "-m", "bench.latency_models", FOLDER, *missing]
        subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)
    exports = [FOLDER / f"{name}.onnx" for name in TORCH_MODELS]
    return exports + [model_path(name, ".h5") for name in KERAS_MODELS]


def run(options: Namespace) -> bool:
    results = []

    def row(source: Path) -> list[str]:
        results.append(contest(source, options.runs))
        return results[-1][0]

    print_table("Latency in ncnn", HEADER, map(row, sources()))
    _, ratios, are_right = zip(*results)
    print(f"\nGeometric mean: {geometric_mean(filter(None, ratios)):.2f}x")
    return all(are_right)


if __name__ == "__main__":
    sys.exit(not runner(Path(sys.argv[1]), np.load(sys.argv[2]))().size)
