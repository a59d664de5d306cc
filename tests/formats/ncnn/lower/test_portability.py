"""Forms that matter only to older releases of ncnn, or to other processors than x86."""

import numpy as np
import pytest

import nnconv
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.ncnn.file.param import format_param, parse_param
from tests.formats.ncnn.test_reader import RNG, bare, chain, compare, kinds, tagged
from tests.support.onnx_models import check, convert, ints, model, node, weights

VOLUME = (2, 3, 4, 5)


@pytest.mark.parametrize(
    ("layer", "shape", "stored", "needs"),
    [
        ("Flip -23300=1,1", (3, 4), b"", "20250916"),
        ("Shrink", (3, 4), b"", "20260113"),
        ("Tile -23302=4,1,2,1,1", VOLUME, b"", "20260113"),
        ("Tile -23302=4,2,2,1,1", VOLUME, b"", None),
        ("UnaryOp 0=20", (3, 4), b"", "20260526"),
        ("BinaryOp 0=12 1=1 2=2.0", (3, 4), b"", "20260526"),
        ("Threshold", VOLUME, b"", "20260526"),
        ("Threshold", (3, 4), b"", None),
        ("Reshape 0=-1 12=0", (3, 4), b"", "ncnn 20261020 or later"),
        ("Gemm 5=1 6=1 8=2 9=4 10=-1", (3, 4), tagged(8, "bfloat16"), "bfloat16"),
        ("Gemm 5=1 6=1 8=2 9=4 10=-1", (3, 4), tagged(8, "float16"), None),
        ('Mine 0="3x3"', (3, 4), b"", "20260113"),
        ("Mine 0=a_b", (3, 4), b"", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_copied_layers_say_which_release_they_need(tmp_path, layer, shape, stored, needs):
    notes = nnconv.convert(chain(tmp_path, [layer], stored, shape), tmp_path / "b.param").notes
    assert [needs in note for note in notes] == [True] if needs else not notes


def test_copied_layers_are_rewritten_for_old_releases(tmp_path):
    layers = ["Power 0=2 1=3", 'Crop 19="1" 20="0w" 21="1"']
    text = compare(chain(tmp_path, layers, shape=(3, 4)), ".param", (3, 4)).read_text()
    assert "0=2.00000000e+00 1=3.00000000e+00" in text
    assert '19="+(1,0)" 20="+(0w,0)" 21="+(1,0)"' in text


@pytest.mark.parametrize(("shape", "first"), [((1, 1, 9, 2), 1), ((1, 2, 9, 2), None)])
def test_a_grid_of_one_row_has_its_coordinates_first(tmp_path, shape, first):
    source = node("GridSample", [1, 3, 4, 5], list(shape))
    nnconv.convert(check(source).files[0], tmp_path / "m.param")
    assert parse_param(tmp_path / "m.param")[-1].params.get(3) == first


def test_softplus_avoids_blobs_of_four_axes(tmp_path):
    nnconv.convert(check(node("Softplus", [1, *VOLUME])).files[0], tmp_path / "m.param")
    assert kinds(tmp_path / "m.param") == ["Reshape", "BNLL", "Reshape"]


@pytest.mark.parametrize("width", [9, "N"])
def test_where_drops_nan_from_the_branch_not_taken(width):
    text = f"""(float[1,4,{width}] x) => (y) {{
        root = Sqrt(x) is_number = Equal(root, root) y = Where(is_number, root, x) }}"""
    check(model(text))


def test_an_end_beyond_32_bits():
    check(node("Slice", [1, 3, "N"], ints(1), ints(2**32 + 2), ints(2)))


@pytest.mark.parametrize("value", [float("nan"), 2**31, [0, -(2**31) - 1], "1" * 14, "a" * 255])
def test_what_a_param_file_cannot_hold(value):
    with pytest.raises(UnsupportedError, match="cannot hold"):
        format_param(0, value)


def test_a_refused_parameter_names_its_layer():
    with pytest.raises(UnsupportedError, match=r"'y0'.*nan"):
        convert(node("Pad", [1, 3], ints(0, 1, 0, 0), np.float32("nan")))


def test_division_in_an_expression_rounds_towards_zero(tmp_path):
    layer = 'Crop 19="+(0,0)" 20="//(-(0,0w),2)" 21="+(1,0)"'
    compare(chain(tmp_path, [layer], shape=(3, 5)), ".onnx", (3, 5))


def test_a_deep_model_says_how_much_stack_it_needs(tmp_path):
    (note,) = nnconv.convert(chain(tmp_path, ["Mine"] * 2100), tmp_path / "b.param").notes
    assert "2,101 layers" in note
    assert "2 MiB" in note


def in_blocks(term, rows, width):
    """A matrix's packed bytes, and its scales."""
    bits, block = term // 100, 32 << term % 10
    size = rows * -(-width * bits // 8)
    return RNG.bytes(size + -size % 4), bare(rows * -(-width // block))


@pytest.mark.parametrize("term", [400, 411, 602, 610, 801, 812])
@pytest.mark.parametrize("kind", ["Gemm", "MultiHeadAttention"])
def test_weights_in_blocks_pass_through(tmp_path, kind, term):
    if kind == "Gemm":
        matrix, scales = in_blocks(term, 3, 70)
        layer, widths = "Gemm 3=1 5=1 6=1 8=3 9=70 10=4", [70]
        stored = matrix + tagged(3) + scales
    else:
        layer, widths = "MultiHeadAttention 0=6 1=2 2=420 3=70 4=70", [70, 70, 70, 6]
        shapes = list(zip([6, 6, 6, 70], widths))
        parts = [(*in_blocks(term, *shape), shape[0]) for shape in shapes]
        stored = b"".join(matrix + bare(rows) for matrix, _, rows in parts)
        stored += b"".join(scales for _, scales, _ in parts)
    stored += bare(*widths) * (term % 100 >= 10)
    outputs = 3 if kind == "Gemm" else 70
    after = weights(2, outputs).tobytes()  # read rightly only if all before it was
    layers = [f"{layer} 18={term}", f"InnerProduct 0=2 2={2 * outputs}"]
    source = chain(tmp_path, layers, stored + bytes(4) + after, (5, 70))
    assert compare(source, ".param", (5, 70)).with_suffix(".bin").read_bytes().startswith(stored)
    assert "in blocks" in nnconv.convert(source, tmp_path / "b.param").notes[0]
    with pytest.raises(UnsupportedError, match="quantised"):
        nnconv.convert(source, tmp_path / "b.onnx")


def test_only_a_transposed_constant_comes_in_blocks(tmp_path):
    with pytest.raises(ModelError, match="in blocks only"):
        nnconv.load(chain(tmp_path, ["Gemm 5=1 8=3 9=70 18=400"]))
