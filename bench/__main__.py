"""`python -m bench`: run suites and print Markdown tables."""

from __future__ import annotations

import argparse
import os
import platform
import sys
from importlib import import_module

from bench.workspace import FAMILIES, MODELS

SUITES = (
    "convert",
    "scale",
    "pytorch",
    "kernels",
    "accuracy",
    "exported",
    "latency",
    "orders",
    "editing",
)
"""Each has a module of the same name, whose `run` tells whether its checks held.

They run in this order: the later ones grow this process, and a child inherits its peak memory.
"""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, default=SUITES)
    add("--models", nargs="+", default=MODELS, metavar="NAME", help="applications, or 'families'")
    add("--sources", nargs="+", default=(".h5", ".keras", ".onnx"), help="which contests to run")
    add("--runs", type=int, default=9, help="timed runs of each contender")
    options = parser.parse_args()
    if options.models == ["families"]:
        options.models = FAMILIES
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    held = [
        import_module(f"bench.{suite}").run(options) for suite in SUITES if suite in options.suites
    ]
    return 0 if all(held) else 1


sys.exit(main())
