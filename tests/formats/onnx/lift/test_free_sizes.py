"""What exporters write where sizes are free, each run at several sizes from one conversion."""

import numpy as np
import pytest

import nnconv
from nnconv import NnconvError, ops
from tests.support.onnx_models import check, convert, ints, model, node, saved, weights

NUMBERS = {"zero": ints(0), "one": ints(1), "two": ints(2), "three": ints(3), "four": ints(4)}
NUMBERS |= {"last": ints(-1), "z": np.int64(0), "o": np.int64(1)}
LENGTH = "n = Shape<start = 1, end = 2>(x) m = Squeeze(n) r = Range(z, m, o)"
LENGTHS = [{"L": n} for n in (1, 2, 5, 12)]
IMAGES = [{"H": 3, "W": 4}, {"H": 9, "W": 6}, {"H": 8, "W": 15}]
PASSES = pytest.mark.parametrize("passes", ["default", "none"])


def ops_in(built):
    return {node.op for node in nnconv.optimize(nnconv.load(saved(built)))}


@PASSES
@pytest.mark.parametrize("batch", [1, 2])
def test_mask_indexed_by_ranges(passes, batch):
    text = f"""{LENGTH} s = Shape(x) k = Unsqueeze(r, zero)
        i = Expand(rows, s) j = Expand(k, s) a = Unsqueeze(i, last) b = Unsqueeze(j, last)
        c = Concat<axis = -1>(a, b) y = GatherND(x, c)"""
    rows = np.arange(batch)[:, None]
    built = model(f"(float[{batch},L] x) => (y) {{ {text} }}", NUMBERS, rows=rows)
    check(built, sizes=LENGTHS, passes=passes)
    assert ops.Gather not in ops_in(built)


@PASSES
@pytest.mark.parametrize("buffer", [np.zeros((1, 12), np.int64), np.arange(12)[None] % 3])
def test_buffer_sliced_to_the_length_and_expanded(passes, buffer):
    text = f"""{LENGTH} s = Shape<end = 2>(x) t = Slice(buffer, zero, n, one) e = Expand(t, s)
        g = Gather(table, e) y = Add(x, g)"""
    built = model(
        f"(float[1,L,4] x) => (y) {{ {text} }}", NUMBERS, buffer=buffer, table=weights(3, 4)
    )
    check(built, sizes=LENGTHS, passes=passes)
    assert buffer.any() or not {ops.Gather, ops.Expand} & ops_in(built)


def test_free_size_that_may_or_may_not_be_broadcast():
    built = model("(float[1,3,A,2] x, float[1,3,B,2] t) => (y) { s = Shape(t) y = Expand(x, s) }")
    check(built, sizes=[{"A": 1, "B": 7}, {"A": 7, "B": 7}, {"A": 5, "B": 1}])


def test_length_of_a_convolution_worked_out_again():
    text = """c = Conv<strides = [2]>(x, w) n = Shape<start = 2>(x) d = Sub(n, three)
        h = Div(d, two) l = Add(h, one) m = Squeeze(l) r = Range(z, m, o) f = Cast<to = 1>(r)
        y = Add(c, f)"""
    built = model(f"(float[1,1,L] x) => (y) {{ {text} }}", NUMBERS, w=weights(4, 1, 3))
    check(built, sizes=[{"L": n} for n in (3, 4, 5, 18)])
    (y,) = nnconv.optimize(nnconv.load(saved(built))).outputs
    assert {operand.shape[-1] for operand in y.producer.inputs} == {y.shape[-1]}


@pytest.mark.parametrize("compare", ["Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
@pytest.mark.parametrize("bound", ["last", "zero", "one", "n"])
def test_comparison_of_a_range(compare, bound):
    text = f"{LENGTH} c = {compare}(r, {bound}) t = Neg(x) y = Where(c, x, t)"
    built = model(f"(float[1,L] x) => (y) {{ {text} }}", NUMBERS)
    check(built, sizes=LENGTHS)
    assert bound not in ("last", "n") or ops.Range not in ops_in(built)


@PASSES
@pytest.mark.parametrize(
    "text",
    [
        "s = ReduceSum<keepdims = 0>(x, last) i = ArgMax<axis = 1>(s) y = Gather<axis = 1>(x, i)",
        "i = Neg(r) y = Gather<axis = 1>(x, i)",
        "i = Div(r, two) y = Gather<axis = 1>(x, i)",
        "i = Mul(r, two) y = Gather(table, i)",
        "u = Unsqueeze(r, one) d = Sub(u, r) i = Add(d, n) y = Gather(table, i)",
        "s = Shape(x) u = Unsqueeze(r, one) i = Expand(u, s) y = GatherElements<axis = 1>(x, i)",
        "u = Unsqueeze(r, one) a = Mul(u, zero) b = Neg(u) i = Concat<axis = 1>(a, b) "
        "y = GatherND(x, i)",
    ],
)
def test_gather_at_free_sizes(text, passes):
    built = model(f"(float[1,L,4] x) => (y) {{ {LENGTH} {text} }}", NUMBERS, table=weights(25, 3))
    check(built, sizes=LENGTHS, passes=passes)


@pytest.mark.parametrize("mode", ["reflect", "edge"])
@pytest.mark.parametrize(
    "sides",
    [
        "none, none, none, p",
        "none, p, none, none",
        "none, p, none, p",
    ],
)
def test_padding_to_a_multiple(mode, sides):
    text = f"""s = Shape<start = 2>(x) a = Mod(s, four) b = Sub(four, a) p = Mod(b, four)
        pads = Concat<axis = 0>({sides}) y = Pad<mode = "{mode}">(x, pads)"""
    built = model(f"(float[1,4,H,W] x) => (y) {{ {text} }}", NUMBERS, none=ints(0, 0))
    check(built, sizes=IMAGES)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("source", [(1, 1), (1, 5), (2, 3), (7, 7)])
def test_constant_resized_to_a_free_size(mode, coordinates, source):
    options = f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"'
    text = f"s = Shape(x) e = Resize<{options}>(grid, , , s) y = Add(x, e)"
    check(
        model(f"(float[1,2,H,W] x) => (y) {{ {text} }}", grid=weights(1, 2, *source)), sizes=IMAGES
    )


def test_pooled_image_resized_to_a_free_size():
    text = 'p = GlobalAveragePool(x) s = Shape(x) y = Resize<mode = "linear">(p, , , s)'
    check(model(f"(float[1,4,H,W] x) => (y) {{ {text} }}"), sizes=IMAGES)


def test_lookup_of_constants_is_folded():
    places = np.random.default_rng(0).integers(0, 169, (49, 49))
    text = "(float[49,49,8] x) => (y) { b = Gather(table, places) y = Add(x, b) }"
    built = model(text, table=weights(169, 8), places=places)
    check(built)
    assert ops.Gather not in ops_in(built)


def test_folded_lookup_past_the_end():
    with pytest.raises(NnconvError, match="out of range"):
        convert(node("Gather", weights(169, 8), np.full((49, 49), 169)))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(
    ("operands", "options"),
    [
        ("x, , scales", {}),
        ("x, , scales", {"coordinate_transformation_mode": '"pytorch_half_pixel"'}),
        ("x, , , sizes", {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}),
        ("x, , , sizes", {"coordinate_transformation_mode": '"asymmetric"'}),
    ],
)
def test_free_size_resized_unlike_interp(mode, operands, options):
    given = "".join(f", {name} = {value}" for name, value in options.items())
    text = f'(float[1,2,H,W] x) => (y) {{ y = Resize<mode = "{mode}"{given}>({operands}) }}'
    scales = np.float32([1, 1, 0.5, 1.5])
    check(model(text, opset=18, scales=scales, sizes=ints(1, 2, 5, 7)), sizes=IMAGES)


@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize("step", [-1, -2])
def test_free_axis_reversed(axis, step):
    built = node("Slice", [1, "C", "H", "W"], ints(-1), ints(-(2**62)), ints(axis), ints(step))
    report = check(built, sizes=[{"C": 8, "H": 5, "W": 1}, {"C": 3, "H": 4, "W": 7}])
    assert any("20250916" in note for note in report.notes)
    with pytest.raises(NnconvError, match="--input-shape"):
        convert(built, ncnn_release="20250503")


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_scatter_to_a_few_computed_places(reduction):
    built = node(
        "ScatterND", [1, "L", 3], (np.int64, [3, 2]), [3, 3], opset=18, reduction=reduction
    )
    check(built, sizes=[{"L": 3}, {"L": 9}], feeds={"x1": ints([0, 1], [0, -1], [0, 1])})


@PASSES
def test_number_assigned_through_a_mask(passes):
    text = """m = Greater(x, half) f = NonZero(m) p = Transpose<perm = [1, 0]>(f)
        n = Shape<end = 1>(p) e = Expand(half, n) u = Reshape(e, last) y = ScatterND(x, p, u)"""
    built = model(f"(float[1,L,4] x) => (y) {{ {text} }}", NUMBERS, half=np.float32(0.5))
    check(built, sizes=LENGTHS, passes=passes)
