"""Einstein summation against NumPy's."""

import numpy as np
import pytest

from nnconv import ops
from nnconv.errors import ModelError
from nnconv.ir import Graph, ModelInfo
from nnconv.tensor import Strided


def evaluate(value):
    if value.const is not None:
        return value.const.numpy()
    node = value.producer
    arrays = list(map(evaluate, node.inputs))
    if node.op is ops.Dense:
        return arrays[0] @ arrays[1].T + arrays[2]
    if node.op.view:
        return node.op.view(*map(Strided, arrays), **node.attrs).numpy()
    return node.op.fold(*arrays, **node.attrs)


@pytest.mark.parametrize("constant", [None, 0, -1])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("...ii ->...i", [(2, 3, 3)]),
        ("i,i", [(3,), (3,)]),
        ("i,j->ji", [(3,), (2,)]),
        (",ij->j", [(), (2, 3)]),
        ("...ij,...jk->...ki", [(5, 1, 2, 3), (4, 3, 2)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("bij,bjk->bk", [(1, 2, 3), (4, 3, 1)]),
        ("abc,cde->aebd", [(2, 3, 4), (4, 5, 6)]),
        ("ab,bc,cd,b->da", [(2, 3), (3, 4), (4, 5), (3,)]),
    ],
)
def test_matches_numpy(equation, shapes, constant):
    rng, build = np.random.default_rng(0), ops.Builder(Graph(ModelInfo()))
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    operands = [build.Identity(array) for array in arrays]
    if constant is not None:
        operands[constant] = build.constant(arrays[constant])
    found, expected = ops.einsum(build, equation, *operands), np.einsum(equation, *arrays)
    assert found.shape == expected.shape
    np.testing.assert_allclose(evaluate(found), expected, atol=1e-4)


@pytest.mark.parametrize("equation", ["i", "ij,jk", "ij->k", "ij->ii", "i1", "ii", "ijk..."])
def test_impossible_equations(equation):
    build = ops.Builder(Graph(ModelInfo()))
    with pytest.raises(ModelError):
        ops.einsum(build, equation, build.constant(np.ones((2, 3))))
