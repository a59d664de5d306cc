"""Whole programs that load a converted model in ncnn and run it."""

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


def in_cpp(report: Report) -> Iterator[str]:
    if loop := generation_loop(report):
        yield from _generation_in_cpp(report, loop)
        return
    if report.detector:
        yield '#include <algorithm>\n#include <cstdio>\n#include <vector>\n\n#include "net.h"\n'
        yield CPP_BOXES
    else:
        yield '#include <cstdio>\n\n#include "net.h"\n'
    yield "int main() {"
    yield _loading_in_cpp(report)
    yield "    ncnn::Extractor extractor = net.create_extractor();  // a new one for each run\n"
    yield _CPP_ADVICE
    for i, port in enumerate(report.inputs):
        yield from _mat(f"in{i}", port, report)
        yield f"    if (extractor.input({_name(port)}, in{i})) return 1;"
    for i, port in enumerate(report.outputs):
        yield f"\n    ncnn::Mat out{i};{remark(port, '//')}"
        yield f"    if (extractor.extract({_name(port)}, out{i})) return 1;"
        if not report.detector:
            yield f'    std::printf("%s starts with %g\\n", {_name(port)}, out{i}[0]);'
    if report.detector:
        yield from cpp_boxes(report, "out{}".format, "size_t(out{0}.w) * out{0}.h".format)
    else:
        yield from cpp_ending(report, "in{}", "out{}")


_CPP_ADVICE = (
    "    // Put your data here. A Mat takes its sizes last axis first, and pads each channel(i)."
)


def _name(port: PortReport) -> str:
    return cpp_literal(port.name.encode())


def _mat(variable: str, port: PortReport, report: Report) -> Iterator[str]:
    if port.grows is not None:
        yield f"    ncnn::Mat {variable};  // the cache starts empty"
        return
    value = f"{filling(port, report)}{'' if port.dtype == 'int32' else '.f'}"
    yield f"    ncnn::Mat {variable}({listed(reversed(sizes(port)))});"
    yield f"    {variable}.fill({value});{remark(port, '//', port.dtype)}"


def _loading_in_cpp(report: Report) -> str:
    param, weights = (cpp_literal(os.fsencode(path)) for path in report.files)
    return f"""\
    ncnn::Net net;
    // Set options before loading. Without this line, ncnn may use half precision.
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = false;
    net.opt.use_bf16_storage = false;
    if (net.load_param({param}) || net.load_model({weights})) return 1;"""


def _generation_in_cpp(report: Report, loop: Loop) -> Iterator[str]:
    yield CPP_HEAD.format(header='"net.h"')
    yield """\
template <typename T>
ncnn::Mat row(const Ids& ids) {
    ncnn::Mat mat(int(ids.size()));
    std::copy(ids.begin(), ids.end(), static_cast<T*>(mat.data));
    return mat;
}

int main(int argc, char** argv) {"""
    yield _loading_in_cpp(report)
    firsts = {}
    for i, past in enumerate(loop.pasts):
        if past.grows is None:
            yield from _mat(f"state{i}", past, report)
        firsts[past.name] = f"state{i}" if past.grows is None else "{}"
    yield "\n    // Each input of the cache, the output that it takes next, and its first value."
    yield "    struct State { const char *past, *present; ncnn::Mat value; } states[] = {"
    for past, present in zip(loop.pasts, loop.presents):
        yield f"        {{{_name(past)}, {cpp_literal(present.encode())}, {firsts[past.name]}}},"
    yield "    };"
    if loop.others:
        yield f"\n{_CPP_ADVICE}"
    fed = {
        _name(port): f"row<{'int' if port.dtype == 'int32' else 'float'}>({values})"
        for port, _, values in loop.rows
    }
    for i, port in enumerate(loop.others):
        yield from _mat(f"in{i}", port, report)
        fed[_name(port)] = f"in{i}"
    step = [
        "ncnn::Extractor extractor = net.create_extractor();  // a new one for each step",
        *(f"if (extractor.input({name}, {mat})) return 1;" for name, mat in fed.items()),
        "for (State& state : states)",
        "    if (extractor.input(state.past, state.value)) return 1;",
        "ncnn::Mat logits;",
        f"if (extractor.extract({_name(loop.logits)}, logits)) return 1;",
        "for (State& state : states)",
        "    if (extractor.extract(state.present, state.value)) return 1;",
        "const float* scores = logits.row(logits.h - 1);",
        "const int vocabulary = logits.w;",
    ]
    yield from cpp_generation(loop, step)


def in_python(report: Report) -> Iterator[str]:
    param, weights = report.files
    if loop := generation_loop(report):
        yield "import sys\n"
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
    if loop:
        yield _step_in_python(loop)
        yield from python_generation(report, loop, "ncnn.Mat()")
        return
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


def _step_in_python(loop: Loop) -> str:
    return f"""
def step(inputs, cache):
    with net.create_extractor() as extractor:  # a new one for each step
        for name, value in (inputs | cache).items():
            if isinstance(value, np.ndarray):
                # A Mat borrows the array's memory and ignores its strides.
                packed = np.ascontiguousarray(value)
                value = ncnn.Mat(packed).clone()
            if extractor.input(name, value):
                raise RuntimeError(f"cannot set {{name}}")

        def computed(name):
            status, mat = extractor.extract(name)
            if status:
                raise RuntimeError(f"cannot compute {{name}}")
            return mat

        logits = np.array(computed({loop.logits.name!a}))
        return logits, {{past: computed(present) for past, present, _ in STATES}}

"""
