from pathlib import Path

import onnx
import pytest

import nnconv
from nnconv import ops
from nnconv.testing import check_passes
from tests.support.onnx_models import model, weights


@pytest.fixture(autouse=True)
def plugin():
    nnconv.load_plugin(Path(__file__).parents[2] / "examples/dead_channels.py")


def widths(folder, between, passes, target, outputs="y"):
    """Of 8 channels, two are zero, one is only a bias, and one is never read."""
    w, b, v = weights(8, 3, 3, 3).copy(), weights(8).copy(), weights(5, 8, 3, 3).copy()
    w[:3] = b[:2] = v[:, 7] = 0
    text = f"""(float[1,3,9,9] x) => ({outputs}) {{
        c = Conv(x, w, b) h = {between}(c) d = Conv<pads=[1,1,1,1]>(h, v) y = Relu(d)
    }}"""
    onnx.save(model(text, w=w, b=b, v=v), folder / "in.onnx")
    graph = check_passes(folder / "in.onnx", passes, target)
    return [n.output.shape[1] for n in graph.sorted() if ops.steps_of(n)[0].op is ops.Conv]


@pytest.mark.parametrize("target", ["ncnn", "onnx"])
@pytest.mark.parametrize("passes", ["default,dead-channels", "dead-channels,default"])
@pytest.mark.parametrize("between", ["Relu", "MaxPool<kernel_shape=[2,2]>"])
def test_dead_channels_go(tmp_path, between, passes, target):
    assert widths(tmp_path, between, passes, target) == [5, 5]


def test_zeros_that_an_activation_moves_stay(tmp_path):
    assert widths(tmp_path, "Sigmoid", "default,dead-channels", "ncnn") == [7, 5]


def test_channels_with_another_reader_stay(tmp_path):
    assert widths(tmp_path, "Relu", "default,dead-channels", "ncnn", "y, h") == [8, 5]
