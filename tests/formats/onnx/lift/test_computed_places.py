"""Indices that the graph computes: their signs, their rounding, and those that pools give."""

import numpy as np
import pytest

from nnconv import UnsupportedError
from tests.support.onnx_models import check, convert, ints, model, node, weights

NUMBERS = {"zero": ints(0), "one": ints(1), "two": ints(2), "five": ints(5), "far": ints(2**62)}
NUMBERS |= {"back": ints(-1), "o": np.int64(1), "z": np.int64(0)}
LENGTH = "s = Shape(x) n = Gather(s, two) a = Sub(n, five) m = Squeeze(n) b = Squeeze(a)"
TARGETS = pytest.mark.parametrize("target", [".param", ".onnx"])


@TARGETS
@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        ("y = Slice(x, a, far, two)", [1, 2, 3, 4, 5, 6, 11]),
        ("y = Slice(x, a, far, two, two)", [1, 3, 4, 5, 6, 11]),
        ("y = Slice(x, zero, a, two)", [3, 4, 6, 11]),
        ("c = Neg(a) y = Slice(x, c, far, two)", [3, 4, 5, 6, 11]),
        ("h = Div(n, five) c = Neg(h) y = Slice(x, c, far, two)", [2, 4, 5, 11]),
        ("c = Add(a, two) y = Slice(x, a, c, two)", [2, 5, 9]),
        ("y = Gather<axis = 2>(x, b)", [3, 4, 5, 6, 11]),
    ],
)
def test_bounds_of_either_sign(text, lengths, target):
    built = model(f"(float[1,3,L] x) => (y) {{ {LENGTH} {text} }}", NUMBERS)
    assert not check(built, target, sizes=[{"L": n} for n in lengths]).notes


def test_centre_crop_of_a_free_size():
    text = """s = Shape<start = 2>(x) d = Sub(s, five) a = Div(d, two) b = Add(a, five)
        y = Slice(x, a, b, axes)"""
    built = model(f"(float[1,2,H,W] x) => (y) {{ {text} }}", NUMBERS, axes=ints(2, 3))
    check(built, sizes=[{"H": 16, "W": 21}, {"H": 5, "W": 3}, {"H": 4, "W": 6}])


@pytest.mark.parametrize("length", ["L", 4])
@pytest.mark.parametrize(
    "text",
    [
        "c = Neg(m) i = Range(c, z, o) y = Gather(table, i)",
        "i = Range(b, m, o) y = Gather(table, i)",
        "r = Range(z, m, o) i = Sub(r, two) y = Gather(table, i)",
        "r = Range(z, m, o) i = Sub(r, n) y = Gather(table, i)",
        "r = Range(z, m, o) i = Neg(r) y = Gather(table, i)",
        "r = Range(z, m, o) i = Sub(r, one) y = Gather<axis = 2>(x, i)",
        "i = Sub(ids, two) y = Gather(table, i)",
        "i = Sub(ids, two) y = Gather<axis = 1>(table, i)",
        "i = Sub(ids, two) u = Gather(table, i) v = Gather(table, ids) y = Add(u, v)",
        "i = Concat<axis = 0>(ids, back) y = Gather(table, i)",
        "t = Neg(x) i = Cast<to = 7>(t) y = Gather(table, i)",
        "i = Sub(ids, two) j = Unsqueeze(i, one) y = GatherND(table, j)",
    ],
)
def test_negative_ids_that_the_graph_computes(text, length):
    inputs = f"float[1,3,{length}] x, int64[5] ids"
    built = model(f"({inputs}) => (y) {{ {LENGTH} {text} }}", NUMBERS, table=weights(12, 4))
    check(built, sizes=[{"L": 3}, {"L": 7}])


@pytest.mark.parametrize("length", ["L", 2100])
@pytest.mark.parametrize("rounding", ["Cast<to = 7>", "Floor", "Ceil"])
@pytest.mark.parametrize(
    ("first", "base", "count"),
    [(8, 16, 8), (16, 8, 16), (1, 2, 1), (1, 10, 1), (128, 511 / 128, 127)],
)
def test_buckets_of_a_logarithm(first, base, count, rounding, length):
    text = f"""{LENGTH} e = Add(m, o) r = Range(o, e, o) f = Cast<to = 1>(r) q = Div(f, first)
        l = Log(q) d = Div(l, base) c = Mul(d, count) i = {rounding}(c) g = Cast<to = 1>(i)
        y = Add(x, g)"""
    numbers = {"first": first, "base": np.log(base), "count": count}
    numbers = {name: np.float32(number) for name, number in numbers.items()}
    built = model(f"(float[1,1,{length}] x) => (y) {{ {text} }}", NUMBERS, **numbers)
    check(built, sizes={"L": 2100})


@pytest.mark.parametrize("rounding", ["Cast<to = 7>", "Floor", "Ceil"])
@pytest.mark.parametrize("divisor", [3, 8, 49, -7])
def test_whole_quotients(divisor, rounding):
    built = model(
        f"(float[1,1,6000] x) => (y) {{ q = Div(x, d) y = {rounding}(q) }}", d=np.float32(divisor)
    )
    check(built, feeds=[np.arange(-3000, 3000, dtype="f4")[None, None]])


@pytest.mark.parametrize("axis", [0, -1])
def test_unbind_as_pytorch_exports_it(axis):
    text = f"""t = SplitToSequence<axis = {axis}, keepdims = 0>(x, o) u = SequenceAt(t, o)
        y = Softmax<axis = 1>(u)"""
    check(model(f"(float[4,2,3] x) => (float[?,?] y) {{ {text} }}", NUMBERS))


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ([1, 3, 9], {"kernel_shape": [3], "dilations": [2]}),
        ([1, 3, 4, 5], {"kernel_shape": [1, 1]}),
        ([1, 3, "H", "W"], {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ([2, 3, 7, 8], {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1]}),
        ([1, 3, 7, 8], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
        ([1, 2, 4, 5, 6], {"kernel_shape": [2, 2, 2], "strides": [2, 1, 2]}),
    ],
)
def test_indices_of_the_first_maxima(shape, window):
    sizes = [7 if isinstance(size, str) else size for size in shape]
    with_ties = np.round(weights(*sizes))
    check(node("MaxPool", shape, outputs=2, **window), feeds=[with_ties])


@TARGETS
@pytest.mark.parametrize(
    ("shape", "window", "more", "sizes"),
    [
        ("8,12", "kernel_shape = [2,2], strides = [2,2]", "", [{}]),
        ("7,9", "kernel_shape = [2,2], strides = [2,2]", ", s", [{}]),
        ("7,9", "kernel_shape = [2,3], strides = [3,3], pads = [1,1,0,1]", ", s", [{}]),
        ("H,W", "kernel_shape = [2,2], strides = [2,2]", "", [{"H": 4, "W": 10}, {}]),
        ("H,W", "kernel_shape = [2,2], strides = [2,2]", ", s", [{"H": 5, "W": 9}, {}]),
        ("9", "kernel_shape = [3], strides = [3]", "", [{}]),
    ],
)
def test_unpooling(shape, window, more, sizes, target):
    text = f"""r = Relu(x) s = Shape(x) p, i = MaxPool<{window}>(r) q = Cos(p)
        y = MaxUnpool<{window}>(q, i{more})"""
    result = ",".join("?" * (shape.count(",") + 3))
    check(model(f"(float[1,3,{shape}] x) => (float[{result}] y) {{ {text} }}"), target, sizes=sizes)


def test_unpooling_of_windows_that_overlap_is_refused():
    window = "kernel_shape = [3], strides = [2]"
    text = f"p, i = MaxPool<{window}>(x) y = MaxUnpool<{window}>(p, i)"
    with pytest.raises(UnsupportedError, match="overlap"):
        convert(model(f"(float[1,3,9] x) => (y) {{ {text} }}"))


@TARGETS
@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
@pytest.mark.parametrize("labels", [[0, 1], [7, -1, 3]])
def test_linear_classifier(labels, transform, target):
    attributes = {
        "coefficients": weights(len(labels) * 4).tolist(),
        "intercepts": weights(len(labels)).tolist(),
        "classlabels_ints": labels,
        "post_transform": transform,
    }
    check(node("LinearClassifier", [9, 4], outputs=2, domain="ai.onnx.ml", **attributes), target)
