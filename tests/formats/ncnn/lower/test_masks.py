"""Layers that must stay in 32 bits when ncnn computes in half precision.

Few processors have ncnn's float16, but all have its bfloat16, which blobs reach by the same path.
"""

from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.formats.ncnn.file.param import parse_param
from tests.support.onnx_models import convert, ints, model, node, session_of, weights
from tests.support.phone import error_on_phone
from tests.support.runtimes import assert_close, run_ncnn, to_target_layout

# With 8 channels, ncnn 20250503 on x86 packs the two operands of any such sum differently.
CHAIN = """(float[1,4,6,6] x) => (y) {
    [first] a = Conv(x, w)
    [second] b = Conv(a, w)
    [turn] c = Transpose<perm=[0,1,3,2]>(b)
    [sum] y = Add(c, a) }"""


def check_in_half(source, *arrays, tolerance, **options):
    report, session = convert(source, **options), session_of(source)
    given = {port.source_name: array for port, array in zip(report.inputs, arrays, strict=True)}
    feeds = {port.name: to_target_layout(given[port.source_name], port) for port in report.inputs}
    found = run_ncnn(report.files[0], feeds, [port.name for port in report.outputs], half=True)
    assert_close(found, map(to_target_layout, session.run(None, given), report.outputs), tolerance)
    return report


def masks(path):
    return [(layer.kind, layer.params.get(31)) for layer in parse_param(path)]


@pytest.mark.parametrize("layer", ["first", "second", "turn", "sum"])
def test_a_kept_layer_is_fed_32_bits(layer):
    source = model(CHAIN, w=weights(4, 4, 1, 1))
    check_in_half(source, weights(1, 4, 6, 6), tolerance=0.03, keep_fp32=[layer])


def test_masks_survive_a_second_conversion(tmp_path):
    first = convert(model(CHAIN, w=weights(4, 4, 1, 1)), keep_fp32=["turn"]).files[0]
    nnconv.convert(first, tmp_path / "first.param")
    nnconv.convert(tmp_path / "first.param", tmp_path / "second.param")
    assert masks(tmp_path / "second.param") == masks(tmp_path / "first.param")
    assert masks(tmp_path / "first.param")[-3:-1] == [("DeepCopy", 16), ("Permute", 23)]


def test_computed_indices_are_exact():
    text = "(int64[1,4] x) => (y) { next = Add(x, one) y = Gather(table, next) }"
    source = model(text, one=np.int64(1), table=weights(5000, 4))
    check_in_half(source, ints(1, 2050, 3001, 4997)[None], tolerance=0)


def test_indices_cut_from_floats_are_exact():
    text = """(float[1,4] x) => (y, rest) {
        head, rest = Split<axis=1>(x) ids = Cast<to=7>(head) y = Gather(table, ids) }"""
    ids = np.float32([[2050, 4997, 0.5, 3]])
    check_in_half(model(text, table=weights(5000, 4)), ids, tolerance=0)


def test_a_mask_of_ids_stays_in_half_precision():
    text = """(int64[1,4] x) => (y, rows) { rows = Gather(table, x) kept = Cast<to=9>(x)
        y = Cast<to=1>(kept) }"""
    source = model(text, table=weights(5000, 4))
    report = check_in_half(source, ints(1, 0, 3001, 4997)[None], tolerance=0.01)
    assert ("Threshold", None) in masks(Path(report.files[0]))


def test_argmax_is_exact():
    check_in_half(node("ArgMax", [1, 4, 5000], axis=2), weights(1, 4, 5000), tolerance=0)


@pytest.mark.parametrize(("factor", "mask"), [(-1e9, 23), (1 / 65535, 23), (1 / 255, None)])
def test_factors_beyond_float16(tmp_path, factor, mask):
    nnconv.convert(convert(node("Mul", [1, 4], np.float32(factor))).files[0], tmp_path / "m.param")
    assert masks(tmp_path / "m.param")[1:] == [("BinaryOp", mask)]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("second", ["second"]),
        (["first,turn"], ["first", "turn"]),
        (["s.*"], ["second", "sum"]),
        (["*d"], ["second"]),
        (["fir"], ["first"]),
        (["first_split"], ["first"]),
    ],
)
def test_layers_are_kept_by_name_or_pattern(given, kept):
    report = convert(model(CHAIN, w=weights(4, 4, 1, 1)), keep_fp32=given)
    layers = parse_param(Path(report.files[0]))
    computing = [x for x in layers if x.kind not in ("Split", "DeepCopy") and x.params.get(31)]
    assert [layer.name.removesuffix("_1") for layer in computing] == kept


def test_every_name_in_the_file_can_be_kept():
    text = (
        """(float[1,4,6] x) => (y) { ["a norm"] n = LpNormalization(x) ["a/sum"] y = Add(n, x) }"""
    )
    layers = parse_param(Path(convert(model(text), protect="none").files[0]))
    assert len(layers) > 4
    for layer in layers[2:]:
        report = convert(model(text), protect="none", keep_fp32=[layer.name])
        assert (layer.kind, 23) in masks(Path(report.files[0]))


def test_an_unknown_name_is_refused():
    with pytest.raises(nnconv.OptionError, match="Did you mean 'first'"):
        convert(model(CHAIN, w=weights(4, 4, 1, 1)), keep_fp32=["frist"])


@pytest.mark.parametrize(("width", "mask"), [(10, None), (12, 1), (14, 1), (16, None)])
def test_a_strided_depthwise_layer_avoids_the_faulty_kernel(width, mask):
    text = f"""(float[1,8,6,{width}] x) => (y) {{
        y = Conv<group=8, strides=[2,2], pads=[1,1,1,1]>(x, w) }}"""
    error, report = error_on_phone(model(text, w=weights(8, 1, 3, 3)), weights(1, 8, 6, width))
    assert error < 0.01
    assert masks(Path(report.files[0]))[-1] == ("ConvolutionDepthWise", mask)
