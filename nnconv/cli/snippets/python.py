"""Calling code in Python. Names and paths appear only as ASCII literals."""

from __future__ import annotations

from collections.abc import Iterator

from nnconv.api.report import Report
from nnconv.cli.snippets.example import filling, remark, sizes


def for_ncnn(report: Report) -> Iterator[str]:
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
    yield from _inputs(report)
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
    yield from _results(report)


def for_onnxruntime(report: Report) -> Iterator[str]:
    yield f"""\
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession({report.files[0]!a}, providers=["CPUExecutionProvider"])
"""
    yield from _inputs(report)
    yield f"names = {[port.name for port in report.outputs]!a}"
    yield "outputs = dict(zip(names, session.run(names, inputs)))\n"
    yield from _results(report)


def _inputs(report: Report) -> Iterator[str]:
    yield "# Put your data here, with these element types."
    yield "inputs = {"
    for port in report.inputs:
        maker = "ones" if filling(port, report) else "zeros"
        array = f"np.{maker}({tuple(sizes(port))}, {port.dtype!a})"
        yield f"    {port.name!a}: {array},{remark(port, '#')}"
    yield "}\n"


def _results(report: Report) -> Iterator[str]:
    yield "for name, result in outputs.items():"
    yield "    print(ascii(name), result)"
    if report.states:
        yield "\n# The next run goes on from these states."
    for output, fed in report.states.items():
        yield f"inputs[{fed!a}] = outputs[{output!a}]"
