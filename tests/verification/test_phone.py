"""The simulated phone, its verdict, and protection by measurement."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import nnconv
from nnconv.cli import main
from nnconv.formats.ncnn.file.param import parse_param
from tests.support.onnx_models import model, node, weights
from tests.support.phone import error_on_phone, needs_phone, simulate

F = np.float32


def conv(inputs, outputs, size, op="Conv", **attributes):
    group = attributes.get("group", 1)
    shape = (outputs, inputs // group) if op == "Conv" else (inputs, outputs // group)
    kernel = weights(*shape, size, size) / F(size * inputs**0.5)
    return node(op, [1, inputs, 13, 14], kernel, weights(outputs), **attributes)


LAYERS = {
    "pointwise": conv(256, 32, 1),
    "Winograd's largest tile": conv(32, 32, 3, pads=[1] * 4),
    "Winograd's middle tile": conv(144, 16, 3),
    "Winograd's smallest tile": conv(8, 144, 3),
    "strided": conv(32, 32, 3, strides=[2, 2]),
    "narrow": conv(12, 2, 7),
    "depthwise": conv(16, 16, 3, group=16, pads=[1] * 4),
    "grouped and dilated": conv(16, 8, 3, group=2, dilations=[2, 2]),
    "transposed": conv(32, 8, 4, "ConvTranspose", strides=[2, 2], pads=[1] * 4),
    "one row": node("MatMul", [1, 4096], weights(4096, 64)),
    "rows": node("MatMul", [1, 8, 2048], weights(2048, 32)),
    "average": node("AveragePool", [1, 8, 40, 40], kernel_shape=[20, 20], strides=[5, 5]),
    "LSTM": node("LSTM", [9, 1, 256], weights(1, 64, 256) / 9, weights(1, 64, 16), hidden_size=16),
}


@needs_phone
@pytest.mark.parametrize("sums", [(), ["y0"]])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_the_error_that_it_has_on_a_phone(name, sums):
    source = LAYERS[name]
    source.graph.node[0].name = "y0"
    x = 1 + weights(*[size.dim_value for size in source.graph.input[0].type.tensor_type.shape.dim])
    protect = nnconv.Protection(float32_sums=frozenset(sums))
    real = error_on_phone(source, x, protect=protect)[0]
    assert real / 2 < error_on_phone(source, x, protect=protect, run=simulate)[0] < real * 2


@pytest.mark.parametrize("name", LAYERS)
def test_a_simulated_layer_is_near_the_source(name):
    source = LAYERS[name]
    x = weights(*[size.dim_value for size in source.graph.input[0].type.tensor_type.shape.dim])
    assert 1e-4 < error_on_phone(source, x, protect="none", run=simulate)[0] < 0.05


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Nothing in the model tells that its inputs are large, so no estimate protects it."""
    monkeypatch.chdir(tmp_path)
    text = """(float[N,16] x) => (y) { [wide] a = MatMul(x, v) [bend] b = Elu(a)
        [narrow] c = MatMul(b, w) [soft] d = Softsign(c) [last] y = MatMul(d, u) }"""
    kernels = {"v": weights(16, 16), "w": weights(16, 8) / 2e3, "u": weights(8, 4)}
    onnx.save(model(text, kernels), "m.onnx")
    np.save("x.npy", weights(5, 16) * 12000)

    def run(command, status):
        capsys.readouterr()
        assert main(command.split()) == status
        return "".join(capsys.readouterr())

    return run


def test_a_failure_in_float16_is_a_mismatch(run):
    said = run("m.onnx m.param --verify --data x.npy", 1)
    assert "in the float16 that phones compute in" in said
    assert "The first layer that diverges is 'wide'" in said
    assert "--protect measured" in said
    assert not Path("m.param").exists()
    assert "simulated phone" not in run(
        "m.onnx m.param --verify --data x.npy --half-tolerance inf", 0
    )
    result = nnconv.verify("m.onnx", "m.param", data="x.npy")
    assert not result.matches
    assert result.outputs[0].difference.error < 1e-5
    assert result.on_phone.outputs[0].difference.error == np.inf


def test_the_layers_that_it_names_can_be_kept(run):
    run("m.onnx m.param", 0)
    beyond = nnconv.verify("m.onnx", "m.param", data={"x": np.load("x.npy")}).beyond_half
    assert [name for name, _ in beyond] == ["wide", "bend", "narrow"]
    run(f"m.onnx m.param --verify --data x.npy --keep-fp32 {','.join(dict(beyond))}", 0)


def test_made_up_inputs_are_as_large_as_the_model_expects(check):
    text = "(float[1,8] x) => (y) { d = Sub(x, mean) s = Div(d, deviation) y = MatMul(s, w) }"
    source = model(text, mean=F(2e-6), deviation=F(1e-6), w=weights(8, 4))
    assert check(source).matches
    source = model(text, mean=F(2010), deviation=F(0.5), w=weights(8, 4))
    assert check(source).matches
    assert not check(source, protect="none").matches


def test_verify_changes_nothing_that_is_written(run):
    run("m.onnx plain.param", 0)
    run("m.onnx checked.param --verify", 0)
    for suffix in ("param", "bin"):
        assert Path(f"plain.{suffix}").read_bytes() == Path(f"checked.{suffix}").read_bytes()


def test_measuring_protects_the_fewest_layers(run):
    said = run("m.onnx m.param --protect measured --data x.npy --verify", 0)
    assert "92% of the multiply-adds leave float16" in said
    layers = [layer for layer in parse_param(Path("m.param")) if layer.kind != "Split"]
    assert [x.name for x in layers if x.params.get(31)] == ["wide", "bend", "narrow"]
    assert nnconv.measure_protection("m.onnx", {"x": weights(3, 16)}) == nnconv.Protection()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("m.onnx m.param --protect measured", "give them with --data"),
        ("m.onnx o.onnx --protect measured --data x.npy", "only ncnn"),
        ("m.onnx m.param --verify --half-tolerance nan", "the tolerance must"),
    ],
)
def test_bad_options(run, command, message):
    assert message in run(command, 1)


def test_a_mask_that_a_phone_would_misread(run):
    run("m.onnx m.param", 0)
    text = Path("m.param").read_text()
    Path("m.param").write_text(text.replace("a b 0=1.00000000e+00", "a b 0=1.0 31=23"))
    assert "'bend' would misread a float16 blob" in run("verify m.onnx m.param", 1)
