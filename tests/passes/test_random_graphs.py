"""Any passes in any order keep a graph valid and its results the same."""

import random
from math import prod

import pytest

import nnconv
from nnconv import ops
from nnconv.ir.verifier import verify
from nnconv.passes.general.regions import reorder_regions
from nnconv.passes.manager.registry import PASSES
from tests.passes.graphs import (
    SUFFIXES,
    Sketch,
    after,
    assert_close,
    assert_runs,
    feeds_for,
    interpret,
)

NAMES = sorted(name for name, found in PASSES.items() if found.built_in and not found.on_request)
SMALL = [(3, 3, 3), (2, 2, 2), (2, 3, 4), (1, 3, 2), (3, 3), (2, 2, 2, 2)]
LARGE = [(8, 12, 12), (4, 16, 18), (32, 64), (16, 160), (18, 256), (3, 6, 256), (64, 5, 6)]


def grow(rng, build, x, values, moves_only):
    """One more layer on x. Axis 0 stays the batch."""
    axis = rng.randrange(1, x.rank)
    size = x.shape[axis]
    match rng.randrange(7 if moves_only else 20):
        case 0 | 1 | 2:
            return build.transpose(x, [0, *rng.sample(range(1, x.rank), x.rank - 1)])
        case 3 | 4:
            fits = [
                y for y in values if all(a in (1, b) for a, b in zip(y.shape[::-1], x.shape[::-1]))
            ]
            return rng.choice([build.Add, build.Sub, build.Max])(x, rng.choice(fits))
        case 5:
            return rng.choice([build.Relu, build.Tanh, build.Sigmoid, build.Identity])(x)
        case 6:
            return build.norm(x, axis)
        case 7 | 8:
            shape = [rng.choice([1, n]) for n in x.shape[rng.randrange(x.rank + 1) :]]
            constant = build.Abs(abs(build.weights(*shape)) + 1)
            if rng.random() < 0.3:
                return build.Sub(constant, x)
            return rng.choice([build.Add, build.Sub, build.Mul, build.Div])(x, constant)
        case 9:
            return build.concat([x, rng.choice([y for y in values if y.shape == x.shape])], axis)
        case 10:
            kind = rng.choice(["mean", "max", "sum"])
            return build.reduce(kind, x, range(axis, x.rank), axis == 1 or rng.random() < 0.6)
        case 11:
            return build.Softmax(x, axis=axis)
        case 12 if size > 1:
            return rng.choice([build.slice(x, axis, 1, size), *build.split(x, axis, (1, size - 1))])
        case 13:
            pads = [(rng.randrange(2), 1) if i >= axis else (0, 0) for i in range(x.rank)]
            return build.Pad(x, pads=tuple(pads), value=rng.choice([0.0, 0.0, 1.5]))
        case 14:
            return build.reshape(x, (*x.shape[:axis], -1))
        case 15 | 16 if x.rank > 2:
            return build.conv(x, rng.randint(1, 3), min(rng.randint(1, 2), *x.shape[2:]))
        case 17 if x.rank > 2:
            kernel = tuple(rng.choice([min(2, n), n]) for n in x.shape[2:])
            return build.pool(rng.choice([ops.MaxPool, ops.AveragePool]), x, kernel)
    return build.dense(x)


def grow_block(rng, build, x, values):
    """A few layers on x, of the kinds that the passes for speed look for."""
    channels, is_image = x.shape[1], x.rank > 2
    window = {"stride": rng.choice([1, 1, 2]), "pad": rng.choice([(0, 0), (1, 1), (0, 1)])}
    kernel = min(3, *x.shape[2:]) if is_image else None
    match rng.randrange(13):
        case 0 | 2 | 6 | 8 if x.shape[-1] == 256:
            y = build.dense(x, 512)
        case 0 | 1 if is_image:
            y = build.conv(x, rng.choice([8, 12, 16]), kernel, **window)
        case 2 | 3 if is_image:
            y = build.conv(x, channels * rng.randint(1, 3), kernel, group=channels, **window)
        case 4 if is_image:
            group = rng.choice([1, channels])
            y = build.conv(x, channels, 3, op=ops.ConvTranspose, group=group, **window)
        case 5 if is_image:
            rows = build.dense(build.move_axis(x, 1, -1), rng.choice([4, channels]))
            y = build.move_axis(rng.choice([build.Identity, build.Tanh])(rows), -1, 1)
        case 6:
            other = rng.choice([y for y in values if y.shape == x.shape])
            y = rng.choice([build.Add, build.Sub])(build.Mul(x, 0.5), build.Mul(other, -2.0))
        case 7 if channels > 1:
            parts = [build.slice(x, 1, 1, channels), build.Tanh(build.slice(x, 1, 0, 1))]
            y = build.concat(parts, 1)
        case 8 if prod(x.shape) < 2000:
            flat = build.Relu(build.dense(build.reshape(x, (1, -1)), 24))
            y = build.move_axis(build.reshape(flat, (1, 2, 3, 4)), -1, 1)
        case 9 if is_image and prod(x.shape[:-1]) <= 100:
            y = build.Tanh(build.MatMul(x, build.move_axis(build.Sigmoid(x), -1, -2)))
        case 10 if is_image:
            y = build.conv(build.GlobalPool(build.norm(x), kind=rng.choice(["mean", "max"])))
        case 11 if is_image:
            y = build.Max(*[build.Relu(build.conv(x, 16, kernel, **window)) for _ in range(2)])
        case _:
            y = build.dense(x, rng.choice([5, 16]))
    return rng.choice(
        [
            build.Identity,
            build.Relu,
            build.norm,
            lambda y: build.PRelu(y, 0.25),
            lambda y: build.Mul(y, build.Sigmoid(y)),
            lambda y: build.norm(build.Clip(y, low=0.0, high=6.0)),
        ]
    )(y)


def random_graph(seed, moves_only=False, target="ncnn"):
    """One graph in three is large enough for the passes that leave small layers alone."""
    rng, build = random.Random(seed), Sketch(seed, target)
    is_large = seed % 3 == 2 and not moves_only
    sizes = rng.choice(LARGE if is_large else SMALL)
    values = [build.input(1, *sizes) for _ in range(rng.randint(1, 2))]
    for _ in range(rng.randint(3, 10 if is_large else 25)):
        x = rng.choice(values[-rng.choice([1, 1, 4]) :])
        same_rank = [y for y in values if y.rank == x.rank or (y.rank < x.rank and seed % 2)]
        if not moves_only and prod(x.shape) < 20_000 and rng.random() < (0.6 if is_large else 0.1):
            values.append(grow_block(rng, build, x, same_rank))
        else:
            values.append(grow(rng, build, x, same_rank, moves_only))
    return build.finish(values[-1], *rng.sample(values, rng.randrange(3)))


def random_passes(rng):
    """Nothing, a few with repeats, all in some order, or the default among others."""
    few = rng.choices(NAMES, k=rng.randrange(8))
    return rng.choice([few, rng.sample(NAMES, len(NAMES)), [*few[:2], "default", *few[2:]]])


def test_passes_in_any_order():
    for seed in range(100, 200):
        rng = random.Random(seed)
        after(random_graph(seed), random_passes(rng), rng.choice([None, None, rng.randrange(9)]))


@pytest.mark.parametrize("name", NAMES)
def test_passes_are_idempotent(name):
    for seed in range(15):
        once = after(random_graph(seed), name)
        assert len(after(once, name)) == len(once), seed


def test_layout_never_adds_transposes():
    def count(graph):
        return sum(node.op is ops.Transpose for node in graph)

    for seed in range(300):
        graph = random_graph(seed, moves_only=True)
        assert count(after(graph, "layout")) <= count(graph), seed


def test_regions_cope_with_chains_of_transposes():
    for seed in range(400):
        graph = random_graph(seed, moves_only=True)
        feeds = feeds_for(graph)
        expected = interpret(graph, feeds)
        reorder_regions(graph)
        verify(graph)
        assert_close(interpret(graph, feeds), expected)


def check_in_runtime(seed, target, folder):
    graph, passes = random_graph(seed, target=target), random_passes(random.Random(seed))
    graph.erase_dead()
    graph.keep_inputs([x for x in graph.inputs if x.uses])
    try:
        assert_runs(graph, passes, folder / f"model{SUFFIXES[target]}")
    except Exception as error:
        error.add_note(f"seed {seed}, passes {','.join(passes)}:\n{graph}")
        raise


@pytest.mark.parametrize("target", SUFFIXES)
def test_results_in_the_runtime(tmp_path, target):
    refused = 0
    for seed in range(150):
        try:
            check_in_runtime(seed, target, tmp_path)
        except nnconv.UnsupportedError as error:
            if not all("Barracuda has no 3-D" in str(problem) for problem in error.problems):
                raise
            refused += 1
    assert refused <= 15


@pytest.mark.parametrize("name", ["as-2d", "depth-multiplier", "gemm"])
def test_some_graphs_are_large_enough(name):
    graphs = map(random_graph, range(2, 150, 3))
    assert any(str(after(graph, name)) != str(after(graph, "none")) for graph in graphs)
