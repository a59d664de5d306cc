"""Large values in an output must hide no fault in its small ones, nor noise pass for a fault."""

import numpy as np
import onnx
import pytest

import nnconv
from nnconv.cli import main
from tests.support.onnx_models import ints, model, weights

CLASSES = 12
IMAGE, VECTOR = "float[1,8,6,6] x", "float[1,8] x"
HEADS = "b = Conv(x, box_w) p = Mul(b, pixels) c = Conv(x, class_w, class_b) "
DENSE_HEADS = "b = MatMul(x, box_m) p = Mul(b, pixels) c = Gemm(x, class_m, class_b) "
DETECTORS = {
    "channels first": (
        IMAGE,
        HEADS + "s = Sigmoid(c) j = Concat<axis=1>(p, s) y = Reshape(j, rows)",
    ),
    "channels last": (
        IMAGE,
        """c = Conv(x, both_w, both_b) r = Reshape(c, rows) t = Transpose<perm=[0,2,1]>(r)
        a = Sigmoid(t) b, s = Split<axis=2>(a, sizes) p = Mul(b, pixels)
        y = Concat<axis=2>(p, s)""",
    ),
    "flattened": (IMAGE, HEADS + "s = Sigmoid(c) j = Concat<axis=1>(p, s) y = Flatten(j)"),
    "free size": (
        "float[1,8,H,W] x",
        HEADS + "s = Softmax<axis=1>(c) j = Concat<axis=1>(p, s) y = Flatten(j)",
    ),
    "vector": (VECTOR, DENSE_HEADS + "s = Sigmoid(c) y = Concat<axis=1>(p, s)"),
    "vector of sums": (VECTOR, DENSE_HEADS + "y = Concat<axis=1>(p, c)"),
    "one convolution": (IMAGE, "y = Conv(x, unlike_w, both_b)"),
    "one flattened convolution": (IMAGE, "c = Conv(x, unlike_w, both_b) y = Flatten(c)"),
    "one dense layer": (VECTOR, "y = Gemm(x, unlike_m, both_b)"),
    "one sigmoid": (IMAGE, "c = Conv(x, both_w, both_b) s = Sigmoid(c) y = Flatten(s)"),
    "a factor for each channel": (
        VECTOR,
        "c = Gemm(x, both_m, both_b) s = Sigmoid(c) y = Mul(s, factors)",
    ),
    "boxes written in place": (
        IMAGE,
        """c = Conv(x, both_w) a = Sigmoid(c) b, s = Split<axis=1>(a, sizes) p = Mul(b, pixels)
        y = ScatterND(a, places, p)""",
    ),
    "parts that the graph hides": (
        IMAGE,
        """b = Conv(x, box_w) p = Mul(b, pixels) c = Conv(x, class_w) s = Sigmoid(c)
        j = Concat<axis=1>(p, s) n = LRN<size=1, alpha=1e-9>(j) y = Reshape(n, rows)""",
    ),
}
FAULTS = {
    "reversed": lambda w, b: (w[::-1], b),
    "constant": lambda w, b: (w * 0, b * 0 - 30),
}


def detector(name, fault=lambda w, b: (w, b)):
    """Four coordinates of up to 640 beside scores, whose weights `fault` changes."""
    box, pixels = weights(4, 8) / 3, np.float32(640)
    classes, bias = fault(weights(CLASSES, 8) / 2, np.full(CLASSES, -5, np.float32))
    matrices = {"box": box, "class": classes, "both": np.vstack([box, classes])}
    matrices["unlike"] = np.vstack([box * pixels, classes])
    constants = {
        **{f"{key}_w": w[:, :, None, None] for key, w in matrices.items()},
        **{f"{key}_m": w.T for key, w in matrices.items()},
        "class_b": bias,
        "both_b": np.pad(bias, (4, 0)),
        "pixels": pixels,
        "factors": np.float32([640] * 4 + [1] * CLASSES),
        "rows": ints(1, 4 + CLASSES, -1),
        "places": np.array([[[0, channel] for channel in range(4)]]),
        "sizes": ints(4, CLASSES),
    }
    inputs, body = DETECTORS[name]
    used = {key: value for key, value in constants.items() if key in body}
    return model(f"({inputs}) => (y) {{ {body} }}", used)


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("name", DETECTORS)
def test_boxes_hide_no_wrong_scores(check, name, fp16):
    assert check(detector(name), fp16=fp16).matches
    for fault in FAULTS.values():
        result = check(detector(name), detector(name, fault), fp16=fp16)
        assert not result.matches
        assert result.outputs[0].difference.error > (0.1 if fp16 else 0.01)


@pytest.mark.parametrize("suffix", [".onnx", ".nn"])
def test_in_the_layout_of_each_target(check, suffix):
    right, wrong = (detector("one convolution", *fault) for fault in ([], [FAULTS["reversed"]]))
    assert check(right, suffix=suffix).matches
    assert not check(right, wrong, suffix).matches


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("logit", [-3, -7, -12])
@pytest.mark.parametrize("end", ["y = Identity(s)", "p = Mul(x, k) y = Concat<axis=1>(p, s)"])
def test_a_sigmoid_may_not_be_a_third_too_high(check, end, logit, fp16):
    text = f"({VECTOR}) => (y) {{ h = Gemm(x, w, b) s = Sigmoid(h) {end} }}"
    right, wrong = (
        model(text, w=weights(8, 2) / 4, b=np.float32([b, b]), k=np.float32(640))
        for b in (logit, logit + 0.3)
    )
    assert check(right, fp16=fp16).matches
    result = check(right, wrong, fp16=fp16)
    assert not result.matches
    assert result.outputs[0].difference.error > 0.05


QUIET = {
    "dead channels": "c = Conv(x, w, falling) y = Relu(c)",
    "vanishing weights": "y = Conv(x, fading)",
    "sums near zero": "c = Conv(x, w) g = GlobalAveragePool(c) y = Flatten(g)",
    "a part that cancels": """c = Conv(x, w) m = ReduceMean<axes=[1]>(c) n = Conv(x, mean)
        d = Sub(m, n) y = Concat<axis=1>(c, d)""",
    "the tail of softmax": "c = Conv(x, w, falling) y = Softmax<axis=1>(c)",
    "the tail of sigmoid": "c = Conv(x, w, falling) s = Sigmoid(c) y = Concat<axis=1>(c, s)",
}


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("name", QUIET)
def test_rounding_in_small_values_is_no_mismatch(check, name, fp16):
    w = weights(64, 8, 1, 1)
    constants = {
        "w": w,
        "falling": np.linspace(0, -30, 64, dtype=np.float32),
        "fading": w * np.logspace(0, -12, 64, dtype=np.float32).reshape(-1, 1, 1, 1),
        "mean": w.mean(0, keepdims=True),
    }
    assert check(model(f"({IMAGE}) => (y) {{ {QUIET[name]} }}", constants), fp16=fp16).matches


@pytest.mark.parametrize("end", ["y = Tanh(r)", "t = Tanh(r) y = Mul(t, k)"])
def test_an_output_of_zeros_allows_for_the_tanh_of_ncnn(check, end):
    text = f"({VECTOR}) => (y) {{ n = Neg(x) r = Relu(n) {end} }}"
    source = model(text, k=np.float32(640))
    assert check(source).matches
    assert check(source, data={"x": np.ones((1, 8), np.float32)}).matches


@pytest.mark.parametrize(("right", "wrong"), [(0, 1e-6), (1e-7, 1.5e-7), (1e-7, 0)])
def test_only_an_output_of_zeros_does_and_only_for_that_much(check, right, wrong):
    text = f"({VECTOR}) => (y) {{ n = Neg(x) r = Relu(n) y = Add(r, k) }}"
    source, other = (model(text, k=np.float32(k)) for k in (right, wrong))
    assert not check(source, other, data={"x": np.ones((1, 8), np.float32)}).matches


@pytest.mark.parametrize(("least", "matches"), [(0, True), (2.16e-5, True), (1e-4, False)])
def test_a_sigmoid_in_float16_has_a_least_value(check, least, matches):
    start = f"({VECTOR}) => (y) {{ h = Gemm(x, w, b) s = Sigmoid(h) "
    constants = {"w": weights(8, 512) / 8, "b": np.float32([-13])}
    exact = model(start + "y = Concat<axis=1>(x, s) }", constants)
    stuck = """z = Mul(s, zero) t = Add(z, least) j = Concat<axis=1>(x, t)
        n = Cast<to=10>(j) y = Cast<to=1>(n) }"""
    in_half = model(start + stuck, constants, zero=np.float32(0), least=np.float32(least))
    assert check(exact, in_half, ".onnx", fp16=True).matches == matches


def test_a_mismatch_names_the_channel_the_part_and_the_layer(tmp_path, capsys):
    def without_class_7(w, b):
        return w, np.where(np.arange(CLASSES) == 7, np.float32(-30), b)

    source, other, target = (str(tmp_path / name) for name in ("a.onnx", "b.onnx", "b.param"))
    onnx.save(detector("channels first"), source)
    onnx.save(detector("channels first", without_class_7), other)
    nnconv.convert(other, target)
    assert main(["verify", source, target]) == 1
    said = capsys.readouterr().err
    assert "element [11, " in said
    assert "in channel 7 of the part from 's'" in said
    assert "diverges is 'c'" in said


def test_a_fault_in_small_channels_is_traced_to_its_layer(check):
    name = "one flattened convolution"
    result = check(detector(name), detector(name, lambda w, b: (w, b + np.float32(0.1))))
    assert result.first_divergence.kind == "Conv"
