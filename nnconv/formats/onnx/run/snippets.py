"""Whole programs that load a converted model in onnxruntime and run it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from nnconv.formats.backend.boxes import CPP_BOXES, cpp_boxes
from nnconv.formats.backend.generation import (
    CPP_HEAD,
    Loop,
    cpp_generation,
    generation_loop,
    python_generation,
)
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
    from nnconv.api.report import PortReport, Report

CPP_TYPES = {
    "float16": "Ort::Float16_t",
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    **{f"{sign}int{n}": f"{sign}int{n}_t" for sign in ("", "u") for n in (8, 16, 32, 64)},
}

_FILLED = """\
template <typename T>
Ort::Value filled(std::vector<int64_t> shape, float value) {
    Ort::AllocatorWithDefaultOptions allocator;
    Ort::Value tensor = Ort::Value::CreateTensor<T>(allocator, shape.data(), shape.size());
    size_t count = tensor.GetTensorTypeAndShapeInfo().GetElementCount();
    std::fill_n(tensor.GetTensorMutableData<T>(), count, T(value));
    return tensor;
}
"""
_ROW = """\
template <typename T>
Ort::Value row(const Ids& ids, size_t rank) {
    std::vector<int64_t> shape(rank, 1);
    shape.back() = int64_t(ids.size());
    Ort::Value tensor = filled<T>(shape, 0);
    T* data = tensor.GetTensorMutableData<T>();
    for (int id : ids) *data++ = T(float(id));
    return tensor;
}
"""
_RUN = [
    "std::vector<Ort::Value> outputs = session.Run(",
    "    Ort::RunOptions(), input_names.data(), inputs.data(), inputs.size(),",
    "    output_names.data(), output_names.size());",
]


def in_cpp(report: Report) -> Iterator[str]:
    if loop := generation_loop(report):
        yield from _generation_in_cpp(report, loop)
        return
    yield "#include <algorithm>\n#include <cstdio>\n#include <vector>\n"
    yield "#include <onnxruntime_cxx_api.h>\n"
    yield _FILLED
    if report.detector:
        yield CPP_BOXES
    yield "int main() {"
    yield from _loading_in_cpp(report, report.inputs, [port.name for port in report.outputs])
    yield ""
    yield from (f"    {line}" for line in _RUN)
    count = "outputs[{}].GetTensorTypeAndShapeInfo().GetElementCount()".format
    if report.detector:
        yield from cpp_boxes(report, "outputs[{}].GetTensorData<float>()".format, count)
        return
    for i, port in enumerate(report.outputs):
        if port.dtype in CPP_TYPES:
            first = f"float(outputs[{i}].GetTensorData<{CPP_TYPES[port.dtype]}>()[0])"
            yield f"    if ({count(i)})"
            yield f'        std::printf("%s starts with %g\\n", output_names[{i}], {first});'
    yield from cpp_ending(report, "inputs[{}]", "std::move(outputs[{}])")


def _loading_in_cpp(report: Report, inputs: list[PortReport], outputs: list[str]) -> Iterator[str]:
    yield f"""\
    Ort::Env env;
    Ort::SessionOptions options;
    Ort::Session session(env, ORT_TSTR({cpp_literal(os.fsencode(report.files[0]))}), options);
"""
    for side, names in (("input", [port.name for port in inputs]), ("output", outputs)):
        literals = listed(cpp_literal(name.encode()) for name in names)
        yield f"    std::vector<const char*> {side}_names = {{{literals}}};"
    yield "    std::vector<Ort::Value> inputs;  // put your data here"
    for port in inputs:
        arguments = f"{{{listed(sizes(port))}}}, {filling(port, report)}"
        tensor = f"filled<{CPP_TYPES[port.dtype]}>({arguments})"
        yield f"    inputs.push_back({tensor});{remark(port, '//')}"


def _generation_in_cpp(report: Report, loop: Loop) -> Iterator[str]:
    yield from (CPP_HEAD.format(header="<onnxruntime_cxx_api.h>"), _FILLED, _ROW)
    yield "int main(int argc, char** argv) {"
    inputs = [*loop.pasts, *(row.port for row in loop.rows), *loop.others]
    yield from _loading_in_cpp(report, inputs, [*loop.presents, loop.logits.name])
    states = len(loop.pasts)
    step = [
        f"inputs[{i}] = row<{CPP_TYPES[port.dtype]}>({values}, {len(port.shape or ())});"
        for i, (port, _, values) in enumerate(loop.rows, states)
    ]
    step += [
        *_RUN,
        f"for (int i = 0; i < {states}; i++) inputs[i] = std::move(outputs[i]);  // the cache",
        "const auto type = outputs.back().GetTensorTypeAndShapeInfo();",
        "const int64_t vocabulary = type.GetShape().back();",
        f"const auto* logits = outputs.back().GetTensorData<{CPP_TYPES[loop.logits.dtype]}>();",
        "const auto* scores = logits + type.GetElementCount() - vocabulary;",
    ]
    yield from cpp_generation(loop, step)


def in_python(report: Report) -> Iterator[str]:
    if loop := generation_loop(report):
        yield "import sys\n"
    yield f"""\
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession({report.files[0]!a}, providers=["CPUExecutionProvider"])
"""
    if loop:
        yield f"""
def step(inputs, cache):
    names = [{loop.logits.name!a}, *(present for _, present, _ in STATES)]
    logits, *presents = session.run(names, inputs | cache)
    return logits, dict(zip(cache, presents))

"""
        yield from python_generation(report, loop)
        return
    yield from python_inputs(report)
    yield f"names = {[port.name for port in report.outputs]!a}"
    yield "outputs = dict(zip(names, session.run(names, inputs)))\n"
    yield from python_results(report)
