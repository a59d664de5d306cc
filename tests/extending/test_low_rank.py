from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv import ops
from nnconv.testing import check_passes
from tests.support.onnx_models import model, weights


@pytest.fixture(autouse=True)
def plugin():
    nnconv.load_plugin(Path(__file__).parents[2] / "examples/low_rank.py")


def of_rank(rank, outputs, *rest):
    rng = np.random.default_rng(rank)
    matrix = rng.normal(size=(outputs, rank)) @ rng.normal(size=(rank, np.prod(rest)))
    return matrix.reshape(outputs, *rest).astype(np.float32) / 8


SOURCE = model(
    """(float[1,6,7,7] x) => (y) {
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w, b) r = Relu(c)
        f = Flatten(r) y = Gemm<transB=1>(f, v)
    }""",
    w=of_rank(3, 16, 6, 3, 3),
    b=weights(16),
    v=of_rank(2, 10, 256),
)


def widths(graph):
    layers = [n for n in graph.sorted() if ops.steps_of(n)[0].op in (ops.Conv, ops.Dense)]
    return [layer.inputs[1].shape[0] for layer in layers]


@pytest.mark.parametrize("target", ["ncnn", "onnx"])
@pytest.mark.parametrize("passes", ["default,low-rank", "low-rank,default"])
def test_weights_of_low_rank_factor_exactly(passes, target):
    assert widths(check_passes(SOURCE, passes, target)) == [3, 16, 2, 10]


def test_a_lower_rank_loses_accuracy():
    assert widths(nnconv.optimize(nnconv.load(SOURCE), "low-rank:rank=1")) == [1, 16, 1, 10]
    with pytest.raises(AssertionError, match="has an error"):
        check_passes(SOURCE, "low-rank:rank=1")
