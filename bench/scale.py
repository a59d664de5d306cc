"""How time and memory grow with bytes and with nodes. Imports nothing large, like `convert`."""

from __future__ import annotations

import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.convert import Command, compare, nnconv_to
from bench.tables import print_table
from bench.workspace import ROOT, WORK

_TARGETS = (".param", ".onnx")
_FEW, _MANY = 2000, 20000


def _made(path: Path) -> Path:
    subprocess.run([sys.executable, "-m", "bench.scale_models", path], cwd=ROOT, check=True)
    return path


def _copy(model: Path, out: Path) -> Command:
    return ["cp", *model.parent.iterdir(), out]


def _huge_rows(source: str, runs: int) -> list[list[str]]:
    with TemporaryDirectory(dir=WORK) as folder:
        model = _made(Path(folder, f"huge{source}"))
        copy, *costs = compare([_copy, *map(nnconv_to, _TARGETS)], model, runs)
    return [
        [
            f"{source} to {target}",
            f"{cost.seconds:.2f}",
            f"{copy.seconds:.2f}",
            f"{cost.seconds / copy.seconds:.2f}x",
            f"{cost.mebibytes:.0f}",
        ]
        for target, cost in zip(_TARGETS, costs)
        if cost and copy
    ]


def _node_rows(source: str, form: str, runs: int) -> list[list[str]]:
    with TemporaryDirectory(dir=WORK) as folder:
        models = [_made(Path(folder, f"{form}-{count}{source}")) for count in (_FEW, _MANY)]
        costs = [compare(list(map(nnconv_to, _TARGETS)), model, runs) for model in models]
    return [
        [
            f"{form}, {source} to {target}",
            f"{few.seconds:.2f}",
            f"{many.seconds:.2f}",
            f"{many.seconds / few.seconds:.1f}x",
            f"{many.mebibytes:.0f}",
        ]
        for target, few, many in zip(_TARGETS, *costs)
        if few and many
    ]


def run(options: Namespace) -> bool:
    WORK.mkdir(exist_ok=True)
    sources = [source for source in (".h5", ".onnx") if source in options.sources]
    forms = [(source, form) for form in ("chain", "wide") for source in sources]
    by_nodes = [row for form in forms for row in _node_rows(*form, options.runs)]
    heads = ["Graph", f"{_FEW:,} nodes, s", f"{_MANY:,} nodes, s", "Growth", "MiB"]
    print_table("Ten times the nodes", heads, by_nodes)
    by_bytes = [row for source in sources for row in _huge_rows(source, options.runs)]
    print_table("5 GiB of weights", ["Conversion", "nnconv s", "cp s", "Ratio", "MiB"], by_bytes)
    return len(by_nodes + by_bytes) == 3 * len(sources) * len(_TARGETS)
