from tests.passes.texts import rewrites


def test_dead_nodes_and_identities_go():
    before = """
        dead = Tanh(x)
        return Relu(Identity(x))
    """
    after = "return Relu(x)"
    rewrites("prune", (1, 3, 4, 5), before, after)


def test_neutral_numbers_go():
    before = "return Relu(Mul(1, Sub(x, 0)))"
    after = "return Relu(x)"
    rewrites("prune", (1, 3, 4, 5), before, after)


def test_a_number_that_is_neutral_only_on_the_other_side_stays():
    text = "return Sub(0, x)"
    rewrites("prune", (1, 3, 4, 5), text)
