import operator
import random

import pytest

from nnconv import sizes
from nnconv.sizes import FreeSizeError, evaluate, free, lower_bound, maximum, minimum

H, W = free("h"), free("w")
POINTS = [{"h": h, "w": w} for h in (1, 2, 7, 32) for w in (1, 3, 16, 45)]
OPERATIONS = [
    *[(function, function) for function in (operator.add, operator.sub, operator.mul)],
    (minimum, min),
    (maximum, max),
]


def expression(rng, depth):
    """A size, and its value at each point by plain arithmetic."""
    if depth == 0:
        leaf = rng.choice(["h", "w", rng.randint(-3, 9)])
        return free(leaf) if leaf in ("h", "w") else leaf, [at.get(leaf, leaf) for at in POINTS]
    a, xs = expression(rng, depth - 1)
    b, ys = expression(rng, rng.randrange(depth))
    symbolic, plain = rng.choice(OPERATIONS)
    if rng.random() < 0.4:
        symbolic = plain = rng.choice([operator.floordiv, operator.floordiv, operator.mod])
        if rng.random() < 0.7 or 0 in ys:
            b = rng.choice([2, 3, 4, 6, -2])
            ys = [b] * len(POINTS)
    return symbolic(a, b), list(map(plain, xs, ys))


@pytest.mark.parametrize("seed", range(4))
def test_expressions_agree_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(300):
        size, values = expression(rng, rng.randint(1, 4))
        assert [evaluate(size, point) for point in POINTS] == values, size
        assert lower_bound(size) <= min(values), size
        assert sizes.upper_bound(size) >= max(values), size


def test_products_divide_exactly():
    rng = random.Random(0)
    for _ in range(300):
        a, b = expression(rng, 2)[0], expression(rng, 2)[0]
        if b != 0:
            assert a * b // b == a


def test_equal_sizes_have_one_form():
    assert (H + W) * (H - W) == H * H - W * W
    assert ((H + 1) // 2 + 1) // 2 == (H + 3) // 4
    assert (H * 2 + 1) // 2 == H
    assert H * 4 % 2 == 0
    assert minimum(H, H + 1) == maximum(H, 1) == H
    assert H // 2 * 2 != H
    assert sizes.unknown() != sizes.unknown()
    assert str(W * 3 + H * W - 2) == "h*w + 3*w - 2"


def test_rounding_up_to_a_multiple():
    padding = (4 - H % 4) % 4
    assert (lower_bound(padding), sizes.upper_bound(padding)) == (0, 3)
    assert H + padding == 4 * sizes.ceil_divide(H, 4)
    assert (2 % (H + padding), -2 % (H + padding)) == (2, H + padding - 2)


def test_a_window_bounds_the_size_before_it():
    assert sizes.least_to_be_positive((H - 10) // 5 - 1) == ("h", 20)
    assert sizes.least_to_be_positive(H % 3) is None
    assert maximum(free("h", 3) - 3, 0) == free("h", 3) - 3
    assert maximum(H - 3, 0) != H - 3


def test_a_negative_divisor_gives_no_bound():
    assert lower_bound(H // (W - 5)) < -1000


def test_a_free_size_is_refused_where_a_number_is_needed():
    assert sizes.fixed(3, "the width") == 3
    with pytest.raises(FreeSizeError, match="the width must be fixed, but is w"):
        sizes.fixed(W, "the width")


@pytest.mark.parametrize("step", [lambda n: n * 3 // 2 * 5 // 7, lambda n: n // 2 * (n // 3) // W])
def test_sizes_that_keep_growing_become_unknown(step):
    size = H
    for _ in range(300):
        size = step(size)
    assert len(str(size)) < 10**5
    assert "unknown" in {atom.kind for atom in sizes.leaves(size)}


def test_a_difference_with_too_many_terms_decides_nothing():
    large, small = (sum(free(f"{name}{i}") for i in range(130)) for name in "ab")
    assert not sizes.at_most(large, small)


def test_a_size_that_is_nested_too_deeply_may_still_be_negative():
    size = -H
    for i in range(40):
        size = minimum(size * 2, free(f"n{i}"))
        assert lower_bound(size) < 0
