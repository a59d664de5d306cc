from math import inf

import numpy as np
import pytest

from nnconv.ir import Graph
from nnconv.ops.library.attention import band_mask, join_heads, mask_scores, split_heads
from nnconv.passes.general.fold import FoldingBuilder


@pytest.fixture
def build():
    return FoldingBuilder(Graph())


def test_heads_are_runs_of_the_last_axis(build):
    x = np.arange(24, dtype="f").reshape(1, 4, 6)
    heads = split_heads(build, build.constant(x), 3)
    np.testing.assert_array_equal(heads.const.numpy()[:, 1], x[..., 2:4])
    np.testing.assert_array_equal(join_heads(build, heads).const.numpy(), x)


@pytest.mark.parametrize("score", [-1e4, -inf])
def test_a_causal_window_hides_later_and_distant_keys(build, score):
    scores = mask_scores(build, band_mask(build, 3, 3, causal=True, window=2), score)
    expected = [[0, score, score], [0, 0, score], [score, 0, 0]]
    np.testing.assert_array_equal(scores.const.numpy(), [expected])
