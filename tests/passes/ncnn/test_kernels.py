"""Layers are respelt only at the sizes where that pays, and give the same numbers in ncnn."""

import pytest

from tests.passes.texts import rewrites
from tests.support.onnx_models import check, ints, model, node, weights

RESPELLINGS = "as-2d,depth-multiplier,gemm"
ORDERS = ["default", RESPELLINGS, f"{RESPELLINGS},default", f"default,{RESPELLINGS},fuse,prune"]


def layers(source, passes="default", **options):
    return check(source, passes=passes, **options).layer_counts


@pytest.mark.parametrize("length", [200, "L"])
@pytest.mark.parametrize(
    ("op", "kernel", "attributes", "layer"),
    [
        ("Conv", (64, 32, 3), {"pads": [2, 1], "dilations": [2]}, "Convolution"),
        ("Conv", (64, 32, 4), {"auto_pad": "SAME_LOWER", "strides": [2]}, "Convolution"),
        ("Conv", (32, 1, 5), {"group": 32, "pads": [4, 0]}, "ConvolutionDepthWise"),
        ("Conv", (64, 1, 5), {"group": 32}, "ConvolutionDepthWise"),
        ("Conv", (32, 8, 3), {"group": 4}, "ConvolutionDepthWise"),
        ("ConvTranspose", (32, 3, 4), {"strides": [2], "pads": [1, 2]}, "Deconvolution"),
        ("ConvTranspose", (32, 8, 3), {"strides": [3], "output_padding": [2]}, "Deconvolution"),
        ("ConvTranspose", (32, 1, 4), {"group": 32, "strides": [2]}, "DeconvolutionDepthWise"),
    ],
)
def test_1d_layers_run_as_2d(op, kernel, attributes, layer, length):
    source = node(op, [1, 32, length], weights(*kernel), **attributes)
    assert layer in layers(source, sizes={"L": 37})


@pytest.mark.parametrize(
    ("shape", "kernel", "group", "layer"),
    [
        ([1, 32, 8], (32, 32, 1), 1, "Convolution1D"),
        ([1, 128, 2000], (1, 128, 5), 1, "Convolution1D"),
        ([1, 30, 400], (30, 1, 5), 30, "ConvolutionDepthWise1D"),
    ],
)
def test_small_narrow_and_unpacked_1d_layers_stay(shape, kernel, group, layer):
    assert layers(node("Conv", shape, weights(*kernel), group=group)) == {"Input": 1, layer: 1}


@pytest.mark.parametrize("passes", ORDERS)
def test_a_1d_network_in_any_order_of_passes(passes):
    body = """p = Pad(x, pads) a = Conv(p, w, b) n = BatchNormalization(a, b, b, b, v) r = Relu(n)
        m = MaxPool<kernel_shape=[2], strides=[2]>(r) d = Conv<group=32>(m, k) s = Mul(d, scale)
        t = ConvTranspose<strides=[2]>(s, up) y = Sigmoid(t)"""
    constants = {"w": weights(32, 32, 3) / 9, "b": weights(32), "v": abs(weights(32)) + 1}
    constants |= {"k": weights(64, 1, 3), "scale": weights(64, 1), "up": weights(64, 4, 4) / 30}
    pads = ints(0, 0, 1, 0, 0, 2)
    counts = layers(model(f"(float[1,32,300] x) => (y) {{ {body} }}", constants, pads=pads), passes)
    assert not any(kind.endswith("1D") for kind in counts if kind != "Pooling1D")
    if passes == "default":
        assert counts["Reshape"] == 2


@pytest.mark.parametrize("passes", ORDERS)
@pytest.mark.parametrize("copies", [2, 3, 4])
@pytest.mark.parametrize("outputs", ["y", "y, r"])
def test_a_depth_multiplier_becomes_copies(copies, outputs, passes):
    wide = 16 * copies
    body = """d = Conv<group=16, strides=[2,1]>(x, k, b) n = Mul(d, scale) r = Relu(n)
        y = Conv(r, w)"""
    constants = {"k": weights(wide, 1, 3, 3), "b": weights(wide), "scale": weights(wide, 1, 1)}
    text = f"(float[1,16,13,12] x) => ({outputs}) {{ {body} }}"
    counts = layers(model(text, constants, w=weights(5, wide, 1, 1)), passes)
    assert counts["Concat"] == 1
    if (passes, outputs) == ("default", "y"):
        assert set(counts) == {"Input", "Split", "Concat", "ConvolutionDepthWise", "Convolution"}


def test_a_depth_multiplier_of_free_size():
    source = node("Conv", [1, 8, "H", "W"], weights(16, 1, 3, 3), group=8)
    assert "Concat" in layers(source, sizes={"H": 5, "W": 9})


@pytest.mark.parametrize(("channels", "copies", "side"), [(16, 8, 3), (3, 4, 3), (3, 2, 7)])
def test_multipliers_that_would_not_gain_stay(channels, copies, side):
    kernel = weights(channels * copies, 1, side, side)
    assert "Concat" not in layers(node("Conv", [1, channels, 20, 20], kernel, group=channels))


@pytest.mark.parametrize("passes", ORDERS)
@pytest.mark.parametrize(
    ("rows", "layer"), [(1, "InnerProduct"), (32, "InnerProduct"), (33, "Gemm"), ("T", "Gemm")]
)
def test_gemm_takes_the_rows_that_do_not_pack(rows, layer, passes):
    body = "a = Relu(x) m = MatMul(a, w) s = Add(m, b) y = Relu(s)"
    text = f"(float[1,{rows},64] x) => (y) {{ {body} }}"
    assert layer in layers(model(text, w=weights(64, 130), b=weights(130)), passes, sizes={"T": 7})


def test_a_large_1d_convolution_gets_a_height():
    before = "return Conv(x, random(64, 32, 3), random(64))"
    after = """
        image = Reshape(x, shape=(1, 32, 1, 200))
        y = Conv(image, weight(float32[64, 32, 1, 3]), random(64))
        return Reshape(y, shape=(1, 64, 198))
    """
    rewrites("as-2d", (1, 32, 200), before, after)


def test_a_multiplier_is_a_convolution_of_copies():
    before = """
        y = Conv(x, random(32, 1, 3, 3), random(32), group=16)
        return Conv(y, random(4, 32, 1, 1), random(4))
    """
    after = """
        copies = Concat(x, x, axis=1)
        y = Conv(copies, weight(float32[32, 1, 3, 3]), weight(float32[32]), group=32)
        return Conv(y, weight(float32[4, 32, 1, 1]), random(4))
    """
    rewrites("depth-multiplier", (1, 16, 9, 9), before, after)


def test_rows_that_do_not_pack_go_to_gemm():
    before = "return Dense(x, random(130, 64), random(130))"
    after = "return Gemm(x, random(130, 64), random(130))"
    rewrites("gemm", (1, 33, 64), before, after)
