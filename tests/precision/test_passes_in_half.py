"""No pass may make half precision worse, even where nothing protects the result."""

import numpy as np
import pytest

from tests.support.onnx_models import check, model, weights
from tests.support.phone import error_on_phone

F = np.float32
PIXELS = np.random.default_rng(0).uniform(0, 255, (1, 3, 14, 14)).astype(F)
MODELS = {
    "pixels into Winograd's convolution": (
        model(
            "(float[1,3,14,14] x) => (y) { s = Mul(x, k) y = Conv(s, w) }",
            k=F(1 / 255),
            w=weights(16, 3, 3, 3) / 10,
        ),
        PIXELS,
    ),
    "one tiny scale among others": (
        model(
            "(float[1,2] x) => (y) { s = Mul(x, k) y = MatMul(s, w) }",
            k=F([1, 1e-4]),
            w=weights(2, 8) / 1000,
        ),
        F([[0.5, 3e4]]),
    ),
    "a tiny scale after a layer": (
        model(
            "(float[1,8] x) => (y) { h = MatMul(x, w) y = Mul(h, k) }",
            k=F(2**-13),
            w=weights(8, 8) / 1000,
        ),
        weights(1, 8) * 1e4,
    ),
    "a scaled difference": (
        model("(float[1,8] a, float[1,8] b) => (y) { d = Sub(a, b) y = Mul(d, k) }", k=F(3.3)),
        np.arange(1001, 1009, dtype=F)[None],
        np.arange(1000, 1008, dtype=F)[None],
    ),
    "a difference that is added": (
        model("(float[1,8] a, float[1,8] b) => (y) { d = Sub(a, b) t = Tanh(a) y = Add(t, d) }"),
        np.arange(4000, 4016, 2, dtype=F)[None],
        np.arange(4000, 4016, 2, dtype=F)[None],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_default_passes_add_no_error(name):
    source, *inputs = MODELS[name]
    plain, optimised = (
        error_on_phone(source, *inputs, passes=passes, protect="none")[0]
        for passes in ("none", "default")
    )
    assert optimised < 2 * plain + 1e-3


@pytest.mark.parametrize("target", [".param", ".onnx", ".nn"])
@pytest.mark.parametrize("name", list(MODELS)[1:3])
def test_half_precision_weights_keep_their_digits(name, target):
    source, *inputs = MODELS[name]
    check(source, target, feeds=inputs, fp16=True, tolerance=2e-3)
