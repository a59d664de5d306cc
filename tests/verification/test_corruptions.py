import numpy as np
import onnx

from tests.support import onnx_models
from tests.support.handmade_h5 import layer, write_sequential
from tests.verification.corruptions import sweep


def weights(*shape, seed=0):
    return onnx_models.weights(*shape, seed=seed) * np.float32(0.3)


def conv(name, inputs, filters, **config):
    stored = {"kernel": weights(3, 3, inputs, filters), "bias": weights(filters)}
    sizes = {"filters": filters, "kernel_size": [3, 3], "strides": [1, 1], "padding": "same"}
    return layer("Conv2D", name, stored, **sizes, **config)


def dense(name, inputs, units, activation):
    stored = {"kernel": weights(inputs, units), "bias": weights(units)}
    return layer("Dense", name, stored, units=units, activation=activation)


def keras_cnn(folder):
    roles = ("gamma", "beta", "moving_mean", "moving_variance")
    norm = {role: abs(weights(4, seed=seed)) + 0.5 for seed, role in enumerate(roles)}
    layers = [
        conv("conv", 3, 4),
        layer("BatchNormalization", "norm", norm, axis=[3], epsilon=0.001),
        layer("Activation", "relu", activation="relu"),
        conv("conv_1", 4, 4, activation="tanh"),
        layer("MaxPooling2D", "pool", pool_size=[2, 2], strides=[2, 2], padding="valid"),
        conv("conv_2", 4, 5, activation="relu"),
        layer("Flatten", "flatten"),
        dense("dense", 60, 8, "tanh"),
        dense("dense_1", 8, 5, "softmax"),
    ]
    return write_sequential(folder / "cnn.h5", (6, 8, 3), layers)


def keras_lstm(folder):
    stored = {"kernel": weights(4, 24), "recurrent_kernel": weights(6, 24), "bias": weights(24)}
    config = {"units": 6, "activation": "tanh", "recurrent_activation": "sigmoid"}
    layers = [dense("steps", 3, 4, "relu"), layer("LSTM", "lstm", stored, **config)]
    return write_sequential(folder / "lstm.h5", (5, 3), [*layers, dense("head", 6, 3, "sigmoid")])


def saved(path, text, **shapes):
    stored = {name: weights(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    model = onnx_models.model(text, stored)
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    onnx.save(model, path)
    return path


def onnx_branches(folder):
    text = """(float[1,3,6,8] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, wa, ba)  r = Relu(a)
        b = Conv<pads=[1,1,1,1]>(r, wb)  s = Sigmoid(b)
        c = Conv(r, wc)  d = Sub(s, c)  e = Concat<axis=1>(d, r)
        f = Conv<pads=[1,1,1,1]>(e, wf)  t = Tanh(f)
        p = GlobalAveragePool(t)  v = Flatten(p)  y = Gemm(v, wy, by) }"""
    kernels = {"wa": (4, 3, 3, 3), "wb": (4, 4, 3, 3), "wc": (4, 4, 1, 1), "wf": (6, 8, 3, 3)}
    return saved(folder / "branches.onnx", text, ba=(4,), wy=(6, 3), by=(3,), **kernels)


def onnx_transformer(folder):
    text = """(float[1,6,6] x) => (y) {
        q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
        t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)  p = Softmax(s)  a = MatMul(p, v)
        r = Add(a, x)  n = LayerNormalization(r, g, b)
        h = MatMul(n, wh)  u = Relu(h)  o = MatMul(u, wo)  y = Sub(o, n) }"""
    square = dict.fromkeys(["wq", "wk", "wv", "wh", "wo"], (6, 6))
    return saved(folder / "transformer.onnx", text, g=(6,), b=(6,), **square)


def test_corruptions_are_caught_and_traced_to_their_layer(tmp_path):
    outcomes = [
        outcome
        for make in (keras_cnn, keras_lstm, onnx_branches, onnx_transformer)
        for suffix in (".param", ".onnx")
        for outcome in sweep(make(tmp_path), tmp_path, suffix, most=10)
    ]
    misnamed = [outcome for outcome in outcomes if outcome.named not in outcome.layers]
    assert len(outcomes) >= 50
    assert {outcome.kind for outcome in outcomes} == {"weights", "operands", "pad", "activation"}
    assert [outcome for outcome in outcomes if not outcome.caught] == []
    assert len(misnamed) <= len(outcomes) // 20, misnamed
