"""The process in which models run, since runtimes crash. Each format has a script for its own.

It is started by path, and needs nothing of nnconv.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from importlib.util import module_from_spec, spec_from_file_location
from time import process_time
from timeit import repeat, timeit
from typing import Any

_MOMENT = 0.02
_SUMMARY_ROWS = 64
_MAX_PROFILED_RUNS = 10


@cache
def _script(path: str) -> Any:
    spec = spec_from_file_location(f"runtime_{len(sys.modules)}", path)
    assert spec and spec.loader, f"{path} is not a Python file"
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load(script: str, path: str, stamp: object, **options: Any) -> Any:
    """The `stamp` keeps a cache from giving the model of a file that has changed."""
    return _script(script).load(path, **options)


_checked_model = lru_cache(maxsize=2)(_load)
_timed_model = lru_cache(maxsize=12)(_load)


def run(model: dict[str, Any], feeds: dict[str, Any], names: list[str], **options: Any) -> Any:
    """With no `names`, the model is only loaded."""
    loaded = _checked_model(**model)
    return _script(model["script"]).run(loaded, feeds, names, **options) if names else {}


def summarise(
    model: dict[str, Any],
    feeds: dict[str, Any],
    names: list[str],
    axes: dict[str, int | None],
    seed: int,
) -> dict[str, Any]:
    """A summary: each channel's extremes, the channels at a few places, and how many places."""
    import numpy as np

    results, random = run(model, feeds, names), np.random.default_rng(seed)
    for name, axis in axes.items():
        x = results[name]
        x = x.reshape(1, -1) if axis is None else np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
        places = x.shape[1]
        rows = x[:, random.choice(places, min(places, _SUMMARY_ROWS), replace=False)].T
        results[name] = x.min(1, initial=0), x.max(1, initial=0), rows, places
    return results


def _inference(model: dict[str, Any], feeds: dict[str, Any], names: list[str]) -> Any:
    script, given = _script(model["script"]), (_timed_model(**model), feeds, names)
    return script.inference(*given) if hasattr(script, "inference") else partial(script.run, *given)


def time(model: dict[str, Any], feeds: dict[str, Any], names: list[str]) -> float:
    """The quickest of a moment's runs, since other work on the machine only ever adds time."""
    infer = _inference(model, feeds, names)
    times = [timeit(infer, number=1) for _ in range(2)]
    times += repeat(infer, number=1, repeat=min(int(_MOMENT / min(times)), 1000))
    return min(times)


def profile(
    model: dict[str, Any], feeds: dict[str, Any], names: list[str], rounds: int
) -> dict[str, Any]:
    """Plain runs of the whole model, in turn with runs in which the script times each step."""
    script = _script(model["script"])
    infer = _inference(model, feeds, names)
    runs = min(int(_MOMENT / min(repeat(infer, number=1, repeat=2))) + 2, _MAX_PROFILED_RUNS)
    whole, busy = [], []

    def turns() -> Iterator[int]:
        for _ in range(rounds):
            start = process_time()
            whole.append(min(repeat(infer, number=1, repeat=runs)))
            busy.append((process_time() - start) / runs)
            yield from range(runs)

    def quickest(times: Sequence[float]) -> list[float]:
        return [min(times[start : start + runs]) for start in range(0, len(times), runs)]

    options = {key: model[key] for key in model.keys() - {"script", "stamp"}}
    steps = script.profile(feeds=feeds, names=names, turns=turns(), **options)
    return {
        "whole": whole,
        "processor_time": sum(busy) / rounds,
        "stepped": quickest([sum(run) for run in zip(*(times for *_, times in steps))]),
        "steps": [(kind, tensors, quickest(times)) for kind, tensors, times in steps],
    }


_JOBS: dict[str, Any] = {"run": run, "summarise": summarise, "time": time, "profile": profile}


def serve() -> None:
    if len(sys.argv) > 1:
        with suppress(Exception):  # the first run reports it
            _script(sys.argv[1])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints must stay out of the replies
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job, arguments, wants_reply = pickle.load(sys.stdin.buffer)
        try:
            reply: Any = _JOBS[job](**arguments)
        except Exception as error:  # each runtime has errors of its own
            reply = str(error) or repr(error)
        if wants_reply:
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


if __name__ == "__main__":
    serve()
