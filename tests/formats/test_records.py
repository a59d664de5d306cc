"""The built-in `Format` records."""

import subprocess
import sys
from inspect import getclosurevars
from pkgutil import resolve_name

import onnx
import pytest

from nnconv import formats
from tests.support.onnx_models import model

CONVERT = """
import sys, nnconv

nnconv.convert(*sys.argv[1:])
print(*sys.modules)
"""


@pytest.mark.parametrize("format", formats.FORMATS.values(), ids=formats.FORMATS)
def test_every_lazy_name_exists(format):
    fields = [*format, *format.snippets.values(), *(format.runtime or ())]
    functions = [own for own in fields if getattr(own, "__qualname__", "").startswith("lazy.")]
    assert functions
    for function in functions:
        assert callable(resolve_name(getclosurevars(function).nonlocals["name"]))
    assert format.runtime is None or format.runtime.script.is_file()
    assert format.target is None or format.target().name == format.name


def test_a_conversion_imports_only_the_formats_that_it_uses(tmp_path):
    onnx.save(model("(float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    command = [sys.executable, "-c", CONVERT, tmp_path / "m.onnx", tmp_path / "m.nn"]
    modules = subprocess.check_output(command, text=True).split()
    used = {name for name in formats.FORMATS if any(f"formats.{name}." in m for m in modules)}
    assert used == {"onnx", "barracuda"}
    assert "tqdm" not in modules
