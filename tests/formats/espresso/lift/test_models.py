"""Whole models: a network of NeuralHash's kind, idioms, preprocessing and other input sizes."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nnconv
from tests.support.espresso_files import Net
from tests.support.runtimes import assert_close, run_converted, run_onnx

PIXELS = np.random.default_rng(0).uniform(0, 255, (1, 3, 360, 360)).astype("f")


class Twins:
    """Builds one network in Espresso and in ONNX, with the same tensor names."""

    def __init__(self):
        self.net, self.nodes, self.weights = Net(image=PIXELS.shape), [], []
        self.rng = np.random.default_rng(1)

    def shape(self, x):
        return tuple(self.net.shapes[x][axis] for axis in "nkhw")

    def node(self, kind, inputs, top, **attrs):
        names = [x if isinstance(x, str) else f"{top}_{i}" for i, x in enumerate(inputs)]
        for name, x in zip(names, inputs):
            if not isinstance(x, str):
                self.weights.append(numpy_helper.from_array(x.astype("f"), name))
        self.nodes.append(helper.make_node(kind, names, [top], **attrs))
        return top

    def parameters(self, *shape):
        kernel = (self.rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5).astype("e")
        bias = self.rng.normal(size=shape[0]) / 10
        keys = {"blob_weights_f16": self.net.blob(kernel, "e"), "blob_biases": self.net.blob(bias)}
        return kernel, bias, keys | {"has_biases": 1}

    def conv(self, x, channels, size=1, stride=1, groups=1):
        _, depth, side, _ = self.shape(x)
        kernel, bias, keys = self.parameters(channels, depth // groups, size, size)
        keys |= {"C": channels, "K": depth, "Nx": size, "Ny": size, "n_groups": groups}
        shape = (1, channels, *[-(-side // stride)] * 2)
        y = self.net.add(
            "convolution", x, shape, stride_x=stride, stride_y=stride, pad_mode=1, **keys
        )
        attrs = {"strides": [stride] * 2, "group": groups, "auto_pad": "SAME_UPPER"}
        return self.node("Conv", [x, kernel, bias], y, **attrs)

    def norm(self, x):
        count = self.shape(x)[1]
        gamma, beta = self.rng.uniform(0.5, 1.5, (2, count))
        blob = self.net.blob(np.c_[gamma, beta, np.zeros(count), np.ones(count)])
        keys = {"C": count, "training": 1, "training_instancenorm": 1, "training_eps": 1e-6}
        y = self.net.add("batchnorm", x, self.shape(x), blob_batchnorm_params=blob, **keys)
        return self.node("InstanceNormalization", [x, gamma, beta], y, epsilon=1e-6)

    def gate(self, x):
        y = x
        for code, alpha, beta in [(2, 3, 0), (119, 0, 6), (3, float(np.float32(1 / 6)), 0)]:
            y = self.net.add(
                "elementwise", y, self.shape(x), operation=code, alpha=alpha, beta=beta
            )
        return self.node("HardSigmoid", [x], y, alpha=1 / 6)

    def join(self, kind, a, b):
        y = self.net.add("elementwise", f"{a},{b}", self.shape(a), operation=int(kind == "Mul"))
        return self.node(kind, [a, b], y)

    def swish(self, x):
        return self.join("Mul", x, self.gate(x))

    def pool(self, x):
        y = self.net.add("pool", x, (*self.shape(x)[:2], 1, 1), avg_or_max=0, is_global=1)
        return self.node("GlobalAveragePool", [x], y)

    def dense(self, x, width):
        kernel, bias, keys = self.parameters(width, self.shape(x)[1])
        y = self.net.add("inner_product", x, (1, width, 1, 1), nB=kernel.shape[1], nC=width, **keys)
        return self.node("Conv", [x, kernel[:, :, None, None], bias], y)

    def block(self, x, wide, channels, size, stride):
        y = self.swish(self.norm(self.conv(x, wide)))
        y = self.swish(self.norm(self.conv(y, wide, size, stride, wide)))
        y = self.join("Mul", y, self.gate(self.conv(self.conv(self.pool(y), 8), wide)))
        y = self.norm(self.conv(y, channels))
        return self.join("Add", x, y) if self.shape(x) == self.shape(y) else y


@pytest.mark.parametrize("suffix", ["onnx", "param"])
def test_network_like_neuralhash(suffix, tmp_path):
    twins = Twins()
    x = twins.swish(twins.norm(twins.conv("image", 16, 3, 2)))
    for block in [(16, 16, 3, 2), (48, 24, 3, 2), (64, 24, 3, 1), (72, 40, 5, 2), (96, 48, 5, 2)]:
        x = twins.block(x, *block)
    x = twins.dense(twins.dense(twins.swish(twins.conv(twins.pool(x), 1280)), 500), 128)
    ends = [[helper.make_tensor_value_info(name, 1, None)] for name in ("image", x)]
    graph = helper.make_graph(twins.nodes, "twin", *ends, twins.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    onnx.save(model, tmp_path / "twin.onnx")
    image = PIXELS / 127.5 - 1
    report = nnconv.convert(twins.net.write(tmp_path / "m"), tmp_path / f"out.{suffix}")
    expected = run_onnx(tmp_path / "twin.onnx", {"image": image}, [x])
    assert_close(run_converted(report, [image]), expected, 1e-3)
    swishes = 11 if suffix == "param" else 12  # ncnn's InnerProduct applies the last itself
    assert (report.layer_counts["HardSwish"], report.layer_counts["HardSigmoid"]) == (swishes, 5)


@pytest.mark.parametrize(
    "steps",
    [
        [
            {"mode": 0},
            {"mode": 6, "alpha": -1},
            {"operation": 25, "alpha": -6},
            {"mode": 6, "alpha": -1},
        ],
        [{"mode": 6, "alpha": 0.1666666716337204}, {"mode": 7}, {"mode": 6, "alpha": 6}],
    ],
)
def test_relu6_becomes_one_layer(steps, tmp_path):
    x = PIXELS[:, :, :4, :4] / 10 - 12
    net, y = Net(x=x.shape), "x"
    for keys in steps:
        y = net.add("activation" if "mode" in keys else "elementwise", y, x.shape, **keys)
    report = nnconv.convert(net.write(tmp_path / "m"), tmp_path / "out.param")
    assert report.layer_counts == {"Input": 1, "Clip": 1}
    assert_close(run_converted(report, [x]), [x.clip(0, 6)])


def classifier_head(last="softmax", **keys):
    """scores.reshape(scores.shape[0], -1), as Create ML writes it."""
    net, one = Net(x=(1, 5, 1, 1)), dict.fromkeys("nkhw", 1)
    first, rest = (
        net.add("load_constant", "", (1,), constant_blob=net.blob([n]), **one) for n in (0, -1)
    )
    y = net.add("get_shape", "x", (4,), axis=-1, nd_mode=1)
    y = net.add("gather_nd", f"{y},{first}", (1,), axis=0, mode=0)
    y = net.add("expand_dims", y, (1, 1), size_of_axes=1, axes_0=0)
    y = net.add("general_concat", f"{y},{rest}", (2, 1), axis=0)
    y = net.add("reshape", f"x,{y}", (1, 5, 1, 1), dst_n=0, dst_k=0, dst_h=0, dst_w=0)
    net.add(last, y, (1, 5, 1, 1), **keys)
    return net


@pytest.mark.parametrize(("suffix", "batch"), [("onnx", 1), ("param", 1), ("onnx", 3)])
def test_shape_arithmetic_leaves_no_layers(suffix, batch, tmp_path):
    x = PIXELS[0, 0, :batch, :5, None, None] / 100
    source, target = classifier_head().write(tmp_path / "m"), tmp_path / f"out.{suffix}"
    report = nnconv.convert(source, target, input_shapes={"x": x.shape})
    assert_close(run_converted(report, [x]), [np.exp(x) / np.exp(x).sum(1, keepdims=True)])
    assert set(report.layer_counts) <= {"Input", "Reshape", "Softmax"}


def test_computed_shape_that_the_recorded_one_contradicts(tmp_path):
    source = classifier_head("softmax_nd", nd_axis=-1).write(tmp_path / "m")
    with pytest.raises(nnconv.NnconvError, match="records"):
        nnconv.convert(source, tmp_path / "out.onnx")


def test_equal_parts_and_extended_deconvolution_at_another_size(tmp_path):
    net, x = Net(x=(1, 1, 2, 2)), PIXELS[:, :1, :3, :4]
    keys = {"C": 1, "K": 1, "Nx": 1, "Ny": 1, "stride_x": 2, "deconv_out_width": 4}
    y = net.add("deconvolution", "x", (1, 1, 2, 4), blob_weights=net.blob([2]), **keys)
    net.add("split_nd", y, [(1, 1, 2, 2)] * 2, nd_axis=3, num_splits=2)
    source = net.write(tmp_path / "m")
    report = nnconv.convert(source, tmp_path / "out.onnx", input_shapes={"x": x.shape})
    assert_close(run_converted(report, [x]), np.split(np.kron(x, [2, 0]), 2, 3))


@pytest.mark.parametrize("suffix", ["onnx", "param"])
@pytest.mark.parametrize("preprocessing", [True, False])
def test_preprocessing_at_another_size(preprocessing, suffix, tmp_path):
    net, x = Net(x=(1, 3, 4, 4)), PIXELS[:, :, :6, :10]
    net.header["transform_params"] = {"x": {"scale": 0.5, "bias_r": 1, "bias_g": 2, "bias_b": 9}}
    net.add("upsample", "x", (1, 3, 4, 8), scaling_factor_x=2)
    options = {"preprocessing": preprocessing, "input_shapes": {"x": x.shape}}
    report = nnconv.convert(net.write(tmp_path / "m"), tmp_path / f"out.{suffix}", **options)
    y = x / 2 + np.reshape([1, 2, 9], (3, 1, 1)) if preprocessing else x
    assert_close(run_converted(report, [x]), [y.repeat(2, 3)])
    assert report.metadata["preprocessing"]["x"]["built_in"] is preprocessing
    assert ("built in" if preprocessing else "left out") in report.notes[0]
