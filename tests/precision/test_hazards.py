"""Models that float16 gets wrong, unless they are protected."""

from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.formats.ncnn.file.param import parse_param
from tests.support.keras_models import chain, run_keras, save_model, seed_weights
from tests.support.onnx_models import ints, model, weights
from tests.support.phone import error_on_phone, errors_on_phone

F = np.float32
TOLERANCE = 0.02


def attention(masking):
    text = f"""(float[1,6,8] x, float[1,6,6] kept) => (y) {{
        q = MatMul(x, wq) t = Transpose<perm=[0,2,1]>(x) s = MatMul(q, t) {masking}
        p = Softmax(masked) y = MatMul(p, x) }}"""
    kept = np.zeros((1, 6, 6), F)
    kept[:, :4, :4] = 1  # the padding's own rows are masked whole
    constants = {"wq": weights(8, 8) / 3, "one": F(1), "huge": F(-1e9), "least": np.finfo(F).min}
    return model(text, constants), weights(1, 6, 8), kept


def stalling_sum():
    text = "(float[1,4,16384] x) => (y) { r = Abs(x) y = MatMul(r, w) }"
    halves = np.repeat(F([[1, 1, 1, 1], [-1, -1, -1, -0.9]]), 8192, 0)
    return model(text, w=halves * (1 + weights(16384, 4) / 9) / 64), weights(1, 4, 16384)


def two_layers(between, first, second):
    text = f"(float[1,32] x) => (y) {{ h = MatMul(x, a) r = {between}(h) y = MatMul(r, b) }}"
    return model(text, a=weights(32, 32) * F(first), b=weights(32, 8) * F(second)), weights(1, 32)


HAZARDS = {
    "a mask times -1e9": lambda: attention(
        "gone = Sub(one, kept) bias = Mul(gone, huge) masked = Add(s, bias)"
    ),
    "a mask that chooses the least float": lambda: attention(
        "flags = Cast<to=9>(kept) masked = Where(flags, s, least)"
    ),
    "an L2 norm": lambda: (
        model("(float[1,4,256] x) => (y) { n = ReduceL2<axes=[2]>(x) y = Div(x, n) }"),
        weights(1, 4, 256) * 300,
    ),
    "an L2 norm of tiny numbers": lambda: (
        model("(float[1,4,8] x) => (y) { n = ReduceL2<axes=[2]>(x) y = Div(x, n) }"),
        weights(1, 4, 8) / 20000,
    ),
    "a response norm": lambda: (
        model("(float[1,8,4,4] x) => (y) { y = LRN<size=3>(x) }"),
        weights(1, 8, 4, 4) * 300,
    ),
    "a large mean": lambda: (
        model(
            "(float[1,2] x) => (y) { d = Sub(x, mean) s = Div(d, deviation) y = MatMul(s, w) }",
            mean=F([2010, 5]),
            deviation=F([0.8, 2]),
            w=weights(2, 8),
        ),
        F([[2010.45, 6]]),
    ),
    "an epsilon under a logarithm": lambda: (
        model(
            "(float[1,16] x) => (y) { h = MatMul(x, w) r = Relu(h) e = Add(r, tiny) y = Log(e) }",
            w=weights(16, 16),
            tiny=F(1e-10),
        ),
        weights(1, 16),
    ),
    "positions": lambda: (
        model(
            "(float[1,8,1] x) => (y) { angles = Mul(x, rates) y = Sin(angles) }",
            rates=F(0.7) ** np.arange(16, dtype=F),
        ),
        np.arange(4001, 4009, dtype=F).reshape(1, 8, 1),
    ),
    "ids as floats": lambda: (
        model(
            "(float[1,3] x) => (y) { n = Sub(x, one) i = Cast<to=7>(n) y = Gather(table, i) }",
            one=F(1),
            table=weights(5000, 4),
        ),
        F([[7, 2050, 4098]]),
    ),
    "a difference of ids": lambda: (
        model("(int64[1,2] a, int64[1,2] b) => (y) { d = Sub(a, b) y = Cast<to=1>(d) }"),
        ints(50001, 9000)[None],
        ints(50000, 8997)[None],
    ),
    "scores with a large offset": lambda: (
        model("(float[1,4] x) => (y) { y = Softmax(x) }"),
        F([[10000, 10001, 10002, 10003]]),
    ),
    "an exponential": lambda: (
        model("(float[1,4] x) => (y) { e = Exp(x) n = ReduceSum(e) y = Div(e, n) }"),
        F([[11, 14, 13, 12]]),
    ),
    "a softmax over a vocabulary": lambda: (
        model(
            "(float[1,4,8] x) => (y) { h = MatMul(x, w) y = Softmax(h) }",
            w=weights(8, 20000) / 9,
        ),
        weights(1, 4, 8),
    ),
    "raw pixels into a plain network": lambda: (
        model(
            "(float[1,3,14,14] x) => (y) { a = Conv(x, v) b = Relu(a) y = Conv(b, w) }",
            v=np.abs(weights(16, 3, 3, 3)) * 3,
            w=weights(16, 16, 3, 3) / 12,
        ),
        np.random.default_rng(0).integers(0, 2, (1, 3, 14, 14)).astype(F) * 255,
    ),
    "large features that a later norm shrinks": lambda: (
        model(
            """(float[1,8] x) => (y) { h = MatMul(x, w)
                y = BatchNormalization(h, one, zero, zero, wide) }""",
            w=weights(8, 16),
            one=np.ones(16, F),
            zero=np.zeros(16, F),
            wide=np.full(16, 1e11, F),
        ),
        weights(1, 8) * 1e5,
    ),
    "a long sum that cancels": stalling_sum,
    "large activations": lambda: two_layers("Elu", 1e4, 1e-2),
    "small weights before Winograd's transform": lambda: (
        model("(float[1,3,14,14] x) => (y) { y = Conv(x, w) }", w=weights(16, 3, 3, 3) / 3000),
        np.random.default_rng(0).uniform(0, 255, (1, 3, 14, 14)).astype(F),
    ),
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_it_is_right_by_default_and_wrong_without_protection(hazard):
    source, *inputs = HAZARDS[hazard]()
    assert error_on_phone(source, *inputs, protect="none")[0] > 0.05
    for options in ({}, {"fp16": True}, {"passes": "none"}):
        assert error_on_phone(source, *inputs, **options)[0] < TOLERANCE


def test_padded_text_into_attention(keras3, tmp_path):
    layers, ids = keras3.layers, keras3.Input((8,), dtype="int32")
    words = layers.Embedding(3000, 16, mask_zero=True)(ids)
    pooled = layers.GlobalAveragePooling1D()(layers.MultiHeadAttention(2, 8)(words, words))
    built, text = keras3.Model(ids, layers.Dense(3)(pooled)), [np.int32([[2500, 7, 9] + [0] * 5])]
    seed_weights(built)
    report = nnconv.convert(save_model(built, tmp_path / "m.keras"), tmp_path / "m.param")
    assert np.abs(errors_on_phone(report, text, run_keras(built, text))).max() < TOLERANCE


@pytest.mark.parametrize("fp16", [False, True])
def test_normalization_of_large_features(keras3, tmp_path, fp16):
    norm = keras3.layers.Normalization(mean=[3e5, 4], variance=[1e10, 0.2])
    built, row = chain(keras3, (2,), norm, keras3.layers.Dense(8)), [F([[412345, 4.3]])]
    source = save_model(built, tmp_path / "m.keras")
    report = nnconv.convert(source, tmp_path / "m.param", fp16=fp16)
    assert np.abs(errors_on_phone(report, row, run_keras(built, row))).max() < TOLERANCE


def masks(report):
    return [layer.params.get(31) for layer in parse_param(Path(report.files[0]))]


@pytest.mark.parametrize(("first", "second"), [(2e4, 1e-3), (2e-4, 1e3)])
def test_a_power_of_two_is_the_cheapest_cure(first, second):
    text = """(float[1,32] x) => (y) { t = Tanh(x) s = Mul(t, k) h = MatMul(s, a) r = Relu(h)
        y = MatMul(r, b) }"""
    constants = {"a": weights(32, 32) * F(first), "b": weights(32, 8) * F(second)}
    source = model(text, constants, k=F(1 if first > 1 else 2e-4))
    x, options = weights(1, 32), {"passes": "fuse-activation"}
    assert error_on_phone(source, x, protect="none", **options)[0] > 0.05
    error, report = error_on_phone(source, x, **options)
    assert error < TOLERANCE
    assert report.float32_share == 0
    assert "r" not in [name for x in parse_param(Path(report.files[0])) for name in x.outputs]


def test_a_long_sum_keeps_float16_storage():
    source = model("(float[1,4,16384] x) => (y) { y = MatMul(x, w) }", w=weights(16384, 8) / 128)
    error, report = error_on_phone(source, weights(1, 4, 16384))
    assert error < 2e-3
    assert (report.float32_share, masks(report)[-1]) == (1, 1)


def test_an_ordinary_network_is_left_alone():
    text = """(float[1,3,32,32] x) => (y) { a = Conv<strides=[2,2]>(x, first) b = Relu(a)
        c = Conv<pads=[1,1,1,1]>(b, second) d = Add(c, b) e = GlobalAveragePool(d)
        f = Flatten(e) g = MatMul(f, last) y = Softmax(g) }"""
    kernels = {"first": weights(16, 3, 3, 3) / 4, "second": weights(16, 16, 3, 3) / 12}
    source = model(text, kernels, last=weights(16, 10) / 4)
    error, report = error_on_phone(source, weights(1, 3, 32, 32))
    assert error < TOLERANCE
    assert report.float32_share == 0
    assert not any(masks(report))
