"""Seeded gathers of any bits and strides, compared with NumPy and between the kernel's two paths.

    python -m tests.tensor.random_gathers --count 100000

Each array ends where its allocation does, so a sanitizer sees any step past it.
"""

import argparse
from math import prod

import numpy as np

from nnconv.tensor import _kernels

_SIZES = [1, 1, 2, 3, 7, 8, 8, 9, 15, 16, 17, 24, 33, 67, 127, 129, 136, 511, 513, 520, 1031]
_ELEMENT_LIMITS = [300, 1200, 5000, 5000] * 3 + [80_000]


def assert_same_bits(found, expected):
    """NumPy and processors differ in which NaN they make."""
    nan = np.isnan(expected)
    bits = f"u{expected.itemsize}"
    assert np.array_equal(np.isnan(found), nan)
    assert np.array_equal(found[~nan].view(bits), expected[~nan].view(bits))


def _odd_array(rng, shape, dtype, may_repeat):
    """Random bits, unaligned, with permuted, skipping, padded and backward axes."""
    is_regular = rng.random() < 0.6
    order = rng.permutation(len(shape)) if rng.random() < 0.6 else range(len(shape))[::-1]
    strides = [0] * len(shape)
    first = int(rng.integers(2) * rng.integers(8))
    span = np.dtype(dtype).itemsize
    for axis in order:
        steps = [span, span, span, -span, 2 * span, span + 1] + [0] * may_repeat
        strides[axis] = span if is_regular else steps[rng.integers(len(steps))]
        reach = (shape[axis] - 1) * strides[axis]
        span += abs(reach)
        first -= min(reach, 0)
    ahead = sum(max((size - 1) * stride, 0) for size, stride in zip(shape, strides))
    memory = rng.integers(256, size=first + ahead + np.dtype(dtype).itemsize, dtype=np.uint8)
    return np.ndarray(shape, dtype, memory, first, strides)


@np.errstate(all="ignore")
def check(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice(_SIZES, rng.integers(6)).tolist()
    limit = _ELEMENT_LIMITS[seed % len(_ELEMENT_LIMITS)]
    while prod(shape) > limit:
        shape[rng.integers(len(shape))] = int(rng.integers(1, 4))
    source = _odd_array(rng, shape, rng.choice(["f2", "f4", "f8", "u2"]), may_repeat=True)
    if source.dtype.kind == "f" and rng.random() < 0.5:  # random bits nearly always overflow
        source[...] = rng.normal(size=shape)
    if source.dtype == np.uint16:
        numbers = np.asarray(source.astype(np.uint32) << np.uint32(16)).view(np.float32)
    else:
        numbers = source.astype(np.float32)
    scale = None
    if rng.random() < 0.7:
        scale = _odd_array(rng, [size if rng.integers(2) else 1 for size in shape], "f4", True)
        scale[...] = rng.normal(size=scale.shape)
        numbers = np.asarray(numbers * scale)

    out = _odd_array(rng, shape, rng.choice(["f2", "f4"]), may_repeat=False)
    expected = numbers.astype(out.dtype)
    overflows = (np.isinf(expected) & np.isfinite(numbers)).any()
    before, unwritten = out.base.copy(), out.copy()
    results = []
    for simd in (True, False):
        assert _kernels.gather(source, out, scale, simd=simd) == overflows
        results.append(out.copy())
        out[...] = unwritten
        assert np.array_equal(out.base, before), "it wrote between the elements"
    assert results[0].tobytes() == results[1].tobytes()
    assert_same_bits(results[0], expected)


def check_all(count):
    for seed in range(count):
        try:
            check(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--count", type=int, default=100_000)
    count = parser.parse_args().count
    check_all(count)
    print(f"{count} gathers are right, {'with' if _kernels.HAS_SIMD else 'without'} vectors")
