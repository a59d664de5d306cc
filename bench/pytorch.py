"""From PyTorch to ncnn: nnconv reads a .pt2 file, and pnnx the same model as TorchScript."""

from __future__ import annotations

import subprocess
import sys
from argparse import Namespace
from importlib import import_module
from pathlib import Path

from bench.convert import Command, Contest, nnconv_to, pnnx, print_contest
from bench.tables import print_table
from bench.workspace import ROOT, WORK, torch_python

FOLDER = WORK / "pytorch"
MODELS = ("resnet18", "resnet50", "mobilenetv2_100", "mobilenetv3_large_100")


def pnnx_from_torchscript(model: Path, out: Path) -> Command:
    return [*pnnx(model.with_suffix(".pt"), out), "inputshape=[1,3,224,224]"]


def run(options: Namespace) -> bool:
    FOLDER.mkdir(parents=True, exist_ok=True)
    if missing := [name for name in MODELS if not (FOLDER / f"{name}.npz").exists()]:
        command = [torch_python(), "-m", "bench.pytorch_models", FOLDER, *missing]
        subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)
    models = [FOLDER / f"{name}.pt2" for name in MODELS]
    contest = Contest("PyTorch to ncnn", ".pt2", nnconv_to(".param"), "pnnx", pnnx_from_torchscript)
    has_converted = print_contest(contest, models, options.runs)
    latency = import_module("bench.latency")  # only now, since it makes this process large
    rows, _, are_right = zip(*[latency.contest(model, options.runs) for model in models])
    print_table("Their latency in ncnn", latency.HEADER, rows)
    return has_converted and all(are_right)
