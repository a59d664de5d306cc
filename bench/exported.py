"""Converts PyTorch exports and MiniLM to both targets, and compares them with onnxruntime."""

from __future__ import annotations

import shlex
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlretrieve

import numpy as np

import nnconv
from bench.tables import print_table
from bench.workspace import ROOT, WORK, torch_python

FOLDER = WORK / "exported"
_EXPORTS = {
    "resnet18": "script-11 dynamo-21",
    "vit": "script-14 script-20 dynamo-18 dynamo-23",
    "yolo5": "script-12 dynamo-21",
    "yolo5_free": "script-12 dynamo-18",
    "yolo8": "script-17 dynamo-18",
    "yolo8_free": "script-17 dynamo-18",
    "yolo8topk": "script-13",
    "yolo8topk_free": "script-17 dynamo-21",
    "unet": "script-17",
    "unet_free": "script-11 dynamo-18",
    "shuffles": "script-11",
    "shuffles_free": "script-17",
    "lstm": "dynamo-18",
    "lstm_free": "script-14",
    "gpt_free": "script-14 dynamo-18",
}
CASES = [f"{name}-{export}" for name, exports in _EXPORTS.items() for export in exports.split()]
_MINILM = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
_TOLERANCE = 1e-3


def ensure_exports() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    if missing := [case for case in CASES if not (FOLDER / f"{case}.onnx").exists()]:
        command = [torch_python(), "-P", ROOT / "bench" / "torch_models.py", FOLDER, *missing]
        subprocess.run(command, stdout=sys.stderr, check=True)
    if not (FOLDER / "minilm.onnx").exists():
        shutil.move(urlretrieve(_MINILM)[0], FOLDER / "minilm.onnx")


def samples(case: str) -> list[dict[str, Any]]:
    """Inputs by name, at two sizes if the model's sizes are free."""
    random = np.random.default_rng(0)
    if case == "minilm":
        return [
            {
                "input_ids": random.integers(30000, size=(1, steps)),
                "attention_mask": (np.arange(steps)[None] < steps - 3).astype(np.int64),
                "token_type_ids": random.integers(2, size=(1, steps)),
            }
            for steps in (9, 40)
        ]
    count = 2 if "_free" in case else 1
    if case.startswith(("gpt", "lstm")):
        return [{"x": random.integers(100, size=(1, steps))} for steps in (12, 31)[:count]]
    sides = [(64, 96), (51, 37) if case.startswith("unet") else (160, 128)]
    return [{"x": random.standard_normal((1, 3, *side), np.float32)} for side in sides[:count]]


def convert(source: Path, target: Path) -> tuple[nnconv.Report, list[str]]:
    """The report, and the outputs of the cut that a refusal proposed, if there was one."""
    try:
        return nnconv.convert(source, target), []
    except nnconv.UnsupportedError as error:
        _, is_proposed, options = str(error).partition("add: --outputs")
        if not is_proposed:
            raise
        outputs = shlex.split(options.partition("\n")[0])[::2]
        return nnconv.convert(source, target, outputs=outputs), outputs


def worst_error(case: str, report: nnconv.Report, cut: Sequence[str]) -> float:
    """The largest difference, as a share of the largest value."""
    onnx, runtimes = import_module("onnx"), import_module("tests.support.runtimes")
    model = onnx.load(FOLDER / f"{case}.onnx")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cut)
    session = import_module("onnxruntime").InferenceSession(model.SerializeToString())
    errors = []
    for feeds in samples(case):
        expected = session.run([port.source_name for port in report.outputs], feeds)
        found = runtimes.run_converted(report, [feeds[port.source_name] for port in report.inputs])
        errors += [
            np.abs(a - b).max() / np.abs(b).max() if a.shape == b.shape else np.inf
            for a, b in zip(found, expected, strict=True)
        ]
    return float(np.max(errors))


def pnnx_layers(case: str, scratch: Path) -> str:
    """How many layers pnnx writes. Whether they load or are right is not checked."""
    (pnnx,) = torch_python().parent.parent.glob("lib/*/site-packages/pnnx/pnnx")
    shutil.copy(FOLDER / f"{case}.onnx", scratch / "peer.onnx")
    shapes = [
        f"inputshape{number}="
        + ",".join(
            str(list(array.shape)).replace(" ", "") + "i64" * (array.dtype.kind == "i")
            for array in feeds.values()
        )
        for number, feeds in zip(("", "2"), samples(case))
    ]
    done = subprocess.run([pnnx, "peer.onnx", "fp16=0", *shapes], cwd=scratch, capture_output=True)
    return "fails" if done.returncode else (scratch / "peer.ncnn.param").read_text().split()[1]


def run(options: Namespace) -> bool:
    ensure_exports()
    errors = []

    def row(case: str) -> list[str]:
        cells = [case]
        with TemporaryDirectory() as scratch:
            for suffix in (".param", ".onnx"):
                report, cut = convert(FOLDER / f"{case}.onnx", Path(scratch, f"model{suffix}"))
                errors.append(worst_error(case, report, cut))
                count = report.target_layers - len(report.inputs) * (suffix == ".onnx")
                cells += [f"{count}{' (cut)' * bool(cut)}", f"{errors[-1]:.0e}"]
            return [*cells, pnnx_layers(case, Path(scratch))]

    header = ["Model", "ncnn layers", "Error", "ONNX nodes", "Error", "pnnx's layers"]
    print_table("Exported models", header, map(row, [*CASES, "minilm"]))
    return all(error <= _TOLERANCE for error in errors)
