"""A changed batch gives the rows of single runs in onnxruntime, or is refused."""

from collections import Counter

import numpy as np
import pytest

import nnconv
from tests.edit.test_onnx_edits import close, edit, edited, run
from tests.support.onnx_models import convert, ints, model, saved, weights
from tests.support.random_batches import verdict
from tests.support.runtimes import run_converted

LSTM = {"w": weights(1, 8, 3), "r": weights(1, 8, 2)}
STATE = weights(1, 1, 2)
HEADS = """a = Reshape(x, split)
    q = Transpose<perm = [1, 0, 2]>(a) k = Transpose<perm = [1, 2, 0]>(a)
    s = MatMul(q, k) p = Softmax(s) v = MatMul(p, q) t = Transpose<perm = [1, 0, 2]>(v)
    rows = Reshape(t, flat) y = Reshape(rows, whole)"""

# The input's shape, the graph, its constants, and the batch axes of the input and the output.
MODELS = {
    "computed shape": (
        "1,4,H,W",
        """t = Transpose<perm = [0, 2, 3, 1]>(x) s = Shape(x) h = Gather(s, two)
        w = Gather(s, three) n = Mul(h, w) sizes = Concat<axis = 0>(one, n, rest)
        y = Reshape(t, sizes)""",
        {"one": ints(1), "two": ints(2), "three": ints(3), "rest": ints(-1)},
        (0, 0),
    ),
    "stored state": (
        "1,5,3",
        """t = Transpose<perm = [1, 0, 2]>(x)
        all, y = LSTM<hidden_size = 2>(t, w, r, , n, h, c)""",
        LSTM | {"h": STATE, "c": STATE * 0, "n": np.int32([4])},
        (0, 1),
    ),
    "time first": ("5,1,3", "all, y = LSTM<hidden_size = 2>(x, w, r)", LSTM, (1, 1)),
    "one step": ("1,1,3", "all, y = LSTM<hidden_size = 2>(x, w, r)", LSTM, (1, 1)),
    "time-first attention": (
        "5,1,6",
        HEADS,
        {"split": ints(5, 2, 3), "flat": ints(5, 6), "whole": ints(5, 1, 6)},
        (1, 1),
    ),
    "class token": (
        "1,5,3",
        "e = Expand(token, s) y = Concat<axis = 1>(e, x)",
        {"token": weights(1, 1, 3), "s": ints(1, 1, 3)},
        (0, 0),
    ),
    "stored row numbers": (
        "1,5",
        "y = GatherND(x, i)",
        {"i": np.int64([[[0, 4], [0, 1]]])},
        (0, 0),
    ),
    "largest": (
        "1,5",
        "v, i = TopK(x, k) y = GatherElements<axis = 1>(x, i)",
        {"k": ints(2)},
        (0, 0),
    ),
    "assigned cells": (
        "1,5",
        "y = ScatterND(x, i, u)",
        {"i": np.int64([[[0, 4], [0, 1]]]), "u": weights(1, 2)},
        (0, 0),
    ),
    "assigned columns": (
        "1,5",
        "t = Transpose(x) s = ScatterND(t, i, u) y = Transpose(s)",
        {"i": np.int64([[4], [1]]), "u": weights(2, 1)},
        (0, 0),
    ),
    "assigned elements": (
        "1,5",
        "y = ScatterElements<axis = 1>(x, i, u)",
        {"i": np.int64([[4, 1]]), "u": weights(1, 2)},
        (0, 0),
    ),
    "far end": ("1,5", "y = Slice(x, a, b)", {"a": ints(0, 1), "b": ints(10**9, 3)}, (0, 0)),
}


def built(shape, body, stored=None):
    return model(f"(float[{shape}] x) => (y) {{ {body} }}", stored)


@pytest.mark.parametrize("size", [3, "N"])
@pytest.mark.parametrize("by_shape", [False, True])
@pytest.mark.parametrize("case", MODELS)
def test_rows(case, by_shape, size):
    shape, body, stored, (axis, output_axis) = MODELS[case]
    source, sizes = (
        built(shape, body, stored),
        [int(n) if n.isdigit() else 4 for n in shape.split(",")],
    )
    change = edit("batch", size=size)
    if by_shape:
        change = edit(
            "input_shape", name="x", shape=[size if i == axis else None for i in range(len(sizes))]
        )
    samples = [weights(*sizes, seed=seed) for seed in range(3)]
    found = run(edited(source, change), x=np.concatenate(samples, axis))["y"]
    close(found, np.concatenate([run(source, x=x)["y"] for x in samples], output_axis))


@pytest.mark.parametrize("target", [".onnx", ".param"])
def test_a_conversion_changes_the_batch_in_the_same_way(target):
    source, x = built("1,2,4", "y = Reshape(x, s)", {"s": ints(1, -1)}), weights(3, 2, 4)
    report = convert(source, target, input_shapes={"x": [3, 2, 4]})
    close(run_converted(report, [x])[0], x.reshape(3, 8))
    with pytest.raises(nnconv.NnconvError, match="mix the samples"):
        convert(built("1,4", "y = Softmax<axis = 0>(x)"), target, input_shapes={"x": [3, 4]})


def test_a_state_that_is_an_input_gets_the_batch_on_its_own_axis():
    source = model(
        """(float[1,5,3] x, float[1,1,2] h) => (y) { t = Transpose<perm = [1, 0, 2]>(x)
        all, y = LSTM<hidden_size = 2>(t, w, r, , , h) }""",
        LSTM,
    )
    x, h = weights(3, 5, 3), weights(1, 3, 2)
    rows = [run(source, x=x[[i]], h=h[:, [i]])["y"] for i in range(3)]
    close(run(edited(source, edit("batch", size="N")), x=x, h=h)["y"], np.concatenate(rows, 1))


def test_a_branch_that_all_samples_take_is_followed():
    source = model("""(float[1,4] x, bool c) => (float[1,4] y) { y = If(c) <
        then_branch = t () => (float[1,4] p) { p = Neg(x) },
        else_branch = e () => (float[1,4] q) { q = Abs(x) }> }""")
    x = weights(3, 4)
    close(run(edited(source, edit("batch", size=3)), x=x, c=np.array(True))["y"], -x)


def test_a_length_that_comes_first_is_no_batch():
    source, x = built(*MODELS["time first"][:3]), weights(9, 1, 3)
    path = edited(source, edit("input_shape", name="x", shape=[9, 1, 3]))
    close(run(path, x=x)["y"], run(built("9,1,3", *MODELS["time first"][1:3]), x=x)["y"])


def test_a_script_may_fit_the_constants_itself():
    source, x = built("1,2,4", "y = Reshape(x, s)", {"s": ints(1, 8)}), weights(3, 2, 4)
    edits = (
        edit("input_shape", name="x", shape=[3, 2, 4]),
        edit("set_weight", name="s", values=[3, 8]),
    )
    close(run(edited(source, *edits), x=x)["y"], x.reshape(3, 8))


@pytest.mark.parametrize(
    ("shape", "body", "reason"),
    [
        ("1,4", "y = Softmax<axis = 0>(x)", "mix the samples"),
        ("N,4", "m = ReduceMean(x) y = Sub(x, m)", "mix the samples"),
        ("1,4", "t = Transpose(x) y = MatMul(x, t)", "mix the samples"),
        ("1,4", "y = Flatten<axis = 0>(x)", "merge the samples"),
        ("1,4", "n = Size(x) f = Cast<to = 1>(n) y = Div(x, f)", "gives the batch size"),
        ("2,4", "y = Add(x, w)", "does not follow the batch"),
        ("1,4", "y = acme.Magic(x)", "not known to keep"),
    ],
)
def test_refusals(shape, body, reason):
    graph = nnconv.load(saved(built(shape, body, {"w": weights(2, 4)})))
    with pytest.raises(nnconv.EditError, match=reason):
        nnconv.apply_edits(graph, [edit("batch", size=3)])


def test_random_graphs_give_the_right_rows_or_are_refused():
    verdicts = {seed: verdict(seed) for seed in range(150)}
    assert not {seed: why for seed, (word, why) in verdicts.items() if word == "WRONG"}
    assert Counter(word for word, _ in verdicts.values())["right"] > 80
