"""Reads .nn files that are packed here, byte by byte, without nnconv's writer."""

import json
import struct

import numpy as np
import onnxruntime
import pytest

import nnconv
from nnconv.limits import MAX_NODES
from tests.support.barracuda_files import layer, listed, pack, text

DENSE, MATMUL, DENSE3, CONV, UPSAMPLE, MAX_POOL, BORDER, ACTIVATION = 1, 2, 3, 20, 23, 25, 29, 50
NORMAL, UNIFORM, MULTINOMIAL, ONE_HOT, ADD, SUB, SUM = 64, 65, 66, 67, 100, 101, 128
FILL, RESHAPE, TRANSPOSE, GATHER, EXPAND, CONCAT = 199, 201, 202, 205, 208, 210
DECONV, LRN, SLICE, TILE, SHAPE, LOAD = 22, 53, 211, 212, 213, 255
REFLECT, SYMMETRIC = 160, 161
RELU, SOFTMAX, LEAKY_RELU, PRELU = 1, 2, 7, 13


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


def load(name, numbers):
    return layer(LOAD, "", name, [np.array(numbers, "f").reshape(-1, 1, 1, 1)])


@pytest.fixture
def convert(tmp_path):
    def convert(data, suffix=".onnx", **options):
        (tmp_path / "model.nn").unlink(missing_ok=True)
        (tmp_path / "model.nn").write_bytes(data)
        return nnconv.convert(tmp_path / "model.nn", tmp_path / f"out{suffix}", **options)

    return convert


@pytest.fixture
def run(convert):
    def run(layers, x, **options):
        report = convert(pack(layers, {"x": (-1, *x.shape[1:])}, **options))
        return onnxruntime.InferenceSession(report.files[0]).run(None, {"x": x})[0]

    return run


X, ROWS, VECTORS = normal(2, 3, 4, 5), normal(2, 1, 4, 5), normal(2, 1, 1, 5)
INDICES = np.array([2, 0, 1, 1], "f").reshape(2, 1, 1, 2)
KERNEL, BIAS = normal(60, 1, 1, 3), normal(1, 1, 1, 3)


def dense(x, kernel=KERNEL, bias=BIAS):
    return (x.reshape(len(x), -1) @ kernel[:, 0, 0])[:, None, None] + bias


MEANINGS = {
    "dense on channels first": (
        [layer(TRANSPOSE, name="t", pool=(0, 3, 1, 2)), layer(DENSE, "t", data=[KERNEL, BIAS])],
        X,
        dense(X.transpose(0, 3, 1, 2)),
    ),
    "dense3": (
        [layer(DENSE3, data=[KERNEL[:4], BIAS])],
        ROWS,
        np.einsum("nhwc,wo->nhoc", ROWS, KERNEL[:4, 0, 0]) + BIAS.reshape(3, 1),
    ),
    "matmul": ([layer(MATMUL, data=[KERNEL[:5]])], VECTORS, dense(VECTORS, KERNEL[:5], 0)),
    "matmul of ranks 4 and 2": (
        [layer(MATMUL, data=[KERNEL[:4]], pool=(4, 2))],
        X,
        np.einsum("nhwc,wo->nhoc", X, KERNEL[:4, 0, 0]),
    ),
    "activation in a layer that cannot fuse": ([layer(ADD, "x x", act=RELU)], X, 2 * X.clip(0)),
    "fused slope is lost": ([layer(ADD, "x x", act=LEAKY_RELU, alpha=0.1)], X, 2 * X),
    "slopes repeat": (
        [layer(ACTIVATION, act=PRELU, data=[KERNEL[:20, ..., :1]])],
        X,
        np.where(X > 0, X, X * KERNEL[:20, ..., 0].reshape(4, 5)),
    ),
    "short axis": ([layer(SUM, axis=2)], X, X.sum(2, keepdims=True)),
    "long axis": (
        [layer(ACTIVATION, act=SOFTMAX, axis=5)],
        X,
        np.exp(X) / np.exp(X).sum(1, keepdims=True),
    ),
    "one hot of old files": (
        [layer(ONE_HOT, pool=(3,), alpha=5, beta=-1)],
        INDICES[..., :1],
        np.array([[-1, -1, 5], [-1, 5, -1]]).reshape(2, 1, 1, 3),
    ),
    "one hot of rank 2": (
        [layer(ONE_HOT, pool=(3,), axis=2)],
        INDICES,
        np.arange(3).reshape(3, 1) == INDICES,
    ),
    "expand": ([layer(EXPAND, pool=(1, 3, 2, 1))], VECTORS, np.tile(VECTORS, (1, 3, 2, 1))),
    "gather": ([load("i", [3, 0]), layer(GATHER, "x i", axis=2)], X, X[:, :, [3, 0]]),
    "slice with steps of 0 and 3": (
        [layer(SLICE, pad=(0, 1, 0, 1), pool=(0, 1, 0, -1), stride=(1, 0, 3, 1))],
        X,
        X[:, 1:2, ::3, 1:-1],
    ),
    "backward slice whose end wraps round": (
        [layer(SLICE, pad=(0, 2, 3, 0), pool=(0, -(2**31), -(2**31), 0), stride=(1, -1, -1, 1))],
        X,
        X[:, [2, 1], ::-1],
    ),
    "mirror that is longer than its image": (
        [layer(REFLECT, pad=(0, 4, 0, 0))],
        X,
        X[:, [2, 2, 2, 1, 0, 1, 2]],
    ),
    "mirror of cells that are cropped": (
        [layer(SYMMETRIC, pad=(3, 0, -2, 0))],
        X,
        X[:, :, [2, 1, 0, 0, 1]],
    ),
    "shape": ([layer(SHAPE)], X, np.array([1, 1, 2, 1, 1, 3, 4, 5]).reshape(8, 1, 1, 1)),
    "computed shape": (
        [
            layer(SHAPE, name="n", axis=2),
            load("rest", [6, 2, 3]),
            layer(CONCAT, "n rest", "sizes", axis=0),
            layer(FILL, "sizes", alpha=7),
        ],
        X,
        np.full((2, 2, 3, 6), 7),
    ),
    "reshape by values": (
        [load("s", [0, -1, 2]), layer(RESHAPE, "x s", axis=1)],
        X,
        X.reshape(2, 30, 2, 1),
    ),
    "upsample by values": (
        [load("s", [1, 2, 3, 1]), layer(UPSAMPLE, "x s")],
        X,
        X.repeat(2, 1).repeat(3, 2),
    ),
    "same padding of an oblong": (
        [layer(MAX_POOL, pool=(2, 2), stride=(2, 2), pad=(-1,) * 4)],
        X,
        X[:, [0, 1, 2, 2]].reshape(2, 2, 2, 2, 2, 5).max((2, 4)),
    ),
    "transposed convolution with unequal strides": (
        [
            layer(
                DECONV,
                data=[np.ones((2, 3, 5, 1)), np.zeros((1, 1, 1, 1))],
                stride=(3, 2),
                pad=(0,) * 4,
                pool=(0, 0),
            )
        ],
        X,
        X.sum(3, keepdims=True).repeat(2, 1).repeat(3, 2),
    ),
    "response norm without a bias": (
        [layer(LRN, pool=(1,), alpha=2, beta=0.5)],
        X,
        X / np.sqrt(1 + 2 * X**2),
    ),
    "names beyond ASCII": ([layer(0, name="é😀"), layer(0, "é😀")], X, X),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_meaning(run, name):
    layers, x, expected = MEANINGS[name]
    y = run(layers, x)
    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("version", "stored"), [*[(v, "<f4") for v in range(16, 21)], (16, "<f2"), (20, "<f2")]
)
def test_versions_and_halves(run, version, stored):
    y = run([layer(DENSE, data=[KERNEL, BIAS])], X, version=version, stored=stored)
    np.testing.assert_allclose(y, dense(X, KERNEL.astype(stored), BIAS.astype(stored)), atol=1e-4)


@pytest.mark.parametrize("pool", [(), (2, 50, 50, 1)])
@pytest.mark.parametrize(("kind", "mean", "deviation"), [(NORMAL, 3, 2), (UNIFORM, 4, 2 / 12**0.5)])
def test_equal_random_layers_draw_apart(run, pool, kind, mean, deviation):
    twins = [layer(kind, name=name, pool=pool, alpha=2, beta=3) for name in "ab"]
    onnxruntime.set_seed(123456789)
    y = run([*twins, layer(CONCAT, "a b")], np.zeros((2, 50, 50, 1), "f")).reshape(-1, 2)
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.15)
    assert abs(np.corrcoef(y.T)[0, 1]) < 0.1


def test_multinomial_of_a_constant_stays_random(run):
    logits = layer(LOAD, "", "p", [np.log([0.2, 0.8]).reshape(1, 1, 1, 2)])
    onnxruntime.set_seed(123456789)
    y = run([logits, layer(MULTINOMIAL, "p", pool=(4000,))], X)
    assert y.shape == (1, 1, 1, 4000)
    assert y.mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("kind", [NORMAL, UNIFORM, MULTINOMIAL])
def test_ncnn_refuses_random_layers(convert, kind):
    with pytest.raises(nnconv.UnsupportedError, match="ncnn has no layer for"):
        convert(pack([layer(kind, pool=(1, 1, 1, 2))], {"x": X.shape}), ".param")


def test_settings_and_memories(convert, tmp_path):
    two = np.full((1, 1, 1, 1), 2)
    layers = [
        layer(LOAD, "", "all", {"version_number": two, "memory_size": two, "unused": two}),
        layer(ADD, "x old", "new"),
        layer(SUB, "x old"),
    ]
    data = pack(layers, {"x": (-1, 1, 1, 5)}, memories=[((1, 1, 1, 5), "old", "new")])
    convert(data, report=tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert [port["name"] for port in report["outputs"]] == ["y", "new"]
    assert [port["name"] for port in report["constants"]] == ["version_number", "memory_size"]
    assert report["states"] == {"new": "old"}
    session = onnxruntime.InferenceSession(report["files"][0])
    *settings, new = session.run(
        ["version_number", "memory_size", "new"], {"x": VECTORS, "old": VECTORS}
    )
    np.testing.assert_array_equal(settings, [two, two])
    np.testing.assert_array_equal(new, 2 * VECTORS)
    convert(data, ".param")
    assert {"version_number", "memory_size"} <= set((tmp_path / "out.param").read_text().split())


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (layer(99), "number 99.*no release"),
        (layer(215), "order of its gates"),
        (layer(203), "Barracuda itself cannot run"),
        (layer(ACTIVATION, act=77), "activation, number 77"),
        (layer(ACTIVATION, act=SOFTMAX, axis=3), "axis 3 is none of"),
        (layer(TILE, pool=(2, 1, 1, 1, 1, 1, 1, 1)), "axes besides"),
        (layer(TRANSPOSE, pool=(0, 1, 2, 3, 5, 4, 6, 7)), "axes besides"),
        (layer(MAX_POOL, pool=(2, 2), stride=(0, 1), pad=(0,) * 4), "stride must be"),
        (layer(BORDER, pad=(-2, 0, -2, 0)), "crops its whole input"),
        (layer(MATMUL, data=[KERNEL[:4, ..., :1]]), "as one of rank 1"),
        (layer(ONE_HOT, pool=(3,)), "differs between"),
        (layer(RESHAPE, "x x", axis=1), "known before the model runs"),
        (layer(ADD, "x absent"), "reads 'absent'"),
    ],
)
def test_refusals_name_layer_and_cause(convert, bad, reason):
    with pytest.raises(nnconv.NnconvError, match=f"(?s)'y'.*{reason}"):
        convert(pack([bad], {"x": X.shape}))


def sample(version=20):
    window = {"stride": (1, 1), "pad": (1, 1, 1, 1)}
    layers = [
        layer(CONV, name="c", data=[normal(2, 2, 1, 2), normal(1, 1, 1, 2)], act=RELU, **window),
        layer(MAX_POOL, "c", "p", pool=(2, 2), **window),
        layer(RESHAPE, "p", "r", pool=(0, 1, 1, -1)),
        layer(SLICE, "r", pad=(0, 0, 0, 1), pool=(0, 0, 0, 5), stride=(1, 1, 1, 2)),
    ]
    return pack(layers, {"x": (-1, 3, 3, 1)}, version=version)


@pytest.mark.parametrize("version", [15, 21])
def test_other_versions(convert, version):
    with pytest.raises(nnconv.UnsupportedError, match=f"version {version} .* 16 to 20"):
        convert(sample(version))


def test_truncation_at_every_length(convert):
    data = sample()
    for length in range(len(data)):
        with pytest.raises(nnconv.ModelError, match=r"model\.nn"):
            convert(data[:length])


def test_trailer(convert):
    trailer = (
        b"".join(map(text, ["ONNX", "9", "me"])) + listed([]) + listed([text("k") + text("v")])
    )
    assert convert(sample() + trailer).metadata.items() >= {"producer": "me", "k": "v"}.items()
    assert convert(sample() + trailer[:10]).metadata == {"source": "ONNX", "version": 20}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (struct.pack("<qii", 8, 4, 2), struct.pack("<qii", 9, 4, 2), "'c/1'.*offset 9"),
        (struct.pack("<qii", 8, 4, 2), struct.pack("<qii", -1, 4, 2), "'c/1'.*offset -1"),
        (struct.pack("<qii", 8, 4, 2), struct.pack("<qii", 8, 4, 1), "'c/1'.*1 values"),
        (text("c/0"), struct.pack("<i3s", 2**31 - 1, b"c/0"), "count 2147483647"),
        (b"c/0", b"c\xff0", "not UTF-8"),
    ],
)
def test_bad_counts_and_offsets(convert, old, new, message):
    with pytest.raises(nnconv.ModelError, match=message):
        convert(sample().replace(old, new))


def test_more_layers_than_the_limit_are_not_read(convert):
    head = struct.pack("<q3i", 16, 0, 0, 0)
    with pytest.raises(nnconv.ModelError, match="limit"):
        convert(head + struct.pack("<i", MAX_NODES + 1) + bytes(MAX_NODES + 1))


def test_a_result_past_the_limit_is_refused(convert):
    with pytest.raises(nnconv.ModelError, match=r"'y'.* limit"):
        convert(pack([layer(TILE, pool=[2**30] * 4)], {"x": X.shape}))
