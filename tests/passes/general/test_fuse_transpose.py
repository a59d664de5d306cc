from tests.passes.texts import rewrites


def test_a_product_takes_the_transpose():
    before = "return MatMul(x, Transpose(x, perm=(0, 2, 1)))"
    after = "return RowProducts(x, x)"
    rewrites("fuse-transpose", (1, 4, 5), before, after)
