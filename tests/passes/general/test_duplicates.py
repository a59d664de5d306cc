from tests.passes.texts import rewrites


def test_equal_nodes_merge():
    before = "return Add(Mul(x, 2), Mul(x, 2))"
    after = """
        a = Mul(x, 2)
        return Add(a, a)
    """
    rewrites("cse", (1, 3, 4, 5), before, after)


def test_other_attributes_keep_nodes_apart():
    text = "return Add(LeakyRelu(x, alpha=0.1), LeakyRelu(x, alpha=0.2))"
    rewrites("cse", (1, 3, 4, 5), text)
