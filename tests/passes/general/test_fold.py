"""`fold` and `cse` on ONNX sources."""

from pathlib import Path

import numpy as np
import pytest

from nnconv.sizes import evaluate, free, lower_bound
from tests.passes.texts import rewrites
from tests.support.onnx_models import check, convert, ints, model, weights

TARGETS = pytest.mark.parametrize("target", [".param", ".onnx"])
SIZES = [{"H": 2, "W": 3}, {"H": 7, "W": 4}, {"H": 12, "W": 9}]
NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "seven": 7, "minus": -1}


def on_sizes(body):
    """`h` and `w` are the free sides of the image `x`."""
    sides = "s = Shape(x) h = Gather(s, two) w = Gather(s, three)"
    constants = {name: ints(number) for name, number in NUMBERS.items()}
    constants |= {"origin": np.int64(0), "unit": np.int64(1), "row": weights(1, 2, 1, 1)}
    used = {name: array for name, array in constants.items() if name in sides + body}
    return model(f'(float[1,2,"H","W"] x) => (y) {{ {sides} {body} }}', used)


@TARGETS
@pytest.mark.parametrize(
    "body",
    [
        "n = Mul(h, w) t = Concat<axis=0>(one, two, n) y = Reshape(x, t)",
        "t = Concat<axis=0>(one, w, minus, h) y = Reshape(x, t)",
        "t = Concat<axis=0>(one, minus, h, w) e = Equal(t, minus) u = Where(e, one, t)"
        " y = Expand(row, u)",
        "n = Mul(h, h) m = Div(n, w) k = Add(m, one) t = Concat<axis=0>(one, two, k, w)"
        " e = Expand(row, t) u = Concat<axis=0>(k, w, two) y = Reshape(e, u)",
        "n = Div(h, two) y = Slice(x, n, h, two)",
        "n = Sub(w, one) y = Slice(x, zero, n, three)",
        "n = Mod(h, two) p = Concat<axis=0>(zero, zero, zero, n, zero, zero, n, w) y = Pad(x, p)",
        "n = Squeeze(w) r = Range(origin, n, unit) f = Cast<to=1>(r) y = Add(x, f)",
        # Differences of sizes may be negative.
        "n = Sub(w, h) p = Concat<axis=0>(zero, zero, n, zero, zero, zero, zero, zero)"
        " y = Pad(x, p)",
        "n = Sub(h, seven) q = Div(n, two) f = Cast<to=1>(q) y = Add(x, f)",
        "n = Sub(h, three) e = Equal(n, minus) f = Cast<to=1>(e) y = Add(x, f)",
    ],
)
def test_size_arithmetic_is_right_at_every_size(body, target):
    check(on_sizes(body), target, sizes=SIZES)


def test_shape_arithmetic_leaves_no_layer():
    source = on_sizes("n = Mul(h, w) t = Concat<axis=0>(one, two, n) y = Reshape(x, t)")
    assert convert(source).layer_counts == {"Input": 1, "Reshape": 1}


def test_lower_bounds_see_through_floors():
    n = free("n")
    assert lower_bound(n % 4) == lower_bound(n - n // 2 * 2) == 0
    for size in (n - n // 3, n - 5 * (n // 3), 2 * n - n // 2 - (n + 1) // 3 - 4, n % 4 - 2):
        assert lower_bound(size) <= min(evaluate(size, {"n": k}) for k in range(1, 50))


@TARGETS
@pytest.mark.parametrize(("rank", "kept"), [(3, "sigmoid"), (2, "tanh")])
def test_a_constant_condition_leaves_one_branch(rank, kept, target):
    text = """(float[1,"S",4] x) => (y) {
        s = Shape(x) n = Size(s) c = Equal(n, rank)
        y = If(c) <then_branch = t () => (float[1,"S",4] a) { a = Sigmoid(x) },
                   else_branch = e () => (float[1,"S",4] b) { b = Tanh(x) }> }"""
    counts = check(model(text, rank=np.int64(rank)), target).layer_counts
    assert {name.lower() for name in counts} - {"input"} == {kept}


@pytest.mark.parametrize(("flags", "chooses"), [([1, 1], 0), ([0, 0], 0), ([1, 0], 1)])
def test_a_uniform_condition_needs_no_choice(flags, chooses):
    text = "(float[1,2] x) => (y) { a = Sin(x) b = Cos(x) y = Where(c, a, b) }"
    counts = check(model(text, c=np.array(flags, bool)), ".onnx").layer_counts
    assert counts.get("Where", 0) == chooses


@TARGETS
@pytest.mark.parametrize(
    "large",
    [
        "ConstantOfShape<value = float[1] {2.0}>(shape)",
        "Expand(row, shape)",
        "Tile(row, repeats)",
    ],
)
def test_folding_never_blows_a_model_up(large, target):
    text = f"(float[1,512,512] x) => (y) {{ a = {large} b = Sin(a) y = Add(x, b) }}"
    constants = {"shape": ints(1, 512, 512), "row": weights(1, 1, 512), "repeats": ints(1, 512, 1)}
    report = check(model(text, constants), target)
    assert sum(Path(file).stat().st_size for file in report.files) < 10_000


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("Elu(x)", "Elu(x)", 1),
        ("Elu(x)", "Elu<alpha=0.5>(x)", 2),
        ("Pow(two, x)", "Pow(twin, x)", 1),
        ("Pow(two, x)", "Pow(three, x)", 2),
        ("Sub(two, x)", "Sub(x, two)", 2),
    ],
)
def test_only_equal_nodes_merge(first, second, count):
    text = f"(float[1,4] x) => (y) {{ a = {first} b = {second} y = Concat<axis=1>(a, b) }}"
    source = model(text, two=np.float32(2), twin=np.float32(2), three=np.float32(3))
    assert check(source, ".onnx", passes="cse").layer_counts[first[:3]] == count


@TARGETS
def test_equal_outputs_keep_both_names(target):
    report = check(model("(float[1,4] x) => (a, b) { a = Sin(x) b = Sin(x) }"), target)
    assert [port.name for port in report.outputs] == ["a", "b"]


def test_random_nodes_never_merge():
    text = (
        "(float[1,4] x) => (y) { a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b) }"
    )
    assert convert(model(text), ".onnx").layer_counts["RandomUniformLike"] == 2


@pytest.mark.parametrize("step", [2, 3, -2, -3])
@pytest.mark.parametrize("length", [6, 7, 8])
def test_stepped_slices_from_every_start(length, step):
    starts = range(length)
    body = " ".join(f"y{i} = Slice(x, s{i}, end, axis, step)" for i in starts)
    text = f"(float[1,2,{length}] x) => ({', '.join(f'y{i}' for i in starts)}) {{ {body} }}"
    constants = {f"s{i}": ints(i) for i in starts}
    check(model(text, constants, end=ints(99 * step), axis=ints(2), step=ints(step)))


def test_constants_are_computed():
    before = "return Add(x, Neg(Add([1, 2, 3, 4, 5], 1)))"
    after = "return Add(x, [-2, -3, -4, -5, -6])"
    rewrites("fold", (1, 3, 4, 5), before, after)
