"""`after` checks the results of every graph here, so the tests state only what remains."""

import numpy as np
import pytest

from nnconv import ModelError, ops, optimize
from nnconv.ir import FLOAT32, INT64
from nnconv.ir.verifier import verify
from nnconv.passes.general.duplicates import merge_duplicates
from nnconv.passes.general.regions import reorder_regions
from nnconv.sizes import free
from nnconv.tensor.lazy import Deferred
from tests.passes.graphs import Sketch, after, assert_close, feeds_for, interpret, kinds

FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)
BORDER = ((0, 0), (0, 0), (1, 0), (1, 1))


def shared(b, x):
    y = b.conv(x)
    return b.Add(b.norm(y), y)


def residual(b, x):
    y = b.transpose(b.conv(x), LAST)
    y = b.Add(b.Relu(y), b.norm(y, 3))
    return b.conv(b.transpose(b.concat([y, b.Mul(y, b.weights(4))], 3), FIRST))


CASES = [
    ("prune", lambda b, x: b.Div(1, b.Sub(0, x)), "Sub Div"),
    ("prune", lambda b, x: b.Add(x, np.zeros((1, 1, 1, 1, 1))), "Add"),
    ("prune", lambda b, x: b.reshape(b.reshape(x, (1, -1)), x.shape), ""),
    ("prune", lambda b, x: b.slice(x, 1, 2, -1, -1), "Slice"),
    ("fold", lambda b, x: b.Expand(np.ones((1, 1)), shape=(300, 300)), "Expand"),
    ("fuse", lambda b, x: b.Relu(b.norm(b.Mul(b.conv(x), b.weights(4, 1, 1)))), "Activated"),
    ("fuse", lambda b, x: b.Div(b.Sub(2, b.dense(x)), b.weights(3)), "Dense"),
    ("fuse", lambda b, x: b.Div(2, b.dense(x)), "Dense Div"),
    ("fuse", lambda b, x: b.Mul(b.conv(x), b.weights(4, 1)), "Conv Mul"),
    ("fuse", shared, "Conv BatchNorm Add"),
    ("fuse-activation,fuse", lambda b, x: b.norm(b.Relu(b.conv(x))), "Activated BatchNorm"),
    ("fuse-pad", lambda b, x: b.conv(b.Pad(x, pads=BORDER, mode="edge")), "Pad Conv"),
    (
        "fuse-pad",
        lambda b, x: b.pool(ops.AveragePool, b.Pad(x, pads=BORDER), (2, 2)),
        "AveragePool",
    ),
    ("fuse-pad", lambda b, x: b.pool(ops.MaxPool, b.Pad(x, pads=BORDER), (2, 2)), "Pad MaxPool"),
    (
        "fuse-pad",
        lambda b, x: b.pool(ops.MaxPool, b.Pad(b.Relu(x), pads=BORDER), (2, 2)),
        "Relu MaxPool",
    ),
    (
        "pool-reshape",
        lambda b, x: b.reshape(b.reduce("mean", x, [2, 3], False), (1, 3, 1, 1)),
        "GlobalPool",
    ),
    (
        "pool-reshape",
        lambda b, x: b.reshape(b.reduce("max", x, [2, 3], False), (1, 1, 3)),
        "GlobalPool Reshape",
    ),
    ("layout", lambda b, x: b.transpose(b.transpose(x, LAST), FIRST), ""),
    ("layout", residual, "Conv Relu BatchNorm Add Mul Concat Conv"),
    ("layout", lambda b, x: b.dense(b.reshape(b.transpose(x, LAST), (1, -1))), "Reshape Dense"),
    ("split", shared, "Conv Fanout BatchNorm Add"),
    ("split,prune", shared, "Conv BatchNorm Add"),
    ("toposort", shared, "Conv BatchNorm Add"),
]


@pytest.mark.parametrize(("passes", "layers", "remaining"), CASES)
def test_what_remains(passes, layers, remaining):
    build = Sketch()
    once = after(build.finish(layers(build, build.input(1, 3, 4, 5))), passes)
    assert kinds(once) == remaining
    assert str(after(once, passes)) == str(once)


def test_folding_a_long_chain_that_reuses_large_results():
    build = Sketch()
    y = build.constant(np.ones(5000))
    for _ in range(1500):
        y = build.Max(y, y)
    assert kinds(after(build.finish(build.Add(build.input(1, 5000), y)), "fold")) == "Add"


def test_a_region_that_feeds_itself_through_two_transposes():
    build, swap = Sketch(), (0, 1, 3, 2)
    inside = build.Relu(build.transpose(build.input(1, 3, 3, 3), LAST))
    back = build.transpose(build.transpose(inside, FIRST), swap)
    total = build.transpose(build.Add(inside, back), FIRST)
    graph = build.finish(total, build.transpose(back, swap))
    feeds = feeds_for(graph)
    expected = interpret(graph, feeds)
    assert reorder_regions(graph)
    assert_close(interpret(graph, feeds), expected)


def test_cse_merges_nothing_into_a_node_that_died():
    b = Sketch()
    x = b.input(free("n"))
    first = b.Add(x, b.cast(b.shape_of(x), x.dtype))
    sizes = b.shape_of(x, INT64)
    second = b.Add(x, b.cast(sizes, x.dtype))
    graph = b.finish(first, second, b.like(sizes.producer))
    merge_duplicates(graph)
    verify(graph)
    assert graph.outputs[0] is graph.outputs[1]


def test_a_damaged_weight_is_the_fault_of_the_file_and_not_of_the_pass_that_reads_it():
    def load():
        raise ModelError("it is damaged")

    b = Sketch()
    x = b.input(1, 4)
    graph = b.finish(*[b.Add(x, Deferred((4,), FLOAT32, load)) for _ in range(2)])
    graph.info.path = "model.h5"
    with pytest.raises(ModelError, match=r"^model\.h5: it is damaged$"):
        optimize(graph, "cse")
