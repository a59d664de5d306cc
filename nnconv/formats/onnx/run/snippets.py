"""Whole programs that load a converted model in onnxruntime and run it once."""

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

CPP_TYPES = {
    "float16": "Ort::Float16_t",
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    **{f"{sign}int{n}": f"{sign}int{n}_t" for sign in ("", "u") for n in (8, 16, 32, 64)},
}


def in_cpp(report: Report) -> Iterator[str]:
    yield f"""\
#include <algorithm>
#include <cstdio>
#include <vector>

#include <onnxruntime_cxx_api.h>

template <typename T>
Ort::Value filled(std::vector<int64_t> shape, float value) {{
    Ort::AllocatorWithDefaultOptions allocator;
    Ort::Value tensor = Ort::Value::CreateTensor<T>(allocator, shape.data(), shape.size());
    size_t count = tensor.GetTensorTypeAndShapeInfo().GetElementCount();
    std::fill_n(tensor.GetTensorMutableData<T>(), count, T(value));
    return tensor;
}}

int main() {{
    Ort::Env env;
    Ort::SessionOptions options;
    Ort::Session session(env, ORT_TSTR({cpp_literal(os.fsencode(report.files[0]))}), options);
"""
    for side, ports in (("input", report.inputs), ("output", report.outputs)):
        names = listed(cpp_literal(port.name.encode()) for port in ports)
        yield f"    std::vector<const char*> {side}_names = {{{names}}};"
    yield "    std::vector<Ort::Value> inputs;  // put your data here"
    for port in report.inputs:
        arguments = f"{{{listed(sizes(port))}}}, {filling(port, report)}"
        tensor = f"filled<{CPP_TYPES[port.dtype]}>({arguments})"
        yield f"    inputs.push_back({tensor});{remark(port, '//')}"
    yield """
    std::vector<Ort::Value> outputs = session.Run(
        Ort::RunOptions(), input_names.data(), inputs.data(), inputs.size(),
        output_names.data(), output_names.size());"""
    for i, port in enumerate(report.outputs):
        if port.dtype in CPP_TYPES:
            first = f"float(outputs[{i}].GetTensorData<{CPP_TYPES[port.dtype]}>()[0])"
            yield f"    if (outputs[{i}].GetTensorTypeAndShapeInfo().GetElementCount())"
            yield f'        std::printf("%s starts with %g\\n", output_names[{i}], {first});'
    yield from cpp_ending(report, "inputs[{}]", "std::move(outputs[{}])")


def in_python(report: Report) -> Iterator[str]:
    yield f"""\
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession({report.files[0]!a}, providers=["CPUExecutionProvider"])
"""
    yield from python_inputs(report)
    yield f"names = {[port.name for port in report.outputs]!a}"
    yield "outputs = dict(zip(names, session.run(names, inputs)))\n"
    yield from python_results(report)
