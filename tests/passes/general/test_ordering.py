from tests.passes.texts import rewrites


def test_each_user_gets_a_branch():
    before = "return Add(Relu(x), x)"
    after = """
        a, b = Fanout(x, count=2)
        return Add(Relu(a), b)
    """
    rewrites("split", (1, 3, 4, 5), before, after)


def test_layers_keep_the_order_of_the_source():
    before = """
        a = Relu(x) @ position(2)
        b = Tanh(x) @ position(1)
        return Sub(a, b)
    """
    after = """
        b = Tanh(x)
        a = Relu(x)
        return Sub(a, b)
    """
    rewrites("toposort", (1, 3, 4, 5), before, after)
