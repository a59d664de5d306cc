from tests.passes.texts import rewrites


def test_a_pool_of_the_whole_image_is_global():
    before = "return MaxPool(x, kernel=(4, 5))"
    after = "return GlobalPool(x, kind='max')"
    rewrites("pool-reshape", (1, 3, 4, 5), before, after)


def test_a_smaller_pool_stays():
    text = "return MaxPool(x, kernel=(4, 4))"
    rewrites("pool-reshape", (1, 3, 4, 5), text)
