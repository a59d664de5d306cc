"""The snippets that generate tokens and that print boxes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nnconv.cli import main
from tests.support import onnx_models
from tests.support.decoders import OTHER, decoder, greedy_tokens
from tests.support.onnx_models import ints

pytestmark = pytest.mark.parametrize("target", ["out.param", "out.onnx"])


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys, target):
    monkeypatch.chdir(tmp_path)

    def run(model, *arguments):
        assert main([str(onnx_models.saved(model)), target, "--snippet", "python"]) == 0
        Path("call.py").write_text(capsys.readouterr().out)
        command = [sys.executable, "call.py", *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    return run


@pytest.mark.parametrize(
    "form", [{}, {"names": OTHER}, {"new": 1}, {"counts_itself": True}], ids=str
)
def test_a_decoder_generates_the_greedy_tokens(printed, form):
    expected = greedy_tokens([3, 7, 1], 32, counts_itself="counts_itself" in form)
    assert len(set(expected)) > 2
    assert list(map(int, printed(decoder(**form), 3, 7, 1).split())) == expected


# The second overlaps the first, the third does too but is of another class, and the last is weak.
CORNERS = np.float32(
    [[10, 10, 50, 50], [12, 12, 52, 52], [12, 10, 50, 50], [70, 60, 90, 99], [0, 0, 5, 5]]
)
SCORES = np.float32(
    [[0.9, 0.1, 0.1], [0.8, 0.1, 0.1], [0.1, 0.1, 0.7], [0.1, 0.6, 0.1], [0.2, 0.1, 0.1]]
)
BOXES = """\
class 0 score 0.900 box 10.0 10.0 50.0 50.0
class 2 score 0.700 box 12.0 10.0 50.0 50.0
class 1 score 0.600 box 70.0 60.0 90.0 99.0
"""
CENTRED = """
    sum = Add(low, high)
    centre = Div(sum, two)
    size = Sub(high, low)"""
HEADS = {
    "columns first": f"""(y) {{ {{}} {CENTRED}
        cells = Concat<axis = 2>(centre, size)
        box = Mul(cells, one)
        rows = Concat<axis = 2>(box, scores)
        y = Transpose<perm = [0, 2, 1]>(rows) }}""",
    "objectness": f"""(y) {{ {{}} {CENTRED}
        y = Concat<axis = 2>(centre, size, with_objectness) }}""",
    "corners": """(y) { {}
        box = Concat<axis = 2>(low, high)
        y = Concat<axis = 2>(box, scores) }""",
    "cut before suppression": """(box, by_class) { {}
        box = Concat<axis = 2>(low, high)
        by_class = Transpose<perm = [0, 2, 1]>(scores) }""",
}


def detector(head):
    """On an image of ones, its layer gives the candidates above."""
    chances = np.hstack([SCORES, np.full((5, 1), 0.95), SCORES / 0.95])
    columns = np.hstack([50 - CORNERS[:, :2], CORNERS[:, 2:] - 50, np.log(chances / (1 - chances))])
    start = """
        features = Conv(image, kernel)
        raw = Reshape(features, table)
        before, after, classes, both = Split<axis = 2>(raw, widths)
        low = Sub(anchors, before)
        high = Add(anchors, after)
        scores = Sigmoid(classes)
        with_objectness = Sigmoid(both)"""
    return onnx_models.model(
        "(float[1,3,2,2] image) => " + HEADS[head].replace("{}", start),
        kernel=np.tile(columns.reshape(-1, 1, 1, 1) / 12, (1, 3, 2, 2)).astype(np.float32),
        table=ints(1, 5, 11),
        widths=ints(2, 2, 3, 4),
        anchors=np.full((1, 5, 2), 50, np.float32),
        one=np.ones((1, 5, 1), np.float32),
        two=np.float32(2),
    )


@pytest.mark.parametrize("head", HEADS)
def test_a_detector_prints_its_boxes(printed, head):
    assert printed(detector(head)) == BOXES
