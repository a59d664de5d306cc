"""`--int8` to ONNX, as onnxruntime runs it with its optimisations on."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import nnconv
from nnconv import ops
from tests.support.onnx_models import convert, ints, model, saved, session_of, weights

SAMPLES = weights(60, 8, 12, 12) / 2 + weights(60, 8, 1, 1)
FLOAT_KERNELS = {"Conv", "FusedConv", "Add", "Gemm", "MatMul"}


def residual(opset=17):
    return model(
        """(float[1,8,12,12] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        middle = Conv(p, w2)  l = Relu(middle)  c = Conv(l, w3, b1)  s = Add(c, p)  t = Relu(s)
        f = Reshape(t, flat)  y = Gemm<transB=1>(f, w4, b4) }""",
        w1=weights(16, 8, 3, 3) / 8,
        b1=weights(16) / 4,
        w2=weights(16, 16, 1, 1) / 4,
        w3=weights(16, 16, 1, 1, seed=1) / 4,
        w4=weights(10, 576) / 24,
        b4=weights(10),
        flat=ints(1, 576),
        opset=opset,
    )


def optimised(path, folder):
    """A session, and how many steps of each kind it runs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(folder / "steps.onnx")
    session = onnxruntime.InferenceSession(path, options)
    return session, Counter(node.op_type for node in onnx.load(folder / "steps.onnx").graph.node)


def error(session, source, x):
    (got,), (want,) = (own.run(None, {"x": x}) for own in (session, session_of(source)))
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def quantised(source, samples=SAMPLES, choice=""):
    passes = f"default,calibrate,equalise,round-weights,choose-layers:top=0{choice},quantise"
    return convert(source, ".onnx", passes=passes, data={"x": samples})


@pytest.mark.parametrize("opset", [11, 17])
def test_every_layer_gets_an_integer_kernel(opset, tmp_path):
    source = residual(opset)
    report = quantised(source)
    onnx.checker.check_model(report.files[0], full_check=True)
    session, steps = optimised(report.files[0], tmp_path)
    assert (steps["QLinearConv"], steps["QLinearAdd"], steps["QGemm"]) == (3, 1, 1)
    assert not FLOAT_KERNELS & steps.keys()
    assert error(session, source, SAMPLES[:1]) < 0.08
    assert any("onnxruntime's own ops" in note for note in report.notes) == (opset < 13)
    assert nnconv.verify(saved(source), report.files[0], data={"x": SAMPLES[:8]}).matches


def test_a_layer_that_is_kept_in_float_runs_in_float(tmp_path):
    _, steps = optimised(quantised(residual(), choice=":keep=*middle").files[0], tmp_path)
    assert steps["QLinearConv"] == 2


def test_rows_of_a_sequence_get_an_integer_kernel(tmp_path):
    text = """(float[1,5,32] x) => (y) {
        a = MatMul(x, w)  s = Add(a, b)  t = Tanh(s)  y = MatMul(t, v) }"""
    source = model(text, w=weights(32, 32) / 6, b=weights(32), v=weights(32, 8))
    samples = weights(60, 5, 32)
    session, steps = optimised(quantised(source, samples).files[0], tmp_path)
    assert steps["MatMulIntegerToFloat"] + steps["QGemm"] == 2
    assert error(session, source, samples[:1]) < 0.08


def test_weights_of_eight_bits_do_not_saturate(tmp_path):
    def at_full_range(graph):
        build, grid = nnconv.Rewriter(graph), (np.float32([1 / 255]), np.uint8([0]))
        (layer,) = [node for node in graph if node.op is ops.Dense]
        x, _, bias = layer.inputs
        weight = build.Dequantize(np.full((4, 64), 127, np.int8), [1 / 127], np.int8([0]))
        x = build.Dequantize(build.Quantize(x, *grid), *grid)
        build.replace(layer, build.Dense(x, weight, bias))

    source = model("(float[1,64] x) => (y) { y = MatMul(x, w) }", w=np.ones((64, 4), np.float32))
    session, steps = optimised(convert(source, ".onnx", passes=[at_full_range]).files[0], tmp_path)
    assert steps["QGemm"] == 1
    assert error(session, source, np.ones((1, 64), np.float32)) < 1e-5
