from tests.passes.texts import rewrites


def test_slices_that_share_out_an_axis_are_a_split():
    before = """
        a = Slice(x, spans=((0, 1, 1), (0, 2, 1)))
        b = Slice(x, spans=((0, 1, 1), (2, 4, 1)))
        return Mul(a, b)
    """
    after = """
        a, b = Split(x, axis=1, sizes=(2, 2))
        return Mul(a, b)
    """
    rewrites("slices", (1, 4), before, after)


def test_slices_that_overlap_stay():
    text = """
        a = Slice(x, spans=((0, 1, 1), (0, 2, 1)))
        b = Slice(x, spans=((0, 1, 1), (1, 3, 1)))
        return Mul(a, b)
    """
    rewrites("slices", (1, 4), text)
