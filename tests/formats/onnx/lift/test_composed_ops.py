"""Ops that ncnn lacks, and that are composed from what it has."""

from pathlib import Path

import numpy as np
import pytest

from nnconv import UnsupportedError
from tests.support.onnx_models import check, convert, ints, model, node, weights

RNG = np.random.default_rng(0)
MS, ML = {"domain": "com.microsoft"}, {"domain": "ai.onnx.ml"}
HEADS, SMALL = [2, 4, 3, 8], (np.uint8, [2, 9])
MASK = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 0]], bool)


def places(size, *shape):
    return RNG.integers(-size, size, shape)


CASES = [
    *[node("Gather", [3, 40, 8], places(s, 5, 7), axis=a) for a, s in enumerate([3, 40, 8])],
    node("Gather", [16, 50000], places(50000, 3001), axis=1),
    node("GatherElements", [3, 4, 5], places(4, 2, 6, 5), axis=1),
    node("GatherElements", [3, 4, 5], (np.int64, [3, 2, 5]), axis=1),
    node("GatherND", [2, 4, 5, 3], places(4, 2, 6, 2), batch_dims=1),
    node("GatherND", [2, 4, 5, 3], (np.int64, [2, 6, 2]), batch_dims=1),
    node("ScatterND", [6, 3], ints(1, 3, 5)[:, None], [3, 3]),
    *[
        node("ScatterElements", [4, 5], places(5, 4, 9), [4, 9], axis=1, reduction=kind, opset=18)
        for kind in ("add", "mul", "max", "min")
    ],
    node("TensorScatter", [2, 2, 5, 3], [2, 2, 2, 3], ints(1, 3), opset=24),
    node("OneHot", (np.int64, [2, 3]), np.int64(4), np.float32([2, 5]), axis=1),
    node("ReverseSequence", [4, 2, 3], ints(3, 2)),
    node("Trilu", [2, 4, 5], np.int64(-1), upper=0),
    node("Col2Im", [1, 8, 12], ints(6, 5), ints(2, 2), strides=[2, 1], pads=[1, 0, 0, 0], opset=18),
    node("Det", [2, 4, 4]),
    node("CumProd", [2, 7], np.int64(1), reverse=1, exclusive=1, opset=26),
    node("DFT", [2, 6, 3, 2], np.int64(8), inverse=1),
    node("DFT", [2, 7, 1], onesided=1, opset=20),
    node("DFT", [2, 5, 2], onesided=1, inverse=1, opset=20),
    node("STFT", [2, 40, 1], np.int64(4), weights(16)),
    node("BitwiseXor", SMALL, np.uint8(201), opset=18),
    node("BitwiseNot", SMALL, opset=18),
    node("BitShift", SMALL, np.uint8(7), direction="LEFT"),
    node("Attention", HEADS, [2, 2, 3, 8], [2, 2, 3, 6], is_causal=1, opset=23),
    node("Attention", HEADS, HEADS, HEADS, MASK, softcap=2.0, opset=23),
    node("Attention", HEADS, HEADS, HEADS, (bool, [3, 6]), HEADS, HEADS, outputs=3, opset=23),
    node("Attention", *[[2, 3, 8]] * 3, q_num_heads=2, kv_num_heads=2, opset=23),
    node("RotaryEmbedding", HEADS, [2, 3, 4], [2, 3, 4], interleaved=1, opset=23),
    node(
        "RotaryEmbedding",
        [2, 3, 16],
        weights(5, 2),
        weights(5, 2, seed=1),
        (np.int64, [2, 3]),
        num_heads=2,
        rotary_embedding_dim=4,
        opset=23,
    ),
    *[node("Normalizer", [9, 2], norm=norm, **ML) for norm in ("MAX", "L1", "L2")],
    node("Scaler", [3, 2], offset=[1.0, 2.0], scale=[3.0, 4.0], **ML),
    node(
        "LinearRegressor", [3, 2], coefficients=[1.0, 2, 3, 4], intercepts=[1.0, 2], targets=2, **ML
    ),
    node("Crop", [1, 2, 6, 7], border=[1, 2, 0, 1], opset=9),
    node("ScaledTanh", [3, 4], alpha=2.0, beta=0.5, opset=9),
    node(
        "FusedConv",
        [1, 2, 5, 5],
        weights(3, 2, 3, 3),
        activation="Clip",
        activation_params=[0.0, 1.0],
        pads=[1] * 4,
        **MS,
    ),
    node("FusedGemm", [3, 4], weights(4, 5), activation="LeakyRelu", activation_alpha=0.2, **MS),
    node("FusedMatMul", [4, 2, 3], [2, 4, 5], transA=1, transBatchA=1, alpha=0.5, **MS),
    node("FastGelu", [3, 4], weights(4), **MS),
    node("QuickGelu", [3, 4], **MS),
    node(
        "SkipLayerNormalization",
        [1, 3, 4],
        [1, 3, 4],
        *[weights(4, seed=i) for i in range(3)],
        **MS,
    ),
    node("SimplifiedLayerNormalization", [3, 4], weights(4)),
    node("Slice", [5], ints(-9), ints(-20), ints(0), ints(-1)),
]


def layers_of(report):
    path = next(file for file in report.files if file.endswith(".param"))
    return [line.split()[0] for line in Path(path).read_text().splitlines()[2:]]


@pytest.mark.parametrize("source", CASES, ids=lambda source: source.graph.node[0].op_type)
def test_matches_onnxruntime(source):
    assert len(layers_of(check(source))) < 80


@pytest.mark.parametrize("rows", ["H", 3000])
def test_slice_assignment_is_slices_and_a_concat(rows):
    source = model(
        f"""(float[2,{rows},5] x) => (y) {{
        s = Shape(x)  n = Gather(s, one)  r = Range(zero, n, one)  r3 = Unsqueeze(r, ends)
        u = Slice(x, start, stop, last)  v = Exp(u)  box = Shape(u)
        a = Expand(samples, box)  b = Expand(r3, box)  c = Expand(columns, box)
        a1 = Unsqueeze(a, last)  b1 = Unsqueeze(b, last)  c1 = Unsqueeze(c, last)
        i = Concat<axis=-1>(a1, b1, c1)  y = ScatterND(x, i, v) }}""",
        zero=np.int64(0),
        one=np.int64(1),
        ends=ints(0, 2),
        start=ints(2),
        stop=ints(4),
        last=ints(-1),
        samples=ints(0, 1).reshape(2, 1, 1),
        columns=ints(2, 3),
    )
    layers = set(layers_of(check(source, protect="none")))
    assert layers <= {"Input", "Split", "Slice", "Crop", "UnaryOp", "Concat"}


def test_positions_of_a_free_length_are_a_crop():
    source = model(
        """(float[1,T,4] x) => (y) {
        n = Shape<start=1, end=2>(x)  i = Slice(ids, zero, n, one)
        p = Gather(table, i)  y = Add(x, p) }""",
        ids=np.arange(2, 20)[None],
        zero=ints(0),
        one=ints(1),
        table=weights(20, 4),
    )
    assert "MatMul" not in layers_of(check(source, sizes=[{"T": 3}, {"T": 18}]))


def test_a_fully_masked_softmax_row_becomes_zeros():
    source = model(
        """(float[3,3] x, float[3,3] m) => (y) {
        s = MatMul(x, x)  t = Add(s, m)  p = Softmax(t)  n = IsNaN(p)  y = Where(n, zero, p) }""",
        zero=np.float32(0),
    )
    check(source, feeds={"m": np.where(MASK, 0, -np.inf).astype(np.float32)})


@pytest.mark.parametrize(
    "nodes",
    [
        "c, i = TopK(w, k)",
        "c = HannWindow(n)",
        "q = QuantizeLinear(w, s, z)  c = DequantizeLinear(q, s, z)",
    ],
)
def test_constants_fold(nodes):
    constants = {"w": weights(2, 3), "k": ints(3), "n": np.int64(3), "z": np.int8([1, 0, -4])}
    text = f"(float[2,3] x) => (y) {{ {nodes}  y = Add(x, c) }}"
    check(model(text, constants, s=np.float32([0.1, 0.001, 0.2])))


def test_a_sort_is_refused_with_its_reason():
    with pytest.raises(UnsupportedError, match="no layer that sorts"):
        convert(node("TopK", [2, 5], ints(2), outputs=2, largest=0))
