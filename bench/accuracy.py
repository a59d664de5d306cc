"""Converts each application, runs it in ncnn and compares with what Keras gave."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ncnn
import numpy as np
from numpy.typing import NDArray

import nnconv
from bench.tables import print_table
from bench.workspace import WORK, ensure_models, model_path, source_path

TOLERANCE = 1e-3
LEAST_DEPENDENCE = 10 * TOLERANCE
"""A model that gives nearly the same output for both inputs would prove nothing."""


def run_in_ncnn(report: nnconv.Report, images: NDArray[Any]) -> NDArray[Any]:
    net = ncnn.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    files = {Path(file).suffix: file for file in report.files}
    if net.load_param(files[".param"]) or net.load_model(files[".bin"]):
        raise RuntimeError(f"ncnn cannot load the conversion of {report.source}")
    outputs = []
    for image in images:
        planes = np.ascontiguousarray(image.transpose(2, 0, 1))
        with net.create_extractor() as extractor:
            extractor.input(report.inputs[0].name, ncnn.Mat(planes).clone())
            status, output = extractor.extract(report.outputs[0].name)
            if status:
                raise RuntimeError(f"ncnn cannot run the conversion of {report.source}")
            outputs.append(np.array(output))
    return np.stack(outputs)


def run(options: Namespace) -> bool:
    ensure_models(options.models)
    rows, held = [], True
    for name in options.models:
        with np.load(model_path(name, ".npz")) as saved, TemporaryDirectory(dir=WORK) as out:
            report = nnconv.convert(source_path(name), Path(out, "model.param"))
            got, expected = run_in_ncnn(report, saved["inputs"]), saved["outputs"]
        largest = np.abs(expected).max(axis=1)
        error = (np.abs(got - expected).max(axis=1) / largest).max()
        dependence = np.abs(got[0] - got[1]).max() / largest.max()
        is_right = bool(error <= TOLERANCE and dependence >= LEAST_DEPENDENCE)
        held &= is_right
        layers = f"{report.source_layers} -> {report.target_layers}"
        verdict = "right" if is_right else "FAILED"
        rows.append([name, layers, f"{error:.1e}", f"{dependence:.2f}", verdict])
    header = ["Model", "Layers", "Error", "Change between inputs", "Verdict"]
    print_table(f"ncnn {ncnn.__version__} against Keras", header, rows)
    return held
