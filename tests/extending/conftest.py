import sys

import pytest

from nnconv.cli import main
from nnconv.formats import FORMATS
from nnconv.formats.keras.extension import LAYER_RULES
from nnconv.formats.ncnn.extension import LOWERINGS
from nnconv.formats.onnx.extension import OP_RULES
from nnconv.ops import CORE_OPS
from nnconv.passes.manager.registry import GROUPS, PASSES
from tests.api.conftest import source  # noqa: F401


@pytest.fixture(autouse=True)
def own_tables(monkeypatch):
    """Forget what a test's plug-ins register."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    tables = [
        (table, dict(table))
        for table in (LAYER_RULES, LOWERINGS, OP_RULES, CORE_OPS, PASSES, GROUPS, FORMATS)
    ]
    yield
    for table, before in tables:
        table.clear()
        table.update(before)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs nnconv in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        found, printed = main(list(map(str, arguments))), "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run
