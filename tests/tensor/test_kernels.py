import numpy as np
import pytest

from nnconv.tensor import _kernels

pytestmark = pytest.mark.parametrize("simd", [True, False])

HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)


def gather(source, dtype, simd, scale=None):
    out = np.empty(source.shape, dtype)
    return out, _kernels.gather(source, out, scale, simd=simd)


def assert_same_bits(found, expected):
    nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), nan)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(found[~nan].view(bits), expected[~nan].view(bits))


@pytest.mark.parametrize("transposed", [False, True])
def test_every_half_both_ways(simd, transposed):
    halves = HALVES.reshape(256, 256).T if transposed else HALVES
    assert_same_bits(gather(halves, np.float32, simd)[0], halves.astype(np.float32))
    narrowed, overflowed = gather(halves.astype(np.float32), np.float16, simd)
    assert_same_bits(narrowed, halves)
    assert not overflowed


def test_every_bfloat16(simd):
    bits = HALVES.view(np.uint16)
    expected = (bits.astype(np.uint32) << 16).view(np.float32)
    assert_same_bits(gather(bits, np.float32, simd)[0], expected)


def test_rounding_at_and_beside_every_tie(simd):
    finite = HALVES[:0x7C00].astype(np.float32)
    ties = (finite[:-1] + finite[1:]) / 2
    numbers = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    numbers = np.concatenate([numbers, -numbers, np.float32([1e-45, -1e-40])])
    assert_same_bits(gather(numbers, np.float16, simd)[0], numbers.astype(np.float16))


@pytest.mark.parametrize(
    ("number", "overflows"),
    [
        (65504, False),
        (65519.996, False),
        (65520, True),
        (-3e38, True),
        (np.inf, False),
        (np.nan, False),
    ],
)
def test_overflow_is_seen_in_every_position(simd, number, overflows):
    for index in np.ndindex(9, 17):
        source = np.zeros((9, 17), np.float32)
        source[index] = number
        assert gather(source, np.float16, simd)[1] == overflows
        assert gather(source.T, np.float16, simd)[1] == overflows
        assert not gather(source, np.float32, simd)[1]


def test_overflow_counts_the_scale(simd):
    source = np.full(16, 1e5, np.float32)
    assert not gather(source, np.float16, simd, np.float32([0.5]))[1]
    assert gather(source / 2, np.float16, simd, np.float32([2]))[1]


def odd_view(rng, shape, dtype):
    """Zeros of a shape, unaligned, with permuted, skipping and backward axes."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 1, -1, 2], len(shape))
    whole = [shape[axis] * abs(step) for axis, step in zip(order, steps)]
    offset = int(rng.integers(4))
    memory = np.zeros(int(np.prod(whole)) * np.dtype(dtype).itemsize + offset, np.uint8)
    array = np.ndarray(whole, dtype, memory, offset)
    return array[(..., *[slice(None, None, step) for step in steps])].transpose(np.argsort(order))


@pytest.mark.parametrize("stored", ["f2", "f4", "f8", "u2"])
@pytest.mark.parametrize("wanted", ["f2", "f4"])
def test_odd_shapes_strides_and_scales(simd, stored, wanted):
    rng = np.random.default_rng(0)
    for _ in range(200):
        rank = rng.integers(5)
        shape = rng.choice([1, 2, 3, 8, 9, 17, 33, 67, 300][: 9 if rank < 3 else 6], rank).tolist()
        source = odd_view(rng, shape, stored)
        numbers = np.asarray(rng.normal(size=shape))
        if stored == "u2":
            source[...] = numbers.astype(np.float32).view(np.uint32) >> 16
            expected = np.asarray(source.astype(np.uint32) << np.uint32(16)).view(np.float32)
        else:
            source[...] = numbers
            expected = source.astype(np.float32)
        scale = None
        if rng.random() < 0.7:
            scale = np.asarray(rng.normal(size=[rng.choice([1, n]) for n in shape]), np.float32)
            scale = np.asarray(scale, order=rng.choice(["C", "F"]))
            expected = expected * scale
        out = odd_view(rng, shape, wanted) if rng.random() < 0.3 else np.empty(shape, wanted)
        _kernels.gather(source, out, scale, simd=simd)
        np.testing.assert_array_equal(out, expected.astype(wanted))


def test_broadcast_and_empty_sources(simd):
    repeated = np.broadcast_to(np.arange(20, dtype=np.float32), (11, 20))
    for source in (repeated, repeated.T, repeated[:0]):
        np.testing.assert_array_equal(gather(source, np.float32, simd)[0], source)


def test_mismatched_arguments_are_refused(simd):
    good = np.zeros(4, np.float32)
    with pytest.raises(ValueError, match="shape"):
        _kernels.gather(good, good[:3], simd=simd)
    with pytest.raises(ValueError, match="broadcast"):
        _kernels.gather(good, good.copy(), good[:3], simd=simd)
    for dtype in (">f4", "i4"):
        with pytest.raises(TypeError):
            _kernels.gather(good.astype(dtype), good, simd=simd)
