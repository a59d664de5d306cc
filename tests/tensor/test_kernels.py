import platform

import numpy as np
import pytest

from nnconv.tensor import _kernels
from nnconv.tensor.half import product_in_half
from tests.tensor.random_gathers import assert_same_bits, check_all

HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.fixture(params=[True, False])
def simd(request):
    return request.param


def gather(source, dtype, simd, scale=None):
    out = np.empty(source.shape, dtype)
    return out, _kernels.gather(source, out, scale, simd=simd)


@pytest.mark.parametrize("transposed", [False, True])
@np.errstate(invalid="ignore")  # signalling NaNs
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


def test_odd_shapes_strides_and_scales():
    check_all(1500)


def test_nans_are_the_same_on_both_paths():
    payloads = np.arange(1, 2**23, 1021, dtype=np.uint32) | np.uint32(0x7F800000)
    for source, dtype in ((HALVES, np.float32), (payloads.view(np.float32), np.float16)):
        assert gather(source, dtype, True)[0].tobytes() == gather(source, dtype, False)[0].tobytes()


@pytest.mark.skipif(platform.machine().lower() not in ("arm64", "aarch64"), reason="not arm64")
def test_arm64_always_has_vectors():
    assert _kernels.HAS_SIMD


def test_broadcast_and_empty_sources(simd):
    repeated = np.broadcast_to(np.arange(20, dtype=np.float32), (11, 20))
    for source in (repeated, repeated.T, repeated[:0]):
        np.testing.assert_array_equal(gather(source, np.float32, simd)[0], source)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 200, 13), (20, 5, 600), (2, 0, 9)])
def test_products_round_every_partial_sum(simd, shape):
    rows, terms, columns = shape
    random = np.random.default_rng(0)
    a, b, start = (
        random.normal(size=(2, *sizes)).astype(np.float16).astype(np.float32)
        for sizes in ((rows, terms), (terms, columns), (rows, columns))
    )
    expected, sums = start, start.copy()
    for k in range(terms):
        expected = (expected + a[..., k, None] * b[:, None, k]).astype(np.float16).astype("f4")
    _kernels.add_products_in_half(sums, a, b, simd)
    assert_same_bits(sums, expected)
    assert_same_bits(np.ascontiguousarray(product_in_half(a, b, start)), expected)
    with pytest.raises(ValueError, match="do not fit"):
        _kernels.add_products_in_half(sums, a, b[:1], simd)


def test_mismatched_arguments_are_refused(simd):
    good = np.zeros(4, np.float32)
    with pytest.raises(ValueError, match="shape"):
        _kernels.gather(good, good[:3], simd=simd)
    with pytest.raises(ValueError, match="broadcast"):
        _kernels.gather(good, good.copy(), good[:3], simd=simd)
    for dtype in (">f4", "i4"):
        with pytest.raises(TypeError):
            _kernels.gather(good.astype(dtype), good, simd=simd)
