"""Sources from onnxruntime's own quantiser, in its three forms."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat

import nnconv
from nnconv import UnsupportedError, ops
from nnconv.formats.ncnn.file.param import parse_param
from tests.support.onnx_models import check, convert, model, node, session_of, weights
from tests.support.quantised import PHOTOS, S8, U8, dynamic, network, static
from tests.support.runtimes import run_converted


def rounds(source):
    graph = nnconv.optimize(nnconv.load(source), target="barracuda")
    return any(own.op in (ops.Quantize, ops.Round) for own in graph)


def assert_stands_for(source, report, x):
    (got,), (want,) = run_converted(report, [x]), session_of(source).run(None, {"x": x})
    assert np.linalg.norm(got - want) < 0.04 * np.linalg.norm(want)


@pytest.mark.parametrize("target", [".param", ".nn"])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [U8, S8])
@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_static_forms_give_the_float_model(form, activations, per_channel, target):
    source = static(form, activations, per_channel=per_channel)
    report = convert(source, target)
    assert_stands_for(source, report, PHOTOS[0])
    assert any("the source is quantised" in note for note in report.notes)
    assert not rounds(source)


@pytest.mark.parametrize("weight_type", [U8, S8])
def test_the_dynamic_form_gives_the_float_model(weight_type):
    source = dynamic(network(), weight_type=weight_type, reduce_range=True)
    report = convert(source)
    assert_stands_for(source, report, PHOTOS[0])
    assert any("the source is quantised" in note for note in report.notes)
    assert not rounds(source)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_matrix_product_keeps_its_integers(per_channel):
    text = "(float[1,5,64] x) => (y) { p = MatMul(x, w)  y = Add(p, b) }"
    source = dynamic(
        model(text, w=weights(64, 64), b=weights(64)), per_channel=per_channel, reduce_range=True
    )
    report = convert(source)
    assert Path(report.files[1]).stat().st_size < 2 * 64 * 64
    assert_stands_for(source, report, weights(1, 5, 64))
    assert nnconv.verify(source, report.files[0]).matches


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_lstm(per_channel):
    text = "(float[5,1,6] x) => (y) { y = LSTM<hidden_size=4>(x, w, r) }"
    built = model(text, w=weights(1, 16, 6) / 3, r=weights(1, 16, 4) / 3)
    source = dynamic(built, per_channel=per_channel, reduce_range=True)
    assert onnx.load(source).graph.node[0].op_type == "DynamicQuantizeLSTM"
    assert_stands_for(source, convert(source), weights(5, 1, 6))


def test_integers_that_are_no_mere_detour_are_computed_exactly():
    text = """(float[2,6] x) => (y) {
        q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z)  y = Cast<to=1>(p) }"""
    check(model(text, w=(weights(6, 3) * 20).astype(np.int8)))
    check(node("QuantizeLinear", [2, 3], np.float32([0.1, 0.02, 0.01]), np.int8([1, 0, -4])))
    check(node("DequantizeLinear", (np.uint8, [2, 3]), np.float32(0.1), np.uint8(1)))


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator, None])
def test_onnx_copies_them(form):
    source = dynamic(network(), weight_type=U8) if form is None else static(form)
    report = check(source, ".onnx", tolerance=0)

    def quantised(path):
        kinds = [own.op_type for own in onnx.load(path).graph.node]
        return sorted(kind for kind in kinds if "Linear" in kind or "Integer" in kind)

    assert quantised(report.files[0]) == quantised(source) != []


def test_an_activation_in_blocks_is_refused():
    source = node("QuantizeLinear", [2, 4], np.ones((2, 2), np.float32), block_size=2, opset=21)
    with pytest.raises(UnsupportedError, match="in blocks"):
        convert(source)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_symmetric_layers_keep_their_integers_in_ncnn(form):
    source = static(form, S8, per_channel=True, extra_options={"ActivationSymmetric": True})
    report = convert(source)
    layers = [own.kind for own in parse_param(Path(report.files[0])) if own.params.get(8) == 2]
    assert layers == ["Convolution", "Convolution", "InnerProduct", "InnerProduct"]
    assert_stands_for(source, report, PHOTOS[0])
