"""Calling code in C++. Names and paths appear only as ASCII literals."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from nnconv.api.report import Report
from nnconv.cli.snippets.example import filling, remark, sizes

ELEMENT_TYPES = {
    "float16": "Ort::Float16_t",
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    **{f"{sign}int{n}": f"{sign}int{n}_t" for sign in ("", "u") for n in (8, 16, 32, 64)},
}
_ESCAPED = b'"\\?'  # two question marks can start a trigraph


def for_ncnn(report: Report) -> Iterator[str]:
    param, weights = (_literal(os.fsencode(path)) for path in report.files)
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
        yield f"    ncnn::Mat in{i}({_listed(reversed(sizes(port)))});"
        yield f"    in{i}.fill({value});{remark(port, '//', port.dtype)}"
        yield f"    if (extractor.input({_literal(port.name.encode())}, in{i})) return 1;"
    for i, port in enumerate(report.outputs):
        name = _literal(port.name.encode())
        yield f"\n    ncnn::Mat out{i};{remark(port, '//')}"
        yield f"    if (extractor.extract({name}, out{i})) return 1;"
        yield f'    std::printf("%s starts with %g\\n", {name}, out{i}[0]);'
    yield from _ending(report, "in{}", "out{}")


def for_onnxruntime(report: Report) -> Iterator[str]:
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
    Ort::Session session(env, ORT_TSTR({_literal(os.fsencode(report.files[0]))}), options);
"""
    for side, ports in (("input", report.inputs), ("output", report.outputs)):
        names = _listed(_literal(port.name.encode()) for port in ports)
        yield f"    std::vector<const char*> {side}_names = {{{names}}};"
    yield "    std::vector<Ort::Value> inputs;  // put your data here"
    for port in report.inputs:
        arguments = f"{{{_listed(sizes(port))}}}, {filling(port, report)}"
        tensor = f"filled<{ELEMENT_TYPES[port.dtype]}>({arguments})"
        yield f"    inputs.push_back({tensor});{remark(port, '//')}"
    yield """
    std::vector<Ort::Value> outputs = session.Run(
        Ort::RunOptions(), input_names.data(), inputs.data(), inputs.size(),
        output_names.data(), output_names.size());"""
    for i, port in enumerate(report.outputs):
        if port.dtype in ELEMENT_TYPES:
            first = f"float(outputs[{i}].GetTensorData<{ELEMENT_TYPES[port.dtype]}>()[0])"
            yield f"    if (outputs[{i}].GetTensorTypeAndShapeInfo().GetElementCount())"
            yield f'        std::printf("%s starts with %g\\n", output_names[{i}], {first});'
    yield from _ending(report, "inputs[{}]", "std::move(outputs[{}])")


def _ending(report: Report, fed: str, result: str) -> Iterator[str]:
    inputs = {port.name: i for i, port in enumerate(report.inputs)}
    if report.states:
        yield "\n    // The next run goes on from these states."
    for i, port in enumerate(report.outputs):
        if port.name in report.states:
            yield f"    {fed.format(inputs[report.states[port.name]])} = {result.format(i)};"
    yield "    return 0;\n}"


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _literal(text: bytes) -> str:
    spelt = (chr(b) if 32 <= b < 127 and b not in _ESCAPED else f"\\{b:03o}" for b in text)
    return f'"{"".join(spelt)}"'
