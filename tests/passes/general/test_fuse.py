from tests.passes.texts import rewrites


def test_a_scale_and_a_bias_go_into_the_weights():
    before = "return Add(Mul(Dense(x, [[1, 2]], [3]), 2), 1)"
    after = "return Dense(x, [[2, 4]], [7])"
    rewrites("fuse-scale", (1, 2), before, after)


def test_a_batch_norm_goes_into_the_weights():
    before = """
        y = Conv(x, random(4, 3, 1, 1), random(4))
        return BatchNorm(y, random(4), random(4), axis=1)
    """
    after = "return Conv(x, weight(float32[4, 3, 1, 1]), weight(float32[4]))"
    rewrites("fuse-batchnorm", (1, 3, 4, 5), before, after)


def test_a_batch_norm_on_another_axis_stays():
    text = """
        y = Conv(x, random(4, 3, 1, 1), random(4))
        return BatchNorm(y, random(4), random(4), axis=2)
    """
    rewrites("fuse", (1, 3, 4, 5), text)


def test_zero_padding_goes_into_the_window():
    before = """
        y = Pad(x, pads=((0, 0), (0, 0), (1, 0), (1, 1)))
        return Conv(y, random(4, 3, 3, 3), random(4))
    """
    after = "return Conv(x, random(4, 3, 3, 3), random(4), pads=((1, 0), (1, 1)))"
    rewrites("fuse-pad", (1, 3, 4, 5), before, after)


def test_other_padding_stays():
    text = """
        y = Pad(x, pads=((0, 0), (0, 0), (1, 0), (1, 1)), value=1)
        return Conv(y, random(4, 3, 3, 3), random(4))
    """
    rewrites("fuse-pad", (1, 3, 4, 5), text)


def test_a_layer_takes_its_activation():
    before = "return Relu(Conv(x, random(4, 3, 1, 1), random(4)))"
    after = "return Activated(x, random(4, 3, 1, 1), random(4), layer=Conv(), activation=Relu())"
    rewrites("fuse-activation", (1, 3, 4, 5), before, after)


def test_an_output_is_not_fused_away():
    text = """
        y = Conv(x, random(4, 3, 1, 1), random(4))
        return y, Relu(y)
    """
    rewrites("fuse", (1, 3, 4, 5), text)
