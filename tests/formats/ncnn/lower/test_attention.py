"""Attention and rotary embedding as exporters spell them, for old and new releases of ncnn."""

from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.errors import OptionError, UnsupportedError
from tests.formats.ncnn.test_reader import chain
from tests.support.onnx_models import check, convert, ints, model, node, saved, weights
from tests.support.phone import error_on_phone
from tests.support.runtimes import assert_close, run_converted

LOWEST = np.finfo(np.float32).min
CONSTANTS = {
    "zero": np.float32(0),
    "root": np.float32(8**-0.25),
    "lowest": LOWEST,
    "ninf": np.float32(-np.inf),
    "at0": ints(0),
    "at1": ints(1),
    "at2": ints(2),
    "at4": ints(4),
    "at8": ints(8),
    "last": ints(-1),
    "twice": ints(1, 1, 2, 1, 1),
    "rounds": ints(1, 2, 1, 1, 1),
    "heads": ints(1, 4, -1, 8),
    "parted": ints(0, 0, -1, 8),
    "joined": ints(0, 0, -1),
    "across": ints(1, 1, 1, -1),
    "down": ints(1, 1, -1, 1),
    "paired": ints(0, 0, 0, 8),
    "speeds": np.float32([1, 0.1, 0.01, 0.001]),
    "others": np.float32([0.5, 0.2, 0.02, 0.002]),
    "wq": weights(32, 32) / 4,
    "wk": weights(32, 16, seed=1) / 4,
    "wv": weights(32, 16, seed=2) / 4,
    "wo": weights(32, 32, seed=3) / 4,
    "w1": weights(32, 32, seed=4) / 4,
    "w2": weights(32, 32, seed=5) / 4,
    "bias": weights(32, seed=6),
}
ANGLES = "p = Unsqueeze(places, last) f = Mul(p, speeds)"
TABLES = "cos = Cos(ff) sin = Sin(ff)"
HALVES = "a = Slice(x, at0, at4, last) b = Slice(x, at4, at8, last)"
PAIRS = "a = Slice(x, at0, at8, last, at2) b = Slice(x, at1, at8, last, at2)"
SUM = "s = Mul(x, cos) c = Mul(r, sin) y = Add(s, c)"
PARTS = """cos = Cos(f) sin = Sin(f) ac = Mul(a, cos) bs = Mul(b, sin) u = Sub(ac, bs)
    bc = Mul(b, cos) sa = Mul(sin, a) w = Add(bc, sa)"""
LLAMA = f"""{ANGLES} ff = Concat<axis=-1>(f, f) {TABLES} {HALVES} n = Neg(b)
    r = Concat<axis=-1>(n, a) {SUM}"""


def stacked(result, first, second):
    return f"""{result}1 = Unsqueeze({first}, last) {result}2 = Unsqueeze({second}, last)
        {result}3 = Concat<axis=-1>({result}1, {result}2) {result} = Reshape({result}3, paired)"""


GPT_J = f"""{ANGLES} g = Unsqueeze(f, last) gg = Concat<axis=-1>(g, g) ff = Reshape(gg, joined)
    {TABLES} {PAIRS} n = Neg(b) {stacked("r", "n", "a")} {SUM}"""


def spelt(inputs, body):
    used = {name: array for name, array in CONSTANTS.items() if name in body}
    return model(f"({inputs}) => (y) {{ {body} }}", used)


def turned(body, **options):
    source = spelt("float[1,3,T,8] x, float[1,T] places", body)
    return check(source, sizes={"T": 5}, **options).layer_counts


@pytest.mark.parametrize(
    "body",
    [
        LLAMA,
        GPT_J,
        f"{ANGLES} {HALVES} {PARTS} y = Concat<axis=-1>(u, w)",
        f"{ANGLES} {PAIRS} {PARTS} {stacked('y', 'u', 'w')}",
    ],
    ids=["halves", "pairs", "halves in parts", "pairs in parts"],
)
def test_a_rotation_is_one_layer_where_the_release_has_it(body):
    assert turned(body, ncnn_release=20260113)["RotaryEmbed"] == 1
    assert "RotaryEmbed" not in turned(body, ncnn_release=20250916)
    assert "RotaryEmbed" not in turned(body)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ff = Concat<axis=-1>(f, f)", "g = Mul(p, others) ff = Concat<axis=-1>(f, g)"),
        ("n = Neg(b)", "n = Abs(b)"),
        ("(n, a)", "(a, n)"),
        ("a = Slice(x, at0, at4, last)", "a = Slice(x, at0, at8, last, at2)"),
    ],
)
def test_what_resembles_a_rotation_stays(old, new):
    assert "RotaryEmbed" not in turned(LLAMA.replace(old, new), ncnn_release="latest")


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("batch", "layers"), [(1, 1), (2, 0)])
def test_the_operator_with_tables_for_each_sample(interleaved, batch, layers):
    shapes = [batch, 3, 5, 8], [batch, 5, 4], [batch, 5, 4]
    source = node("RotaryEmbedding", *shapes, interleaved=interleaved, opset=23)
    assert check(source, ncnn_release="latest").layer_counts.get("RotaryEmbed", 0) == layers


def projected(name, weight):
    return f"""{name}0 = MatMul(x, {weight}) {name}1 = Reshape({name}0, parted)
        {name} = Transpose<perm=[0,2,1,3]>({name}1)"""


def repeated(name, axis="at2", copies="twice"):
    return f"""{name}2 = Unsqueeze({name}, {axis}) {name}3 = Expand({name}2, {copies})
        {name}4 = Reshape({name}3, heads)"""


BOTH = "row = Reshape(flags, across) column = Reshape(flags, down) both = Mul(row, column)"


def attention(operands, hidden="lowest", guard="", flags=BOTH):
    """As PyTorch exports it, with a flag for each step that is no padding."""
    body = f"""{projected("q", "wq")} {operands}
        kt = Transpose<perm=[0,1,3,2]>(k4) qs = Mul(q, root) ks = Mul(kt, root) s = MatMul(qs, ks)
        {flags} sees = Greater(both, zero) mask = Where(sees, zero, {hidden}) t = Add(s, mask)
        w = Softmax<axis=-1>(t) {guard or "g = Identity(w)"} o = MatMul(g, v4)
        m = Transpose<perm=[0,2,1,3]>(o) j = Reshape(m, joined)
        z = MatMul(j, wo) y = Add(z, bias)"""
    return spelt("float[1,T,32] x, float[1,T] flags", body)


NARROW = f"{projected('k', 'wk')} {projected('v', 'wv')}"
GROUPED = f"{NARROW} {repeated('k')} {repeated('v')}"
FULL = f"{projected('k4', 'w1')} {projected('v4', 'w2')}"
GUARD = "nan = IsNaN(w) g = Where(nan, zero, w)"


def left_padded(steps):
    """The first query sees no key at all."""
    return {"x": weights(1, steps, 32, seed=9), "flags": np.arange(steps, dtype=np.float32)[None]}


@pytest.mark.parametrize("release", [None, "latest"])
@pytest.mark.parametrize(("hidden", "guard"), [("lowest", ""), ("lowest", GUARD), ("ninf", GUARD)])
@pytest.mark.parametrize("steps", [2, 37])
def test_grouped_heads_are_not_copied(release, hidden, guard, steps):
    source = attention(GROUPED, hidden, guard)
    report = check(source, feeds=left_padded(steps), ncnn_release=release)
    counts = report.layer_counts
    assert not {"Tile", "Interp"} & set(counts)
    assert counts.get("InnerProduct", 0) + counts.get("Gemm", 0) == 2
    assert counts.get("SDPA") == (1 if release else None)
    assert any("20260113 or later" in note for note in report.notes) == bool(release)


def test_heads_that_repeat_in_rounds_are_no_groups():
    rounds = f"{NARROW} {repeated('k', 'at1', 'rounds')} {repeated('v', 'at1', 'rounds')}"
    check(attention(rounds), feeds=left_padded(6), ncnn_release="latest")


@pytest.mark.parametrize("hidden", ["lowest", "ninf"])
def test_guarded_attention_keeps_its_projections(hidden):
    counts = check(attention(FULL, hidden, GUARD), feeds=left_padded(6)).layer_counts
    assert counts["MultiHeadAttention"] == 1


@pytest.mark.parametrize("release", [None, "latest"])
def test_grouped_attention_on_a_phone(release):
    source, feeds = attention(GROUPED, "lowest", GUARD), left_padded(40)
    assert error_on_phone(source, *feeds.values(), ncnn_release=release)[0] < 0.01


@pytest.mark.parametrize(
    ("shapes", "attributes", "layers"),
    [
        ([[1, 4, 5, 8], [1, 2, 7, 8], [1, 2, 7, 6]], {}, 1),
        ([[3, 4, 5, 8], [3, 2, 5, 8], [3, 2, 5, 8]], {"is_causal": 1}, 1),
        ([[3, 4, 5, 8], [3, 1, 7, 8], [3, 1, 7, 8]], {}, 1),
        ([[1, 4, 5, 8], [1, 4, 7, 8], [1, 4, 7, 8], [1, 4, 5, 7]], {}, 1),
        ([[2, 4, 5, 8], [2, 4, 7, 8], [2, 4, 7, 8], [2, 1, 5, 7]], {}, 0),
        ([[1, 4, 1, 8], [1, 2, 7, 8], [1, 2, 7, 8]], {}, 0),
    ],
)
def test_the_forms_that_sdpa_takes(shapes, attributes, layers):
    source = node("Attention", *shapes, opset=23, **attributes)
    assert check(source, ncnn_release="latest").layer_counts.get("SDPA", 0) == layers
    assert "SDPA" not in check(source).layer_counts


@pytest.mark.parametrize("kept", [0, 1])
def test_a_mask_of_keys_alone_may_hide_them_all(kept):
    source = attention(FULL, "ninf", GUARD, flags="both = Reshape(flags, across)")
    feeds = left_padded(6)
    report = check(source, feeds=feeds | {"flags": feeds["flags"] * kept})
    assert report.layer_counts["MultiHeadAttention"] == 1


@pytest.mark.parametrize("target", [".param", ".onnx"])
def test_the_new_layers_are_read_back(tmp_path, target):
    shapes = [1, 4, 5, 8], [1, 2, 7, 8], [1, 2, 7, 8]
    rotation = node("RotaryEmbedding", shapes[0], [1, 5, 4], [1, 5, 4], opset=23)
    for source in (node("Attention", *shapes, is_causal=1, opset=23), rotation):
        first = convert(source, ncnn_release="latest")
        second = nnconv.convert(first.files[0], tmp_path / f"again{target}")
        inputs = [weights(*port.source_shape, seed=i) for i, port in enumerate(first.inputs)]
        (found,), (expected,) = (run_converted(report, inputs) for report in (second, first))
        assert_close([found.ravel()], [expected.ravel()])


def test_a_gated_layer_has_one_projection():
    body = "a = MatMul(x, w1) b = MatMul(x, w2) t = Tanh(a) y = Mul(t, b)"
    counts = check(spelt("float[1,4,32] x", body)).layer_counts
    assert (counts["InnerProduct"], counts["Slice"]) == (1, 1)


@pytest.mark.parametrize(("dtype", "copies"), [(np.float16, 1), (np.float32, 2)])
def test_tied_embeddings_take_the_room_of_one_if_float16_holds_them(dtype, copies):
    table = weights(4096, 64).astype(dtype).astype(np.float32)
    body = "e = Gather(table, ids) h = Tanh(e) t = Transpose(table) y = MatMul(h, t)"
    source = model(f"(int64[1,5] ids) => (y) {{ {body} }}", {"table": table})
    report = check(source, feeds={"ids": ints(0, 9, 77, 4095, 3)[None]}, tolerance=1e-5)
    assert Path(report.files[1]).stat().st_size // table.nbytes == copies


@pytest.mark.parametrize("release", ["2026", "newest", 20240820, "20261399"])
def test_a_release_is_a_date_since_the_oldest(release):
    with pytest.raises(OptionError, match=r"2026|20250503"):
        convert(node("Relu", [1, 4]), ncnn_release=release)


def test_only_ncnn_has_releases():
    with pytest.raises(OptionError, match="does not apply"):
        convert(node("Relu", [1, 4]), ".onnx", ncnn_release="latest")


def test_a_layer_that_is_newer_than_the_release_is_refused(tmp_path):
    source = chain(tmp_path, ["Flip -23300=1,1"], b"", (3, 4))
    nnconv.convert(source, tmp_path / "b.param", ncnn_release=20250916)
    with pytest.raises(UnsupportedError, match="needs ncnn 20250916"):
        nnconv.convert(source, tmp_path / "b.param", ncnn_release=20250503)


def test_the_text_keeps_the_release(tmp_path):
    source = nnconv.load(saved(attention(GROUPED)))
    graph = nnconv.parse(str(nnconv.optimize(source, ncnn_release="20260113")))
    assert graph.target.release == 20260113
