"""Runs converted models as a phone would, in float16.

NNCONV_TEST_PHONE_PYTHON names a Python whose ncnn computes in float16, such as one for arm64 under
qemu. Without it the simulation stands in, and the tests of the simulation itself are skipped.
"""

import atexit
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from nnconv.formats.running.runner import Runner
from nnconv.verification.converted import Converted
from tests.support.onnx_models import convert, session_of
from tests.support.runtimes import NcnnProcess, to_target_layout

PHONE_PYTHON = os.environ.get("NNCONV_TEST_PHONE_PYTHON")
needs_phone = pytest.mark.skipif(not PHONE_PYTHON, reason="NNCONV_TEST_PHONE_PYTHON is not set")

_PHONE = NcnnProcess(PHONE_PYTHON)
atexit.register(_PHONE.close)


@cache
def _runner():
    runner = Runner()
    atexit.register(runner.__exit__)
    return runner


def simulate(path, feeds, names):
    path = Path(path)
    return list(Converted(path, _runner(), path.parent).on_phone().run(feeds, names).values())


def run_on_phone(path, feeds, names):
    if not PHONE_PYTHON:
        return simulate(path, feeds, names)
    return _PHONE.run(str(path), str(Path(path).with_suffix(".bin")), feeds, names, "default")


def errors_on_phone(report, inputs, expected, run=run_on_phone):
    """Each output's difference from the source's, over its largest value. NaN becomes inf."""
    feeds = {port.name: to_target_layout(x, port) for port, x in zip(report.inputs, inputs)}
    found = run(report.files[0], feeds, [port.name for port in report.outputs])
    wanted = map(to_target_layout, expected, report.outputs)
    return [
        np.nan_to_num((ours - theirs) / np.abs(theirs).max(initial=1e-6), nan=np.inf, posinf=np.inf)
        for ours, theirs in zip(found, wanted, strict=True)
    ]


def error_on_phone(source, *inputs, run=run_on_phone, **options):
    """Converts an ONNX model. Gives its worst error on a phone, and the report."""
    report = convert(source, **options)
    given = {port.source_name: x for port, x in zip(report.inputs, inputs, strict=True)}
    errors = errors_on_phone(report, inputs, session_of(source).run(None, given), run)
    return max(np.abs(each).max() for each in errors), report
