"""Each spelling becomes one layer, and what merely resembles it stays as it is."""

import numpy as np
import pytest

from tests.passes.texts import rewrites
from tests.support.onnx_models import check, ints, model, weights

NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "eps": 1e-3}
NUMBERS |= {"root2": 2**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "eighth": 1 / 8}
ERF = "a = Div(x, root2) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)"
TANH = """a = Pow(x, three) b = Mul(cubic, a) c = Add(x, b) d = Mul(slope, c) e = Tanh(d)
    f = Add(one, e) g = Mul(half, x) y = Mul(g, f)"""
HARD = "a = Add(x, three) b = Clip(a, zero, six) c = Mul(x, b) y = Div(c, six)"
SILU = "a = Sigmoid(x) y = Mul(a, x)"
VARIANCE = """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) s = Pow(d, two)
    v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) r = Sqrt(e)"""
TORCH_NORM = f"{VARIANCE} n = Div(d, r) g = Mul(n, gamma) y = Add(g, beta)"
TF_NORM = f"""{VARIANCE} i = Reciprocal(r) k = Mul(i, gamma) a = Mul(x, k) b = Mul(m, k)
    c = Sub(beta, b) y = Add(a, c)"""
FLAX_NORM = """t = ReduceSum<keepdims=0>(x, last) m = Mul(t, eighth) q = Mul(x, x)
    u = ReduceSum<keepdims=0>(q, last) w = Mul(u, eighth) mm = Mul(m, m) z = Sub(w, mm)
    v = Max(zero, z) vv = Unsqueeze(v, last) e = Add(vv, eps) r = Sqrt(e) i = Reciprocal(r)
    k = Mul(i, gamma) mu = Unsqueeze(m, last) d = Sub(x, mu) n = Mul(d, k) y = Add(n, beta)"""
RMS = "s = Mul(x, x) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) r = Sqrt(e) y = Div(x, r)"


def spelt(body, outputs="y", shape="1,8,8", **changed):
    constants = {name: np.float32(number) for name, number in (NUMBERS | changed).items()}
    constants |= {"gamma": weights(8), "beta": weights(8, seed=1)}
    constants |= {"last": ints(-1), "middle": ints(1)}
    used = {name: array for name, array in constants.items() if name in body}
    return model(f"(float[{shape}] x) => ({outputs}) {{ {body} }}", used)


@pytest.mark.parametrize(
    ("body", "layer"),
    [
        (ERF, "GELU"),
        (ERF.replace("d = Mul(x, c) y = Mul(d, half)", "d = Mul(half, c) y = Mul(x, d)"), "GELU"),
        (TANH, "GELU"),
        (TANH.replace("a = Pow(x, three)", "q = Mul(x, x) a = Mul(q, x)"), "GELU"),
        (SILU, "Swish"),
        (HARD, "HardSwish"),
        ("a = HardSigmoid<alpha=0.3>(x) y = Mul(x, a)", "HardSwish"),
        ("a = Add(x, three) b = Clip(a, zero, six) y = Div(b, six)", "HardSigmoid"),
        ("a = Softplus(x) b = Tanh(a) y = Mul(x, b)", "Mish"),
        (TORCH_NORM, "LayerNorm"),
        (TF_NORM, "LayerNorm"),
        (FLAX_NORM, "LayerNorm"),
        (RMS, "RMSNorm"),
    ],
)
def test_a_spelling_becomes_one_layer(body, layer):
    # Old runtimes estimate a layer norm's reciprocal root.
    assert check(spelt(body), tolerance=4e-4).layer_counts == {"Input": 1, layer: 1}
    check(spelt(body), ".onnx")


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        (spelt(ERF, root2=1.4), "GELU"),
        (spelt(ERF, half=0.51), "GELU"),
        (spelt(ERF, one=2), "GELU"),
        (spelt(ERF, "y, c"), "GELU"),
        (spelt(ERF, half=[[[[0.5]]]]), "GELU"),
        (spelt(ERF, one=[1] * 7 + [2]), "GELU"),
        (spelt(TANH, cubic=0.045), "GELU"),
        (spelt(TANH, three=2), "GELU"),
        (spelt(SILU, "y, a"), "Swish"),
        (spelt("b = Mul(x, two) a = Sigmoid(b) y = Mul(a, x)"), "Swish"),
        (spelt("a = Sigmoid(x) b = Mul(a, two) c = Add(b, zero) y = Mul(c, x)"), "Swish"),
        (spelt(HARD, zero=2.5), "HardSwish"),
        (spelt(HARD.replace("Div(c, six)", "Div(c, two)")), "HardSwish"),
        (spelt(TORCH_NORM, two=4), "LayerNorm"),
        (spelt(TORCH_NORM.replace("[-1]>(x)", "[1]>(x)")), "LayerNorm"),
        (spelt(TORCH_NORM.replace("[-1]>(s)", "[-1], keepdims=0>(s)")), "LayerNorm"),
        (spelt(TF_NORM.replace("Mul(m, k)", "Mul(m, i)")), "LayerNorm"),
        (spelt(FLAX_NORM, eighth=1 / 7), "LayerNorm"),
        (spelt(FLAX_NORM, zero=0.9), "LayerNorm"),
        (spelt(FLAX_NORM.replace("Unsqueeze(m, last)", "Unsqueeze(m, middle)")), "LayerNorm"),
        (spelt(FLAX_NORM.replace("Unsqueeze(v, last)", "Unsqueeze(v, middle)")), "LayerNorm"),
    ],
)
def test_a_near_miss_stays_spelt_out(source, layer):
    assert layer not in check(source, passes="composites").layer_counts
    assert layer not in check(source).layer_counts


ATTENTION = """
    q0 = MatMul(x, wq) q1 = Reshape(q0, split) q = Transpose<perm=[0,2,1,3]>(q1)
    k0 = MatMul(x, wk) k1 = Reshape(k0, split) k = Transpose<perm=[0,2,3,1]>(k1)
    v0 = MatMul(x, wv) v1 = Reshape(v0, split) v = Transpose<perm=[0,2,1,3]>(v1)
    dots = MatMul(q, k) scores = Div(dots, root) p = Softmax<axis=-1>(scores) heads = MatMul(p, v)
    steps = Transpose<perm=[0,2,1,3]>(heads) merged = Reshape(steps, merge) y = MatMul(merged, wo)
"""
UNDEALT = ATTENTION.replace("Transpose<perm=[0,2,1,3]>(v1)", "Reshape(v1, by_head)")
MASKED = ATTENTION.replace("p = Softmax<axis=-1>(scores)", "s = Add(mask, scores) p = Softmax(s)")


def attention(body, inputs='float[1,"S",8] x', outputs="y"):
    constants = {f"w{name}": weights(8, 8, seed=ord(name)) / 3 for name in "qkvo"}
    constants |= {"split": ints(1, -1, 2, 4), "merge": ints(1, -1, 8), "root": np.float32(2)}
    constants |= {"by_head": ints(1, 2, -1, 4), "stride": ints(32), "window": ints(10)}
    constants |= {"first": ints(0), "time": ints(1), "far": ints(2**30)}
    used = {name: array for name, array in constants.items() if name in body}
    return model(f"({inputs}) => ({outputs}) {{ {body} }}", used)


def test_attention_becomes_one_layer_at_any_length():
    report = check(attention(ATTENTION), sizes=[{"S": 1}, {"S": 9}])
    assert report.layer_counts == {"Input": 1, "MultiHeadAttention": 1}


@pytest.mark.parametrize(("steps", "mask"), [("S", "1,1,1,S"), (5, "1,2,5,5"), (5, "5,5")])
def test_attention_keeps_its_mask(steps, mask):
    source = attention(MASKED, f"float[1,{steps},8] x, float[{mask}] mask")
    assert check(source, sizes=[{"S": 3}, {"S": 9}]).layer_counts["MultiHeadAttention"] == 1


@pytest.mark.parametrize(
    "source",
    [
        attention(UNDEALT),
        attention(ATTENTION.replace("axis=-1", "axis=2")),
        attention(ATTENTION.replace("Reshape(steps,", "Reshape(heads,")),
        attention(ATTENTION, outputs="y, p"),
        # Short inputs leave one step, for which any way of dealing out heads is the same.
        attention(f"x = Slice(long, first, far, time, stride) {UNDEALT}", 'float[1,"S",8] long'),
        attention(
            ATTENTION.replace(
                "q0 = MatMul(x, wq)", "a = MatMul(x, wq) q0 = Slice(a, first, window, time)"
            )
        ),
        attention(MASKED, "float[1,1,8] x, float[1,1,3,1] mask"),
    ],
)
def test_what_resembles_attention_stays_spelt_out(source):
    assert "MultiHeadAttention" not in check(source, sizes=[{"S": 4}, {"S": 70}]).layer_counts


@pytest.mark.parametrize(
    ("image", "cells", "perm", "result", "layer"),
    [
        ("1,12,3,5", (1, 3, 2, 2, 3, 5), [0, 1, 4, 2, 5, 3], (1, 3, 6, 10), "PixelShuffle"),
        ("1,12,3,5", (1, 2, 2, 3, 3, 5), [0, 3, 4, 1, 5, 2], (1, 3, 6, 10), "PixelShuffle"),
        ("1,3,6,10", (1, 3, 3, 2, 5, 2), [0, 1, 3, 5, 2, 4], (1, 12, 3, 5), "Reorg"),
        ("1,3,6,10", (1, 3, 3, 2, 5, 2), [0, 3, 5, 1, 2, 4], (1, 12, 3, 5), "Reorg"),
        ("1,12,3,5", (1, 3, 4, 3, 5), [0, 2, 1, 3, 4], (1, 12, 3, 5), "ShuffleChannel"),
        ("1,20,3,5", (1, 2, 10, 3, 5), [0, 2, 1, 3, 4], (1, 20, 3, 5), "ShuffleChannel"),
        ("1,12,3,5", (1, 2, 2, 3, 3, 5), [0, 1, 4, 2, 5, 3], (1, 2, 6, 15), None),
        ("2,12,3,5", (2, 3, 2, 2, 3, 5), [0, 1, 4, 2, 5, 3], (2, 3, 6, 10), None),
    ],
)
def test_shuffles(image, cells, perm, result, layer):
    body = f"a = Reshape(x, cells) b = Transpose<perm={perm}>(a) y = Reshape(b, result)"
    text = f"(float[{image}] x) => (y) {{ {body} }}"
    source = model(text, cells=ints(*cells), result=ints(*result))
    counts = check(source).layer_counts
    assert layer is None or counts == {"Input": 1, layer: 1}
    check(source, ".onnx")


@pytest.mark.parametrize(
    ("move", "is_absorbed"),
    [("Transpose<perm=[0,2,1]>(a)", True), ("Reshape(a, same)", False)],
)
def test_a_bias_crosses_a_move_only_along_its_own_axis(move, is_absorbed):
    text = f"(float[1,4,3] x) => (y) {{ a = MatMul(x, w) b = {move} y = Add(b, bias) }}"
    source = model(text, w=weights(3, 8), bias=weights(8, 1), same=ints(1, 8, 4))
    assert ("BinaryOp" not in check(source).layer_counts) == is_absorbed


def test_a_gated_input_is_a_swish():
    before = "return Mul(x, Sigmoid(x))"
    after = "return Swish(x)"
    rewrites("composites", (1, 3, 4, 5), before, after)


def test_mish():
    before = "return Mul(x, Tanh(Softplus(x)))"
    after = "return Mish(x)"
    rewrites("composites", (1, 3, 4, 5), before, after)
