import tracemalloc

import numpy as np
import pytest

from nnconv.tensor import (
    Strided,
    dequantized,
    packed_nibbles,
    quantized,
)


@pytest.mark.parametrize(("bits", "block", "steps"), [(8, 77, 0.5), (8, 32, 0.5), (4, 32, 1)])
def test_each_weight_is_within_its_step(bits, block, steps):
    matrix = np.random.default_rng(0).normal(size=(77, 9000)).astype(np.float32).T
    matrix[3] = 0
    integers, scales = quantized(Strided(matrix), bits, block, "w")
    errors = np.abs(dequantized(integers, scales, block).numpy() - matrix)
    assert (errors <= 1.001 * steps * np.abs(scales.numpy()).repeat(block, 1)[:, :77]).all()
    assert (integers.numpy().min(), integers.numpy().max()) == {8: (-127, 127), 4: (-8, 7)}[bits]


def test_nibbles_come_low_first():
    integers = Strided(np.int8([[-8, 7, -1]]))
    assert packed_nibbles(integers, 0, 2).numpy().tolist() == [[0x78, 0x0F]]
    assert packed_nibbles(integers, 8, 3).numpy().tolist() == [[0xF0, 0x87, 0x88]]


def test_a_matrix_is_never_whole_in_memory():
    matrix = Strided(np.broadcast_to(np.arange(1024, dtype=np.float32), (2**15, 1024)))
    tracemalloc.start()
    count = sum(piece.size for piece in quantized(matrix, 8, 1024, "w")[0].pieces())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == matrix.size
    assert peak < matrix.size / 4
