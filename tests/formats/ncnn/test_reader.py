"""Handwritten .param files: what ncnn computes from each must survive conversion."""

import random
import struct

import numpy as np
import pytest

import nnconv
from nnconv.errors import ModelError, NnconvError, UnsupportedError
from nnconv.formats.ncnn.file.param import parse_param
from nnconv.inspection import running
from tests.support import onnx_models, random_onnx
from tests.support.runtimes import assert_close, run_ncnn, run_onnx, to_target_layout

RNG = np.random.default_rng(0)
CONV = "Convolution 0=4 1=3 4=1 5=1 6=108"
SIZE_IDS = {1: (0,), 2: (1, 0), 3: (2, 1, 0), 4: (2, 11, 1, 0)}


def bare(*sizes):
    return b"".join(RNG.uniform(0.5, 1.5, size).astype("f4").tobytes() for size in sizes)


def tagged(size, form="float32"):
    numbers = RNG.normal(0, 0.5, size).astype("f4")
    tag, data = {
        "float32": (0, numbers.tobytes()),
        "float16": (0x01306B47, numbers.astype("f2").tobytes()),
        "bfloat16": (0x01348B83, (numbers.view("u4") >> 16).astype("u2").tobytes()),
        "int8": (0x000D4B38, (numbers * 40).astype("i1").tobytes()),
        "table": (1, bare(256) + RNG.bytes(size)),
    }[form]
    return struct.pack("<I", tag) + data + bytes(-len(data) % 4)


def written(folder, lines, weights=b""):
    blobs = sum(int(line.split()[3]) for line in lines)
    (folder / "a.bin").write_bytes(weights)
    (folder / "a.param").write_text("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]))
    return folder / "a.param"


def input_line(name, shape):
    sizes = zip(SIZE_IDS.get(len(shape), ()), shape)
    return f"Input {name} 0 1 {name} " + " ".join(f"{key}={size}" for key, size in sizes)


def chain(folder, layers, weights=b"", shape=()):
    """Layers, each as its kind and its parameters, from the blob x to the blob y."""
    blobs = ["x", *[f"b{index}" for index in range(1, len(layers))], "y"]
    lines = [input_line("x", shape)]
    for index, layer in enumerate(layers):
        kind, _, params = layer.partition(" ")
        lines.append(f"{kind} l{index} 1 1 {blobs[index]} {blobs[index + 1]} {params}")
    return written(folder, lines, weights)


def kinds(path):
    return [layer.kind for layer in parse_param(path)[1:]]


def compare(source, suffix, *runs, tolerance=1e-4, **options):
    """Each run is the shape of x, or the shapes of all inputs by name."""
    target = source.with_name("b" + suffix)
    nnconv.convert(source, target, **options)
    for run in runs:
        shapes = run if isinstance(run, dict) else {"x": run}
        feeds = {name: RNG.normal(size=shape).astype("f4") for name, shape in shapes.items()}
        assert_close(run_result(target, feeds), run_ncnn(source, feeds, ["y"]), tolerance)
    return target


def run_result(path, feeds, names=("y",)):
    if path.suffix == ".param":
        return run_ncnn(path, feeds, names)
    return [y[0] for y in run_onnx(path, {name: x[None] for name, x in feeds.items()}, names)]


IMAGE = (3, 8, 11)
LAYERS = [
    (IMAGE, "Convolution 0=4 1=3 11=2 3=2 4=-234 6=72 9=6 -23310=2,0.2,0.5", tagged(72)),
    (IMAGE, "Convolution 0=4 1=3 4=2 14=1 18=0.5 6=108", tagged(108)),
    (IMAGE, "DeconvolutionDepthWise 0=6 1=3 3=2 4=1 18=1 5=1 6=54 7=3", tagged(54) + bare(6)),
    ((3, 9), "Deconvolution1D 0=2 1=3 3=2 4=-233 6=18", tagged(18)),
    ((2, 4, 5, 6), "Convolution3D 0=2 1=2 21=3 24=1 6=48", tagged(48)),
    *[
        (IMAGE, f"Pooling 0={kind} 1=3 2=2 3={pad} 5={mode} 6={counts}", b"")
        for kind, counts in ((0, 0), (1, 0), (1, 1))
        for mode, pad in ((0, 0), (0, 1), (1, 1), (2, 0), (3, 0))
    ],
    (IMAGE, "Pooling 0=0 1=2 2=3 3=1", b""),
    ((3, 10), "Pooling1D 0=1 1=3 2=2 3=1", b""),
    ((2, 4, 6, 5), "Pooling3D 0=1 1=3 2=2", b""),
    ((3, 8, 12), "Pooling 0=1 7=1 8=4 18=2", b""),
    (IMAGE, "Pooling 0=0 1=7 4=1", b""),
    (IMAGE, "InnerProduct 0=2 1=1 2=528 9=4", tagged(528) + bare(2)),
    ((5, 4), "InnerProduct 0=2 2=40", tagged(40)),
    ((5, 4), "Gemm 0=2.0 1=0.5 5=1 6=1 8=3 9=4 10=4 14=1", tagged(12) + tagged(3)),
    ((5, 4), "Gemm 2=1 3=1 4=1 6=1 7=3 9=4 10=1 11=1", tagged(12) + tagged(3)),
    (IMAGE, "Scale 0=3 1=1", bare(3, 3)),
    (IMAGE, "Bias 0=3", bare(3)),
    (IMAGE, "PReLU 0=3", bare(3)),
    (IMAGE, "InstanceNorm 0=3", bare(3, 3)),
    ((4, 5), "GroupNorm 0=2 1=4", bare(4, 4)),
    (IMAGE, "LayerNorm 0=88", bare(88, 88)),
    (IMAGE, "RMSNorm 0=11", bare(11)),
    *[(IMAGE, f"Normalize 0={n % 2} 4={int(n != 1)} 3=3 9={n % 3}", bare(3)) for n in range(4)],
    *[(IMAGE, f"Reduction 0={n} 1=0 2=0.5 -23303=1,1 5=1", b"") for n in (0, 1, 2, 3, 4, 7, 8, 10)],
    *[
        (IMAGE, layer, b"")
        for layer in [
            *["ELU", "SELU", "HardSwish", "CELU 0=0.5", "GELU 0=1", "Threshold", "Dropout 0=0.5"],
            *["Exp 0=2.0 1=0.5 2=1.0", "Log 0=3.0 2=9.0", "Power 0=2.0 2=1.0", "LRN 1=3"],
            *["BinaryOp 0=7 1=1 2=3.0", "Reduction 4=1", "Softmax 0=-1 1=1", "Permute 0=3"],
            *["Reshape 0=0 1=-1", 'Reshape 6="*(0w,0c),0h"', "ExpandDims -23303=1,-2", "Flatten"],
            *["Crop 0=1 1=2 3=-233 4=3 5=-233 6=2", "Crop -23309=1,-3 -23310=1,0 -23311=1,1"],
            *["Padding 0=1 3=2 4=2", "Padding 7=1 5=2.0", "Tile 0=1 1=2", "Flip -23300=1,1"],
            *["Interp 0=1 1=1.5 2=2.5", "Interp 0=1 3=46 4=5", "Interp 0=2 1=1.5 2=2.0"],
            *["Interp 0=3 3=5 4=20 6=1", "CumulativeSum 0=1", "Tile -23302=4,2,3,1,2"],
        ]
    ],
    ((6, 2, 2), "ShuffleChannel 0=2 1=1", b""),
    ((8, 2, 4), "PixelShuffle 0=2", b""),
    ((8, 2, 4), "Reorg 0=2 1=1", b""),
    ((3, 1, 4), "Squeeze 0=1 1=1", b""),
    ((5, 3), "LSTM 0=2 1=48 2=2", tagged(48) + tagged(16) + tagged(32)),
    ((5, 3), "GRU 0=2 1=18 2=1", tagged(18) + tagged(8) + tagged(12)),
    ((5, 3), "RNN 0=2 1=6", tagged(6) + tagged(2) + tagged(4)),
    ((5, 4), "MultiHeadAttention 0=4 1=2 2=16", b"".join(tagged(16) + bare(4) for _ in "qkvo")),
]


@pytest.mark.parametrize(("shape", "layer", "weights"), LAYERS, ids=[row[1] for row in LAYERS])
def test_layer(tmp_path, shape, layer, weights):
    source = chain(tmp_path, [layer, "TanH"], weights, shape)
    compare(source, ".onnx", shape)
    result = kinds(compare(source, ".param", shape))
    assert len(result) <= 2 or "Deconvolution" in result  # it is faster as a 2-D layer


@pytest.mark.parametrize("other", [(3,), (5,), (1,), (3, 4), (3, 1, 5)])
@pytest.mark.parametrize("suffix", [".param", ".onnx"])
def test_broadcasting(tmp_path, other, suffix):
    lines = [input_line("x", (3, 4, 5)), input_line("z", other), "BinaryOp sub 2 1 z x y 0=1"]
    compare(written(tmp_path, lines), suffix, {"x": (3, 4, 5), "z": other})


@pytest.mark.parametrize("shape", [(), IMAGE])
def test_fusions_hold_at_every_size(tmp_path, shape):
    layers = ["Pooling 1=3 2=2", CONV, "BatchNorm 0=4", "Scale 0=4 1=1", "ReLU", "Dropout"]
    source = chain(tmp_path, layers, tagged(108) + bare(*[4] * 7), shape)
    result = compare(source, ".param", IMAGE, (3, 13, 6))
    assert kinds(result) == ["Pooling", "Convolution"]
    assert parse_param(result)[0] == parse_param(source)[0]


def test_dense_layers_of_unknown_rank_are_fused(tmp_path):
    layers = ["InnerProduct 0=3 2=12", "ReLU", "Softmax 0=-1 1=1"]
    result = compare(chain(tmp_path, layers, tagged(12)), ".param", (4,), (5, 4), (1, 2, 2))
    assert kinds(result) == ["InnerProduct", "Softmax"]


@pytest.mark.parametrize("form", ["float16", "bfloat16", "table"])
def test_stored_forms(tmp_path, form):
    weights = tagged(27, form) + bare(1)
    compare(chain(tmp_path, ["Convolution 0=1 1=3 5=1 6=27"], weights), ".onnx", IMAGE)
    result = compare(chain(tmp_path, ["Convolution 0=1 1=3 5=1 6=27 31=64"], weights), ".param")
    assert result.with_suffix(".bin").read_bytes() == weights


def test_quantised_layers_pass_through(tmp_path):
    layers = [CONV + " 8=102", "ReLU", "ConvolutionDepthWise 0=4 1=1 6=4 7=4 8=1", "Dropout"]
    weights = tagged(108, "int8") + bare(4, 4, 1, 1) + tagged(4, "int8") + bare(4, 1)
    source = chain(tmp_path, layers, weights)
    result = compare(source, ".param", IMAGE, fp16=True)
    assert parse_param(result) == parse_param(source)
    assert result.with_suffix(".bin").read_bytes() == weights


@pytest.mark.parametrize("own", [b"", bare(5)])
def test_custom_layer_keeps_its_bytes(tmp_path, own):
    weights = own + tagged(108, "float16") + bare(4)
    source = chain(tmp_path, ["Mine 0=1.5 -23301=2,1,2 2=word", CONV, "ReLU"], weights)
    result = compare(source, ".param")
    assert parse_param(result) == parse_param(source)
    assert result.with_suffix(".bin").read_bytes() == weights


def test_custom_layers_with_weights_are_refused(tmp_path):
    source = chain(tmp_path, ["Mine", CONV, "Yours"], bare(3) + tagged(108) + bare(4))
    with pytest.raises(UnsupportedError, match=r"'l0' \(Mine\), layer 'l2'"):
        nnconv.convert(source, tmp_path / "b.param")


def test_in_place_as_float16(tmp_path):
    source = chain(tmp_path, [CONV, "ReLU"], tagged(108) + bare(4))
    feeds = {"x": RNG.normal(size=IMAGE).astype("f4")}
    expected = run_ncnn(source, feeds, ["y"])
    nnconv.convert(source, source, fp16=True)
    assert source.with_suffix(".bin").stat().st_size == 4 + 216 + 16
    assert_close(run_ncnn(source, feeds, ["y"]), expected, 2e-3)


@pytest.mark.parametrize(
    ("size", "message"), [(None, "missing"), (0, "past the end"), (450, "'l0'"), (456, "has 456")]
)
def test_wrong_bin(tmp_path, size, message):
    source = chain(tmp_path, [CONV], bytes(size or 0))
    if size is None:
        source.with_suffix(".bin").unlink()
    with pytest.raises(ModelError, match=message):
        nnconv.load(source)


@pytest.mark.parametrize(
    ("layer", "weights"),
    [
        ("Bias 0=1", bare(1)),
        ("Normalize 3=1", bare(1)),
        ("RMSNorm 0=1", bare(1)),
        ("GroupNorm 0=3 3=0", b""),
        ("Padding 0=8 4=2", b""),
        ("Pooling 1=9 2=2", b""),
        ("Crop -23309=2,1,1 -23310=2,-1,9 -23311=2,2,2", b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layers_that_do_not_fit_their_input_are_refused(tmp_path, layer, weights):
    with pytest.raises(NnconvError, match="'l0'"):
        nnconv.convert(chain(tmp_path, [layer], weights, IMAGE), tmp_path / "b.onnx")


def test_damaged_text_converts_or_fails_cleanly(tmp_path):
    chance, refused = random.Random(0), 0
    values = ["0", "-1", "-233", "7", "1.5", "2147483647", "x", "1,2", "", "1e99"]
    for _ in range(300):
        shape, layer, weights = chance.choice(LAYERS)
        source = chain(tmp_path, [layer], weights, shape)
        words = source.read_text().split(" ")
        at = chance.randrange(len(words))
        key = chance.choice([words[at].partition("=")[0], chance.randrange(22)])
        words[at] = f"{key}={chance.choice(values)}" + "\n" * words[at].endswith("\n")
        source.write_text(" ".join(words))
        try:
            nnconv.convert(source, tmp_path / chance.choice(["b.param", "b.onnx"]))
        except NnconvError:
            refused += 1
    assert 100 < refused < 300


@pytest.mark.parametrize("suffix", [".param", ".onnx"])
def test_own_output_reads_back(tmp_path, suffix):
    checked = 0
    for seed in range(25):
        model, options = random_onnx.random_case(seed)
        try:
            report = onnx_models.convert(model, passes="none")
        except UnsupportedError:
            continue
        target, names = tmp_path / f"b{suffix}", [port.name for port in report.outputs]
        nnconv.convert(report.files[0], target)
        for sizes in options["sizes"]:
            given = onnx_models.random_feeds(onnx_models.session_of(model), report, sizes)
            feeds = {p.name: to_target_layout(given[p.source_name], p) for p in report.inputs}
            expected = run_ncnn(report.files[0], feeds, names)
            assert_close(run_result(target, feeds, names), expected, 1e-3)
        checked += 1
    assert checked > 20


@pytest.mark.parametrize("first", [[], ["Pooling 1=2"]])
def test_input_line_with_the_channels_first(tmp_path, first):
    source = chain(tmp_path, [*first, CONV], tagged(108) + bare(4), IMAGE[::-1])
    compare(source, ".onnx", IMAGE)
    assert parse_param(compare(source, ".param", IMAGE))[0].params == {0: 11, 1: 8, 2: 3}
    assert running.run_file(source, None, 0, {}, 60).inputs["x"].shape == IMAGE


@pytest.mark.parametrize("suffix", [".param", ".onnx"])
@pytest.mark.parametrize(("axes", "meant"), [("2,2,3", (1, 2)), ("1,1", 0), ("1,-1", 2)])
def test_reduction_whose_axes_count_the_batch(tmp_path, axes, meant, suffix):
    source = chain(tmp_path, [f"Reduction 0=3 1=0 -23303={axes}"], shape=IMAGE)
    nnconv.convert(source, target := tmp_path / f"b{suffix}")
    x = RNG.normal(size=IMAGE).astype("f4")
    assert_close(run_result(target, {"x": x}), [x.mean(meant)])


@pytest.mark.parametrize("shape", [(), IMAGE])
@pytest.mark.parametrize("layer", ["Reduction 1=0 -23303=1,0", "Softmax 0=1"])
def test_layers_that_ncnn_no_longer_loads_are_refused(tmp_path, layer, shape):
    with pytest.raises(ModelError, match=r"'l0'.*counted axes differently"):
        nnconv.convert(chain(tmp_path, [layer], shape=shape), tmp_path / "b.param")


@pytest.mark.parametrize(("layer", "own"), [("BatchNorm 0=4", 4), ("Scale 0=4", 1)])
def test_dense_model_of_unknown_rank_is_right_for_rows_too(tmp_path, layer, own):
    source = chain(tmp_path, ["InnerProduct 0=4 2=24", layer], tagged(24) + bare(*[4] * own))
    compare(source, ".param", (6,), (4, 6))
    compare(source, ".onnx", (6,))
    assert kinds(compare(source, ".param", (6,), input_shapes={"x": [1, 6]})) == ["InnerProduct"]


@pytest.mark.parametrize("suffix", [".param", ".onnx"])
def test_convolution_of_a_vector(tmp_path, suffix):
    layers = ["Pooling 0=1 4=1", "Convolution 0=2 1=1 5=1 6=6 9=4"]
    compare(chain(tmp_path, layers, tagged(6) + bare(2), IMAGE), suffix, IMAGE)


@pytest.mark.parametrize("suffix", [".param", ".onnx"])
def test_layer_with_an_input_too_many(tmp_path, suffix):
    lines = [input_line("x", IMAGE), input_line("z", (1,)), "Padding pad 2 1 x z p 0=1"]
    lines.append("ReLU after 1 1 p y")
    with pytest.raises(ModelError, match=r"'pad'.*it has 2 inputs"):
        nnconv.convert(written(tmp_path, lines), tmp_path / f"b{suffix}")


@pytest.mark.parametrize("form", ["float16", "table"])
@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        (IMAGE, "Convolution 0=4 1=3 6=108"),
        (IMAGE, "Deconvolution 0=4 1=3 6=108"),
        ((3, 9), "Deconvolution1D 0=12 1=3 6=108"),
        ((5, 9), "InnerProduct 0=12 2=108"),
    ],
)
def test_unchanged_weights_keep_their_storage(tmp_path, shape, layer, form):
    source = chain(tmp_path, [layer, "ReLU"], weights := tagged(108, form), shape)
    result = compare(source, ".param", shape)
    assert "ReLU" not in kinds(result)
    assert result.with_suffix(".bin").read_bytes() == weights


def test_constant_keeps_its_storage(tmp_path):
    lines = [input_line("x", (4, 6)), "MemoryData k 0 1 k 0=6 1=4 21=0", "BinaryOp y 2 1 x k y"]
    result = compare(written(tmp_path, lines, weights := tagged(24, "float16")), ".param", (4, 6))
    assert result.with_suffix(".bin").read_bytes() == weights


def test_scaled_weights_are_not_rounded_again(tmp_path):
    weights = tagged(108, "float16") + bare(4, 4)
    source = chain(tmp_path, [CONV, "Scale 0=4"], weights)
    assert kinds(compare(source, ".param", IMAGE, tolerance=1e-5)) == ["Convolution"]


@pytest.mark.parametrize(
    "names", [("M.PARAM", "M.BIN"), ("M.PARAM", "M.bin"), ("M.param", "M.BIN")]
)
def test_suffixes_in_capitals(tmp_path, names):
    source = chain(tmp_path, [CONV], weights := tagged(108) + bare(4), IMAGE)
    source.with_suffix(".bin").rename(tmp_path / names[1])
    report = nnconv.convert(source.rename(tmp_path / names[0]), tmp_path / "N.PARAM")
    assert sorted(report.files) == [str(tmp_path / name) for name in ("N.BIN", "N.PARAM")]
    assert (tmp_path / "N.BIN").read_bytes() == weights


@pytest.mark.parametrize("end", [" # 0=5 is wider", "\n#ReLU r 1 1 y z", "\n\nmade by hand\n// 2"])
def test_comment_after_the_last_layer(tmp_path, end):
    source = chain(tmp_path, [CONV], tagged(108) + bare(4), IMAGE)
    plain = compare(source, ".param", IMAGE).read_text()
    source.write_text(source.read_text().rstrip() + end)
    assert compare(source, ".param").read_text() == plain


@pytest.mark.parametrize("end", ["ReLU r 1 1 y z", "9=1"])
def test_more_than_a_comment_after_the_last_layer(tmp_path, end):
    source = chain(tmp_path, [CONV], tagged(108) + bare(4), IMAGE)
    source.write_text(source.read_text() + end)
    with pytest.raises(ModelError, match=r"counts 2 layers|line 5"):
        nnconv.load(source)


def test_git_lfs_pointer_as_the_weights(tmp_path):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 452\n"
    with pytest.raises(ModelError, match=r"a\.bin is a Git LFS pointer"):
        nnconv.load(chain(tmp_path, [CONV], pointer))


def scales(*numbers):
    return np.float32(numbers).tobytes()


def int8_chain(folder):
    layers = ["Quantize 0=3", f"{CONV} 8=102 9=1", "ConvolutionDepthWise 0=4 1=1 6=4 7=4 8=1"]
    weights = scales(30, 35, 40)
    weights += tagged(108, "int8") + bare(4) + scales(90, 100, 110, 120) + scales(32, 12)
    weights += tagged(4, "int8") + scales(20, 30, 40, 50) + scales(12)
    weights += tagged(352 * 6, "int8") + scales(*range(100, 106)) + scales(16)
    return chain(folder, [*layers, "InnerProduct 0=6 2=2112 8=2"], weights, IMAGE)


@pytest.mark.parametrize(("suffix", "tolerance"), [(".onnx", 0.03), (".nn", None)])
def test_int8_layers_convert(tmp_path, suffix, tolerance):
    """ONNX rounds as the source does, and Barracuda gets the float model."""
    source, target = int8_chain(tmp_path), tmp_path / f"b{suffix}"
    nnconv.convert(source, target)
    result = nnconv.verify(source, target, tolerance=tolerance)
    assert result.matches


def test_int8_weights_of_other_layers_become_floats(tmp_path):
    weights = tagged(24, "int8") + tagged(4) + tagged(16, "int8") + scales(*range(90, 98))
    source = chain(tmp_path, ["RNN 0=4 1=24 8=2"], weights, (5, 6))
    compare(source, ".onnx", (5, 6), tolerance=0.03)
