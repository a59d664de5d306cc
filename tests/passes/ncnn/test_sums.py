from tests.passes.texts import rewrites


def test_scaled_terms_are_one_sum():
    before = "return Sub(Mul(0.5, Tanh(x)), Div(x, 4))"
    after = "return WeightedSum(Tanh(x), x, factors=(0.5, -0.25))"
    rewrites("sums", (1, 3, 4, 5), before, after)


def test_a_plain_sum_of_two_stays():
    text = "return Add(Tanh(x), x)"
    rewrites("sums", (1, 3, 4, 5), text)
