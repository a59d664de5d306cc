from pathlib import Path

import onnx
import pytest

import nnconv
from nnconv.data import Data
from nnconv.formats.running.runner import Runner
from nnconv.verification.check import Verifier
from nnconv.verification.reference import Reference


@pytest.fixture(scope="module")
def runners():
    with Runner() as own, Runner() as other:
        yield own, other


@pytest.fixture
def check(runners, tmp_path):
    """Verifies the conversion of `converted`, or else of the source, against the source."""

    def file_of(built, name):
        if isinstance(built, Path):
            return built
        onnx.save(built, tmp_path / name)
        return tmp_path / name

    def check(source, converted=None, suffix=".param", data=None, framework=False, **options):
        source, target = file_of(source, "source.onnx"), tmp_path / f"out{suffix}"
        nnconv.convert(file_of(converted or source, "other.onnx"), target, **options)
        reference = Reference(nnconv.load(source), runners[0], tmp_path, framework)
        return Verifier(reference, runners[1], data and Data(data), 0).verify(target, None, False)

    return check
