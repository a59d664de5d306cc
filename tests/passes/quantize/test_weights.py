from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.cli import main
from tests.support.onnx_models import check, convert, model, node, saved, weights
from tests.support.phone import error_on_phone

TARGETS = pytest.mark.parametrize("target", [".param", ".onnx"])


def size_of(report):
    return sum(Path(path).stat().st_size for path in report.files)


def dense(width=256, shape="1,T", opset=17):
    rows = np.geomspace(0.05, 1, 200, dtype=np.float32)
    text = f"(float[{shape},{width}] x) => (y) {{ p = MatMul(x, w) s = Add(p, b) y = Relu(s) }}"
    return model(text, w=weights(width, 200) * rows, b=weights(200), opset=opset)


@TARGETS
@pytest.mark.parametrize("width", [256, 101])
@pytest.mark.parametrize(
    ("passes", "tolerance", "share"),
    [("weights", 0.03, 0.32), ("weights:block=64", 0.03, 0.36), ("weights:bits=4", 0.2, 0.23)],
)
def test_a_dense_layer(target, width, passes, tolerance, share):
    source, sizes = dense(width), [{"T": 1}, {"T": 8}, {"T": 5}]
    report = check(source, target, passes=["default", passes], tolerance=tolerance, sizes=sizes)
    assert size_of(report) < share * source.ByteSize()


@TARGETS
@pytest.mark.parametrize(("shape", "opset"), [("1", 17), ("1,3,4", 11)])
def test_other_ranks_and_opsets(target, shape, opset):
    source = dense(shape=shape, opset=opset)
    report = check(source, target, weights="int8", tolerance=0.03)
    assert size_of(report) < source.ByteSize() / 3


def test_an_outlier_leaves_the_other_channels_their_digits():
    w, x = weights(512, 512), weights(1, 4, 512)
    w[5], x[..., 5] = 0, 150
    check(node("MatMul", [1, 4, 512], w), weights="int8", feeds=[x], tolerance=0.12)  # else 0.3


def test_large_rows_of_integers_fit_float16():
    source = node("MatMul", [1, 4, 512], np.abs(weights(512, 64)))
    assert error_on_phone(source, 5 * np.abs(weights(1, 4, 512)), weights="int8")[0] < 0.03


@TARGETS
def test_a_tied_embedding(target):
    text = """(int64[1,T] ids) => (y) {
        e = Gather(table, ids) t = Transpose(table) y = MatMul(e, t) }"""
    source = model(text, table=weights(500, 128))
    ids = np.array([[0, 499, 7]])
    report = check(source, target, weights="int8", feeds=[ids], tolerance=0.02)
    assert size_of(report) < 0.6 * source.ByteSize()


@TARGETS
@pytest.mark.parametrize(("cell", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_a_recurrent_layer(target, cell, gates, direction, count):
    rows = np.geomspace(0.02, 0.1, gates * 96, dtype=np.float32)[:, None]
    matrices = [weights(count, gates * 96, width) * rows for width in (128, 96)]
    more = {"linear_before_reset": 1} if cell == "GRU" else {}
    bias = weights(count, 2 * gates * 96) / 4
    source = node(cell, ["T", 1, 128], *matrices, bias, hidden_size=96, direction=direction, **more)
    report = check(source, target, weights="int8", sizes={"T": 5}, tolerance=0.05)
    assert size_of(report) < source.ByteSize() / 3


@pytest.mark.parametrize("release", [None, "latest"])
def test_attention(release):
    text = """(float[1,6,128] x) => (y) {
        shape = Constant<value_ints=[1,6,4,32]>() back = Constant<value_ints=[1,6,128]>()
        q0 = MatMul(x, a) q1 = Reshape(q0, shape) q = Transpose<perm=[0,2,1,3]>(q1)
        k0 = MatMul(x, b) k1 = Reshape(k0, shape) k = Transpose<perm=[0,2,3,1]>(k1)
        v0 = MatMul(x, c) v1 = Reshape(v0, shape) v = Transpose<perm=[0,2,1,3]>(v1)
        s = MatMul(q, k) p = Softmax(s) o0 = MatMul(p, v) o1 = Transpose<perm=[0,2,1,3]>(o0)
        o = Reshape(o1, back) y = MatMul(o, d) }"""
    source = model(text, {n: weights(128, 128, seed=i) / 20 for i, n in enumerate("abcd")})
    assert "MultiHeadAttention" in Path(convert(source).files[0]).read_text()
    report = check(source, weights="int8", ncnn_release=release, tolerance=0.04)
    assert size_of(report) < source.ByteSize() / 3


def test_the_text_keeps_the_integers(tmp_path):
    graph = nnconv.optimize(nnconv.load(saved(dense())), "default,weights")
    nnconv.dump(graph, tmp_path / "m.nnir")
    nnconv.save(graph, tmp_path / "a.param")
    nnconv.save(nnconv.load(tmp_path / "m.nnir"), tmp_path / "b.param")
    assert (tmp_path / "a.bin").read_bytes() == (tmp_path / "b.bin").read_bytes()


@TARGETS
@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_the_command_verifies(tmp_path, target, kind):
    more = ["--tolerance", "0.15"] if kind == "int4" else []
    paths = [str(saved(dense())), str(tmp_path / f"out{target}")]
    assert main(["--weights", kind, "--verify", *more, *paths]) == 0


@pytest.mark.parametrize(
    ("source", "target", "options", "message"),
    [
        (dense(), ".param", {"weights": "int4", "ncnn_release": 20250503}, "need ncnn 20261020"),
        (dense(shape="1"), ".nn", {"weights": "int8"}, "no form for integer weights"),
        (dense(), ".param", {"weights": "int2"}, "must be 'int8' or 'int4'"),
        (dense(), ".param", {"passes": "weights:block=7"}, "32, 64 or 128"),
        (node("Relu", [1, 4]), ".param", {"weights": "int8"}, "use --int8"),
        (
            node("MatMul", [1, 64], weights(64, 64) * np.inf),
            ".onnx",
            {"weights": "int4"},
            "not finite",
        ),
    ],
)
def test_refusals(source, target, options, message):
    with pytest.raises(nnconv.NnconvError, match=message):
        convert(source, target, **options)
