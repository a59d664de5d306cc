import pytest

from nnconv.passes.manager.registry import PASSES
from tests.support.handmade_h5 import write_classifier


@pytest.fixture(autouse=True)
def own_passes():
    """Forget the passes that a test registers."""
    before = dict(PASSES)
    yield
    PASSES.clear()
    PASSES.update(before)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """model.h5, in an otherwise empty working folder."""
    monkeypatch.chdir(tmp_path)
    return write_classifier(tmp_path / "model.h5")
