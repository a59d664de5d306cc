"""Valid ONNX at the edge of what each target can hold."""

import numpy as np
import onnx
import pytest

import nnconv
from tests.support.onnx_models import check, convert, ints, model, node, weights
from tests.support.runtimes import run_converted

FLOAT_TARGETS = [".param", ".nn"]
EMPTY = "(float[1,4] x) => (y) { none = Slice(x, zero, zero, one) y = Expand(none, shape) }"


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_repeats_of_nothing_are_refused(target):
    with pytest.raises(nnconv.UnsupportedError, match="no empty tensors"):
        convert(model(EMPTY, zero=ints(0), one=ints(1), shape=ints(3, 1, 1)), target)


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_tensors_past_32_bits_are_refused(target):
    text = "(float[1] x) => (y) { zeros = ConstantOfShape(shape) y = Add(x, zeros) }"
    for source in model(text, shape=ints(2**16, 2**16)), node("Relu", [2**16, 2**16]):
        with pytest.raises(nnconv.UnsupportedError, match="cannot count the elements"):
            convert(source, target)


def test_integer_images_in_barracuda():
    x = np.arange(16, dtype=np.uint8).reshape(1, 1, 4, 4)
    report = convert(node("Resize", (x.dtype, x.shape), None, np.float32([1, 1, 2, 2])), ".nn")
    np.testing.assert_array_equal(run_converted(report, [x])[0], x.repeat(2, 2).repeat(2, 3))


def test_transposed_convolution_that_shrinks():
    check(node("ConvTranspose", [1, 2, 5, 5], weights(2, 2, 3, 3), output_shape=[3, 4]), ".onnx")


@pytest.mark.skipif(not onnx.defs.has("Unpack"), reason="this onnx is older than the op")
def test_only_narrow_or_constant_words_are_unpacked():
    with pytest.raises(nnconv.UnsupportedError, match="cannot hold its packed bits"):
        convert(node("Unpack", (np.uint32, [1]), np.int64(8), bits=4, opset=29))
    report = convert(node("Unpack", (np.uint8, [3]), np.int64(8), bits=3, opset=29))
    assert run_converted(report, [np.uint8([136, 198, 250])])[0].tolist() == list(range(8))
    text = """(float[8] x) => (float[8] y) {
        codes = Unpack<bits=4>(words, count) floats = Cast<to=1>(codes) y = Add(x, floats) }"""
    report = convert(model(text, words=np.uint32([0x87654321]), count=np.int64(8), opset=29))
    assert run_converted(report, [np.zeros(8)])[0].tolist() == list(range(1, 9))


def test_many_unrolled_layers_are_refused_together(monkeypatch):
    monkeypatch.setattr("nnconv.ops.recurrent.MAX_NODES", 500)
    steps = [f"y{n} = RNN<hidden_size=2>(x{n}, w, w) x{n + 1} = Squeeze(y{n}, a)" for n in range(4)]
    text = f"(float[50,1,2] x0) => (x4) {{ {' '.join(steps)} }}"
    with pytest.raises(nnconv.UnsupportedError, match=r"(?s)4 layers.*more than 500 nodes"):
        convert(model(text, w=weights(1, 2, 2), a=ints(1)), ".nn")


def test_refusal_of_a_huge_result_names_its_layer():
    with pytest.raises(nnconv.UnsupportedError, match=r"layer 'y0' .*cannot count the elements"):
        convert(node("Expand", [1, 1], ints(2**16, 2**16)))
