"""Times whole converter processes side by side. Imports nothing large: see `measure`."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter
from typing import NamedTuple

from bench.tables import print_table
from bench.workspace import ROOT, WORK, ensure_models, model_path, own_python, peer_python

Command = Sequence[str | Path]
Tool = Callable[[Path, Path], Command]
"""Gives the command that converts a model into a folder."""

_MAXRSS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10


class Contest(NamedTuple):
    title: str
    source_suffix: str
    ours: Tool
    peer_name: str
    peer: Tool


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def nnconv_to(suffix: str) -> Tool:
    return lambda model, out: [own_python(), "-m", "nnconv", model, out / f"model{suffix}"]


def keras2ncnn(model: Path, out: Path) -> Command:
    python = peer_python("keras2ncnn", ["keras2ncnn==0.2.0", "numpy==1.23.5"])
    return [python, "-m", "keras2ncnn", "-i", model, "-o", out]


def nnconv_from_h5(model: Path, out: Path) -> Command:
    return nnconv_to(".param")(model.with_suffix(".h5"), out)


def pnnx(model: Path, out: Path) -> Command:
    """Its executable needs no torch. It writes beside its input, so it is given a link."""
    home = peer_python("pnnx", ["--no-deps", "pnnx==20261020"]).parent.parent
    (link := out / model.name).symlink_to(model)
    return [next(home.glob("lib/*/site-packages/pnnx/pnnx")), link, "fp16=0"]


def onnxslim(model: Path, out: Path) -> Command:
    python = peer_python("onnxslim", ["onnxslim", "onnxruntime"])
    return [python.with_name("onnxslim"), model, out / "model.onnx"]


CONTESTS = [
    Contest("Keras .h5 to ncnn", ".h5", nnconv_to(".param"), "keras2ncnn", keras2ncnn),
    Contest(".keras to ncnn", ".keras", nnconv_to(".param"), "from .h5", nnconv_from_h5),
    Contest("Keras .h5 to Barracuda", ".h5", nnconv_to(".nn"), "to ncnn", nnconv_to(".param")),
    Contest("ONNX to ncnn", ".onnx", nnconv_to(".param"), "pnnx", pnnx),
    Contest("ONNX to ONNX", ".onnx", nnconv_to(".onnx"), "onnxslim", onnxslim),
]


def measure(tool: Tool, model: Path) -> Cost | None:
    """One run into an empty folder, or None if it fails.

    A child's peak memory starts from its parent's, so this process has to stay small.
    """
    out, log = WORK / "out", WORK / "last-run.log"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    command = tool(model, out)
    # An installed peer has its bytecode, so a checkout must be allowed to keep its own.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    with log.open("w") as output:
        start = perf_counter()
        child = subprocess.Popen(command, cwd=ROOT, env=env, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode or not any(out.iterdir()):
        print(f"{' '.join(map(str, command))} failed:\n{log.read_text()[-500:]}", file=sys.stderr)
        return None
    return Cost(seconds, usage.ru_maxrss / _MAXRSS_PER_MIB)


def compare(tools: Sequence[Tool], model: Path, runs: int) -> list[Cost | None]:
    """Median time and peak memory of each tool, taking turns after one untimed run each."""
    costs: dict[Tool, list[Cost | None]] = {tool: [] for tool in tools if measure(tool, model)}
    for turn in range(runs):
        for tool in list(costs)[:: -1 if turn % 2 else 1]:
            costs[tool].append(measure(tool, model))
    return [_summary(costs.get(tool, [None])) for tool in tools]


def _summary(costs: Sequence[Cost | None]) -> Cost | None:
    if None in costs:
        return None
    seconds, mebibytes = zip(*filter(None, costs))
    return Cost(median(seconds), max(mebibytes))


def _row(model: Path, ours: Cost | None, peer: Cost | None) -> list[str]:
    return [
        model.stem,
        f"{model.stat().st_size / 2**20:.0f}",
        *(f"{cost.seconds:.3f}" if cost else "fails" for cost in (ours, peer)),
        f"{peer.seconds / ours.seconds:.2f}x" if ours and peer else "",
        *(f"{cost.mebibytes:.0f}" if cost else "" for cost in (ours, peer)),
    ]


def print_contest(contest: Contest, models: Sequence[Path], runs: int) -> bool:
    """Whether nnconv converted them all."""
    rows, gains, held = [], [], True
    for model in models:
        ours, peer = compare([contest.ours, contest.peer], model, runs)
        rows.append(_row(model, ours, peer))
        gains += [peer.seconds / ours.seconds] if ours and peer else []
        held &= ours is not None
    if gains:
        rows.append(["Geometric mean", "", "", "", f"{geometric_mean(gains):.2f}x", "", ""])
    other = contest.peer_name
    times, memory = ["nnconv s", f"{other} s", "Speed-up"], ["nnconv MiB", f"{other} MiB"]
    print_table(contest.title, ["Model", "File MiB", *times, *memory], rows)
    return held


def run(options: Namespace) -> bool:
    ensure_models(options.models)
    held = True
    for contest in (c for c in CONTESTS if c.source_suffix in options.sources):
        models = [model_path(name, contest.source_suffix) for name in options.models]
        held &= print_contest(contest, models, options.runs)
    return held
