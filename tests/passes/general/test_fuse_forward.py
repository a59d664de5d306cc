from tests.passes.texts import rewrites


def test_a_scale_goes_into_the_next_layer():
    before = "return Dense(Mul(x, 2), [[1, 2]], [3])"
    after = "return Dense(x, [[2, 4]], [3])"
    rewrites("fuse-forward", (1, 2), before, after)


def test_a_shift_stays_before_padding():
    text = "return Conv(Add(x, 1), random(4, 3, 3, 3), random(4), pads=((1, 1), (1, 1)))"
    rewrites("fuse-forward", (1, 3, 4, 5), text)
