"""Narrow convolutions of one image become one; any difference between them keeps them apart."""

import pytest

from tests.passes.texts import rewrites
from tests.support.onnx_models import check, model, weights

TWINS = "a = Conv<pads=[1,1,1,1]>(x, u, p) b = Conv<pads=[1,1,1,1]>(x, v)"


def convolutions(body, outputs, passes="default", widths=(4, 24), channels=64, side=7):
    constants = {"u": weights(widths[0], channels, 3, 3), "p": weights(widths[0])}
    constants["v"] = weights(widths[1], channels, 3, 3, seed=1)
    source = model(f"(float[1,{channels},{side},9] x) => ({outputs}) {{ {body} }}", constants)
    return check(source, passes=passes).layer_counts["Convolution"]


@pytest.mark.parametrize("passes", ["default", "merge-siblings", "merge-siblings,default"])
@pytest.mark.parametrize("side", [7, "H"])
@pytest.mark.parametrize("widths", [(4, 24), (16, 16), (32, 12)])
def test_siblings_merge(widths, side, passes):
    assert convolutions(TWINS, "a, b", passes, widths, side=side) == 1
    assert convolutions(f"{TWINS} c = Relu(a) d = Relu(b)", "d, c", passes, widths, side=side) == 1


def test_siblings_of_a_merged_layer_merge_too():
    body = "a = Conv(x, u) b = Conv(x, v) c = Conv(a, u) d = Conv(a, v)"
    assert convolutions(body, "b, c, d", "merge-siblings:max_channels=64", (64, 8)) == 2


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("a = Conv(x, u) b = Conv<strides=[2,1]>(x, v)", {}),
        ("a = Conv(x, u) b = Conv<pads=[0,0,1,0]>(x, v)", {}),
        ("a = Conv(x, u) c = Conv(x, v) b = Relu(c)", {}),
        ("c = Conv(x, u) d = Conv(x, v) a = LeakyRelu<alpha=0.2>(c) b = LeakyRelu(d)", {}),
        (TWINS, {"widths": (64, 64)}),
        (TWINS, {"channels": 3}),
    ],
)
def test_unlike_or_wide_siblings_stay(body, options):
    assert convolutions(body, "a, b", **options) == 2


def test_one_convolution_is_split():
    before = """
        a = Conv(x, random(4, 64, 1, 1), random(4))
        b = Conv(x, random(8, 64, 1, 1), random(8))
        return a, b
    """
    after = """
        y = Conv(x, weight(float32[12, 64, 1, 1]), weight(float32[12]))
        a, b = Split(y, axis=1, sizes=(4, 8))
        return a, b
    """
    rewrites("merge-siblings,fold", (1, 64, 3, 3), before, after)
