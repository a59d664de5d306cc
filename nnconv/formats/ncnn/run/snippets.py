"""Whole programs that load a converted model in ncnn and run it once."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from nnconv.formats.backend.snippets import (
    cpp_ending,
    cpp_literal,
    filling,
    listed,
    python_inputs,
    python_results,
    remark,
    sizes,
)

if TYPE_CHECKING:
    from nnconv.api.report import Report


def in_cpp(report: Report) -> Iterator[str]:
    param, weights = (cpp_literal(os.fsencode(path)) for path in report.files)
    yield f"""\
#include <cstdio>

#include "net.h"

int main() {{
    ncnn::Net net;
    // Set options before loading. Without this line, ncnn may use half precision.
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = false;
    net.opt.use_bf16_storage = false;
    if (net.load_param({param}) || net.load_model({weights})) return 1;
    ncnn::Extractor extractor = net.create_extractor();  // a new one for each run

    // Put your data here. A Mat takes its sizes last axis first, and pads each channel(i)."""
    for i, port in enumerate(report.inputs):
        value = "0" if port.dtype == "int32" else f"{filling(port, report)}.f"
        yield f"    ncnn::Mat in{i}({listed(reversed(sizes(port)))});"
        yield f"    in{i}.fill({value});{remark(port, '//', port.dtype)}"
        yield f"    if (extractor.input({cpp_literal(port.name.encode())}, in{i})) return 1;"
    for i, port in enumerate(report.outputs):
        name = cpp_literal(port.name.encode())
        yield f"\n    ncnn::Mat out{i};{remark(port, '//')}"
        yield f"    if (extractor.extract({name}, out{i})) return 1;"
        yield f'    std::printf("%s starts with %g\\n", {name}, out{i}[0]);'
    yield from cpp_ending(report, "in{}", "out{}")


def in_python(report: Report) -> Iterator[str]:
    param, weights = report.files
    yield f"""\
import ncnn
import numpy as np

net = ncnn.Net()
# Set options before loading. Without this line, ncnn may use half precision.
net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
net.opt.use_bf16_storage = False
if net.load_param({param!a}) or net.load_model({weights!a}):
    raise RuntimeError("cannot load the model")
"""
    yield from python_inputs(report)
    yield f"""\
outputs = {{}}
with net.create_extractor() as extractor:  # a new one for each run
    for name, array in inputs.items():
        # A Mat borrows the array's memory and ignores its strides.
        packed = np.ascontiguousarray(array)
        if extractor.input(name, ncnn.Mat(packed).clone()):
            raise RuntimeError(f"cannot set {{name}}")
    for name in {[port.name for port in report.outputs]!a}:
        status, mat = extractor.extract(name)
        if status:
            raise RuntimeError(f"cannot compute {{name}}")
        outputs[name] = np.array(mat)
"""
    yield from python_results(report)
