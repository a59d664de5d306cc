from tests.passes.texts import rewrites


def test_transposes_cancel_across_an_activation():
    before = """
        y = Relu(Transpose(x, perm=(0, 2, 3, 1)))
        return Transpose(y, perm=(0, 3, 1, 2))
    """
    after = "return Relu(x)"
    rewrites("layout", (1, 3, 4, 5), before, after)


def test_a_softmax_follows_its_axis():
    before = """
        y = Softmax(Transpose(x, perm=(0, 2, 3, 1)), axis=3)
        return Transpose(y, perm=(0, 3, 1, 2))
    """
    after = "return Softmax(x, axis=1)"
    rewrites("layout", (1, 3, 4, 5), before, after)
