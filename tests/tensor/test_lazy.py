import numpy as np
import pytest

from nnconv.ir import FLOAT32
from nnconv.tensor import Deferred, Strided, as_tensor, concatenate


def leaf(rng, shape, loads):
    array = rng.integers(-9, 10, shape).astype(np.float32)
    stored = Strided(array.astype(rng.choice(["f2", "f4", "f8"])), dtype=FLOAT32)
    if rng.random() < 0.7:
        return stored, array
    return Deferred(array.shape, FLOAT32, lambda: loads.append(1) or stored), array


def other_shape(rng, size):
    shape = []
    for _ in range(rng.integers(4)):
        shape.append(
            int(rng.choice([n for n in range(1, min(size, 30) + 1) if size % n == 0] or 1))
        )
        size //= shape[-1] or 1
    return [*shape, size]


def step(rng, tensor, array, loads):
    axis = int(rng.integers(array.ndim))
    match rng.integers(5):
        case 0:
            perm = rng.permutation(array.ndim).tolist()
            return tensor.transpose(*perm), array.transpose(perm)
        case 1:
            shape = other_shape(rng, array.size)
            return tensor.reshape(*shape), array.reshape(shape)
        case 2:
            size = array.shape[axis]
            start, stop = sorted(rng.integers(size + 1, size=2).tolist())
            stop = size if rng.random() < 0.7 else stop
            indices = range(start // 2, stop)[:: rng.choice([1, 1, 2, -1, -2])]
            return tensor.slice(axis, indices), array.take(np.array(indices, int), axis)
        case 3:
            shape = [rng.choice([1, n]) for n in array.shape[axis:]]
            factors = rng.choice(np.float32([-1, 0.5, 2]), shape)
            return tensor.scaled(factors), array * factors
    shape = [*array.shape[:axis], rng.integers(1, 4), *array.shape[axis + 1 :]]
    extra, values = leaf(rng, shape, loads)
    return concatenate([tensor, extra], axis), np.concatenate([array, values], axis)


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_match_numpy_and_read_nothing_early(seed):
    rng = np.random.default_rng(seed)
    for _ in range(400):
        loads = []
        tensor, array = leaf(rng, rng.choice([1, 2, 3, 4, 6], rng.integers(1, 5)), loads)
        for _ in range(rng.integers(1, 9)):
            tensor, array = step(rng, tensor, array, loads)
            assert tensor.shape == array.shape
        assert not loads
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
        pieces = [piece.numpy().ravel() for piece in tensor.pieces()]
        np.testing.assert_array_equal(np.concatenate(pieces), array.ravel())


def test_flatten_then_dense_with_a_batch_norm_stays_a_view():
    kernel = np.arange(24 * 5, dtype=np.float32).reshape(24, 5)
    rows = as_tensor(kernel).transpose(1, 0).reshape(5, 2, 3, 4).transpose(0, 3, 1, 2)
    (piece,) = rows.reshape(5, 24).scaled(np.ones((5, 1))).pieces()
    assert np.shares_memory(piece.array, kernel)


def test_reordered_gates_stay_views():
    kernel = np.arange(3 * 8, dtype=np.float32).reshape(3, 8)
    i, f, c, o = as_tensor(kernel).transpose(1, 0).split(4)
    pieces = concatenate([i, f, o, c]).reshape(1, 8, 3).pieces()
    assert [np.shares_memory(piece.array, kernel) for piece in pieces] == [True] * 4


def test_long_chains_do_not_overflow_the_stack():
    scaled = joined = as_tensor(np.int32([3]))
    for _ in range(3000):
        scaled, joined = scaled.scaled(-1), concatenate([joined, as_tensor(np.int32([1]))])
    assert scaled.numpy().tolist() == [3]
    assert joined.numpy().sum() == 3003


def test_reshape_keeps_the_size():
    with pytest.raises(ValueError, match="cannot reshape"):
        as_tensor(np.zeros(6)).reshape(4)


@pytest.mark.parametrize("sizes", [(2, 7), (3, 60), (8, 12), (9, 99), (1,)])
def test_a_corner_of_merged_axes_copies_little_more_than_itself(sizes, monkeypatch):
    stored = np.arange(3 * 4 * 5 * 8, dtype=FLOAT32).reshape(3, 4, 5, 8)
    weight = Strided(stored).transpose(3, 2, 0, 1).reshape(8, 60).scaled(np.arange(8)[:, None])
    expected, copied = weight.numpy()[tuple(map(slice, sizes))], []
    copy_to = Strided.copy_to
    monkeypatch.setattr(Strided, "copy_to", lambda x, to: copied.append(x.size) or copy_to(x, to))
    np.testing.assert_array_equal(weight.corner(*sizes).numpy(), expected)
    assert max(copied) < 2 * expected.size
