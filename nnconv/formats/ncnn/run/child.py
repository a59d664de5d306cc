"""Runs in the child process, and needs nothing of nnconv."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from time import perf_counter
from typing import Any

import ncnn
import numpy as np

_HALF_OPTIONS = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage")
_AS_IT_IS = 1
"""Asks `extract` not to convert a blob's packing or precision."""


def _succeed(status: int, step: str) -> None:
    if status:
        raise RuntimeError(f"it cannot {step}")


def load(path: str, threads: int | None = None, half: bool = True) -> Any:
    net = ncnn.Net()
    net.opt.num_threads = threads or net.opt.num_threads
    net.opt.use_vulkan_compute = False
    for option in _HALF_OPTIONS if threads is None or not half else ():
        setattr(net.opt, f"use_{option}", False)
    _succeed(net.load_param(path), "load its layers")
    suffixes = (".BIN", ".bin") if Path(path).suffix.isupper() else (".bin", ".BIN")
    weights = max(map(Path(path).with_suffix, suffixes), key=Path.exists)
    _succeed(net.load_model(str(weights)), "load its weights")
    return net


def run(net: Any, feeds: dict[str, Any], names: list[str], peaks: bool = False) -> dict[str, Any]:
    """With `peaks`, each blob's largest magnitude in place of its values."""
    results = {}
    with net.create_extractor() as extractor:
        extractor.set_light_mode(len(names) < 2)
        for name, array in feeds.items():
            _succeed(extractor.input(name, ncnn.Mat(array).clone()), f"take the input {name!r}")
        for name in names:
            status, mat = extractor.extract(name)
            _succeed(status, f"compute the blob {name!r}")
            blob = np.zeros(0, np.float32) if mat.empty() else np.array(mat)  # no box was found
            results[name] = np.abs(blob).max(initial=0) if peaks else blob
    return results


def inference(net: Any, feeds: dict[str, Any], names: list[str]) -> Callable[[], None]:
    """A run to be timed, without the copying of arrays."""
    # ncnn crashes if its first layer works in place on memory that it does not own.
    mats = {name: ncnn.Mat(array).clone() for name, array in feeds.items()}

    def infer() -> None:
        with net.create_extractor() as extractor:
            for name, mat in mats.items():
                extractor.input(name, mat)
            for name in names:
                _succeed(extractor.extract(name)[0], f"compute the blob {name!r}")

    return infer


def profile(
    path: str, feeds: dict[str, Any], names: list[str], turns: Iterable[int], threads: int
) -> list[tuple[str, list[str], list[float]]]:
    """Asks for each layer's result in order, so that each request runs exactly one layer."""
    net = load(path, threads)
    blobs = [blob.name for blob in net.blobs()]
    layers = [(own.type, own.tops) for own in net.layers() if own.type != "Input"]
    mats = {name: ncnn.Mat(array).clone() for name, array in feeds.items()}
    times: list[list[float]] = [[] for _ in layers]
    # `extract` would copy a blob out of the net's own pool.
    pool, result = ncnn.PoolAllocator(), ncnn.Mat()
    pool.set_size_compare_ratio(0)  # as that pool has it

    def timed(extractor: Any, blob: int) -> float:
        start = perf_counter()
        status = extractor.extract(blob, result, _AS_IT_IS)
        seconds = perf_counter() - start
        result.release()  # a layer that works in place first copies a blob that is still held
        _succeed(status, f"compute the blob {blobs[blob]!r}")
        return seconds

    for _ in turns:
        with net.create_extractor() as extractor:
            extractor.set_blob_allocator(pool)
            for name, mat in mats.items():
                extractor.input(name, mat)
            # Asking for an input runs nothing, which leaves the cost of the call.
            given = [blobs.index(name) for name in mats]
            call = min((timed(extractor, blob) for blob in given * 5), default=0)
            for (_, tops), own in zip(layers, times):
                own.append(max(timed(extractor, tops[0]) - call, 0))
    return [(kind, [blobs[top] for top in tops], own) for (kind, tops), own in zip(layers, times)]
