"""Counts against values worked out by hand, and what `inspect` may read."""

import h5py
import numpy as np
import pytest

import nnconv
from nnconv import ops
from nnconv.ir import FLOAT32, Graph, Origin, Port, Type
from nnconv.ops.costs import multiply_adds
from nnconv.tensor import Deferred, Strided
from tests.support import onnx_models
from tests.support.espresso_files import Net
from tests.support.handmade_h5 import classifier_layers, layer, write_classifier, write_sequential
from tests.support.onnx_models import node, saved, weights


def test_keras_classifier(tmp_path):
    found = nnconv.inspect(write_classifier(tmp_path / "m.h5"))
    assert found.inputs == [("image", "float32", ("batch", 6, 8, 3))]
    assert found.outputs == [("dense", "float32", ("batch", 5))]
    assert [(x.name, x.parameters, x.multiply_adds) for x in found.layers] == [
        ("conv", 3 * 2 * 3 * 4 + 4, 6 * 8 * 4 * 3 * 2 * 3),
        ("norm", 16, 0),
        ("relu", 0, 0),
        ("dropout", 0, 0),
        ("pool", 0, 0),
        ("dense", 25, 20),
    ]
    assert (found.parameters, found.multiply_adds) == (117, 3476)
    assert [target.converts for target in found.targets.values()] == [True] * 3


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "expected"),
    [
        ("Conv", [(1, 4, 9), weights(6, 2, 3)], {"group": 2, "strides": [2]}, 4 * 6 * 2 * 3),
        ("Conv", [(2, 1, 3, 3, 3), weights(5, 1, 2, 2, 2)], {}, 2 * 8 * 5 * 8),
        (
            "ConvTranspose",
            [(1, 4, 5, 5), weights(4, 3, 2, 2)],
            {"group": 2, "strides": [2, 2]},
            4 * 25 * 3 * 4,
        ),
        ("Gemm", [(3, 7), weights(5, 7)], {"transB": 1}, 3 * 7 * 5),
        ("MatMul", [(2, 1, 3, 4), (6, 4, 5)], {}, 2 * 6 * 3 * 4 * 5),
        ("Einsum", [(3, 4), (5, 4)], {"equation": "ik,jk->ij"}, 3 * 4 * 5),
        (
            "LSTM",
            [(7, 1, 3), weights(2, 20, 3), weights(2, 20, 5)],
            {"hidden_size": 5, "direction": "bidirectional"},
            7 * 2 * 20 * (3 + 5),
        ),
        ("Relu", [(1, 9)], {}, 0),
    ],
)
def test_multiply_adds(kind, operands, attributes, expected):
    (found,) = nnconv.inspect(saved(node(kind, *operands, **attributes))).layers
    assert found.multiply_adds == expected


def test_attention_costs_what_its_products_do():
    graph = Graph()
    build = ops.Builder(graph)
    q, k, v = (
        graph.add_input(Port(name, name), Type(FLOAT32, shape))
        for name, shape in {"q": (2, 3, 8), "k": (2, 5, 8), "v": (2, 5, 7)}.items()
    )
    build.origins = (plain := Origin(1, "plain", ""),)
    build.Attention(q, k, v, scale=1.0)
    build.origins = (heads := Origin(2, "heads", ""),)
    shapes = [(4, 8), (4,), (4, 8), (4,), (6, 7), (6,), (9, 6), (9,)]
    constants = [build.constant(weights(*shape)) for shape in shapes]
    build.MultiHeadAttention(q, k, v, *constants, heads=2, scale=1.0)
    assert multiply_adds(graph) == {
        plain: 2 * 3 * 5 * (8 + 7),
        heads: 2 * (3 * 32 + 5 * 32 + 5 * 42 + 3 * 54 + 3 * 5 * (4 + 6)),
    }


@pytest.mark.parametrize("suffix", [".param", ".onnx", ".nn"])
def test_a_conversion_costs_what_its_source_does(suffix, tmp_path):
    report = nnconv.convert(write_classifier(tmp_path / "m.h5"), tmp_path / f"m{suffix}")
    found = nnconv.inspect(report.files[0])
    assert (found.parameters, found.multiply_adds) == (76 + 25, 3476)  # the norm is folded


def test_shared_weights_count_once():
    text = "(float[1, 4] x) => (y) { a = MatMul(x, w) y = MatMul(a, w) }"
    found = nnconv.inspect(saved(onnx_models.model(text, w=weights(4, 4))))
    assert [x.parameters for x in found.layers] == [16, 16]
    assert (found.parameters, found.multiply_adds) == (16, 32)


def test_free_sizes_give_a_formula(tmp_path):
    path = write_classifier(tmp_path / "m.h5", (None, 8, 3))
    assert nnconv.inspect(path).multiply_adds == "576*image_1 + 20"
    fixed = nnconv.load(path, input_shapes={"image": [1, 2, 8, 3]})
    assert nnconv.inspect(fixed).multiply_adds == 1172


def test_unknown_layer_is_listed_and_blocks(tmp_path):
    conv, *rest = classifier_layers()
    layers = [conv, layer("Mystery", "odd"), *rest]
    found = nnconv.inspect(write_sequential(tmp_path / "m.h5", (6, 8, 3), layers))
    assert [x.outputs[0].shape for x in found.layers] == [("batch", 6, 8, 4), *[None] * 6]
    assert [x.multiply_adds for x in found.layers] == [3456, *[None] * 6]
    assert found.parameters == 117
    for target in found.targets.values():
        assert not target.converts
        assert [(x.layer, x.kind) for x in target.blockers] == [("odd", "Mystery")]


def test_a_target_can_be_blocked_alone():
    found = nnconv.inspect(saved(node("NonZero", (3, 3))))
    assert found.targets["onnx"].converts
    assert [x.kind for x in found.targets["ncnn"].blockers] == ["NonZero"]


def test_input_of_unknown_rank():
    found = nnconv.inspect(_rankless())
    assert [x.kind for x in found.layers] == ["Relu"]
    assert "--input-shape" in found.targets["ncnn"].reason


def _rankless():
    built = node("Relu", (2,))
    built.graph.input[0].type.tensor_type.ClearField("shape")
    return saved(built)


def _mapped_h5(folder):
    rng = np.random.default_rng(0)
    conv = {"kernel": rng.normal(size=(3, 3, 16, 16))}
    norm = {role: np.ones(16) for role in ("gamma", "beta", "moving_mean", "moving_variance")}
    layers = [
        layer("Conv2D", "conv", conv, filters=16, kernel_size=[3, 3], use_bias=False),
        layer("BatchNormalization", "norm", norm, axis=[3], epsilon=0.001),
        layer("Flatten", "flat"),
        layer("Dense", "dense", {"kernel": rng.normal(size=(64, 32))}, units=32, use_bias=False),
    ]
    return write_sequential(folder / "m.h5", (4, 4, 16), layers)


def _chunked_h5(folder):
    with h5py.File(path := _mapped_h5(folder), "r+") as file:
        for name in ("conv", "dense"):
            values = file[key := f"model_weights/{name}/{name}/kernel:0"][()]
            del file[key]
            file.create_dataset(key, data=values, compression="gzip")
    return path


def _eight_bit_espresso(folder):
    net = Net(x=(1, 16, 4, 4))
    stored = {
        "W_U8": net.blob(np.arange(16 * 16 * 9) % 256, "u1"),
        "per_ch_qscale": net.blob(np.ones(16)),
        "per_ch_qbias": net.blob(np.ones(16)),
    }
    keys = {"C": 16, "K": 16, "Nx": 3, "Ny": 3, "n_groups": 1, "pad_mode": 1}
    net.add("convolution", "x", (1, 16, 4, 4), weights=stored, **keys)
    return net.write(folder / "m.mlmodelc")


def _onnx(folder):
    return saved(node("Gemm", (1, 64), weights(64, 64), weights(64), alpha=2.0))


def _barracuda(folder):
    return nnconv.convert(_mapped_h5(folder), folder / "m.nn").files[0]


@pytest.mark.parametrize("write", [_mapped_h5, _chunked_h5, _eight_bit_espresso, _onnx, _barracuda])
def test_large_tensors_are_never_read(write, tmp_path, monkeypatch):
    path, sizes = write(tmp_path), [0]
    for kind, method in [(Strided, "numpy"), (Strided, "copy_to"), (Deferred, "numpy")]:
        read = getattr(kind, method)
        monkeypatch.setattr(kind, method, lambda t, *a, f=read: sizes.append(t.size) or f(t, *a))
    found = nnconv.inspect(path)
    assert found.parameters > 2000 and found.multiply_adds > 2000
    assert all(target.converts for target in found.targets.values())
    assert max(sizes) <= 64
    next(n.output.const for n in nnconv.load(path) if _is_large(n)).numpy()
    assert max(sizes) > 2000  # a read does show


def _is_large(node):
    return node.op is ops.Constant and node.output.const.size > 2000
