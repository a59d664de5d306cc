"""Any passes in any order keep a graph valid and its results the same."""

import random

import pytest

import nnconv
from nnconv import ops
from nnconv.ir.verifier import verify
from nnconv.passes import PASSES
from nnconv.passes.regions import reorder_regions
from tests.passes.graphs import Sketch, after, assert_close, feeds_for, interpret
from tests.support.runtimes import run_converted

NAMES = sorted(name for name, found in PASSES.items() if found.built_in)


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


def random_graph(seed, moves_only=False):
    rng, build = random.Random(seed), Sketch(seed)
    sizes = rng.choice([(3, 3, 3), (2, 2, 2), (2, 3, 4), (1, 3, 2), (3, 3), (2, 2, 2, 2)])
    values = [build.input(1, *sizes) for _ in range(rng.randint(1, 2))]
    for _ in range(rng.randint(3, 25)):
        x = rng.choice(values[-rng.choice([1, 1, 4]) :])
        same_rank = [y for y in values if y.rank == x.rank or (y.rank < x.rank and seed % 2)]
        values.append(grow(rng, build, x, same_rank, moves_only))
    return build.finish(values[-1], *rng.sample(values, rng.randrange(3)))


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_passes_in_any_order(first):
    for seed in range(first, first + 100):
        rng = random.Random(seed)
        after(
            random_graph(seed), rng.choices(NAMES, k=5), rng.choice([None, None, rng.randrange(9)])
        )


@pytest.mark.parametrize("name", NAMES)
def test_passes_are_idempotent(name):
    for seed in range(60):
        once = after(random_graph(seed), name)
        assert len(after(once, name)) == len(once), seed


def test_layout_never_adds_transposes():
    def count(graph):
        return sum(node.op is ops.Transpose for node in graph)

    for seed in range(300):
        graph = random_graph(seed, moves_only=True)
        assert count(after(graph, "layout")) <= count(graph), seed


def test_regions_cope_with_chains_of_transposes():
    for seed in range(800):
        graph = random_graph(seed, moves_only=True)
        feeds = feeds_for(graph)
        expected = interpret(graph, feeds)
        reorder_regions(graph)
        verify(graph)
        assert_close(interpret(graph, feeds), expected)


@pytest.mark.parametrize("first", [0, 75])
def test_results_in_ncnn(tmp_path, first):
    refused = 0
    for seed in range(first, first + 75):
        rng, graph = random.Random(seed), random_graph(seed)
        graph.erase_dead()
        graph.keep_inputs([x for x in graph.inputs if x.uses])
        feeds = feeds_for(graph)
        optimised = nnconv.optimize(graph, rng.choices([*NAMES, "default"], k=rng.randrange(5)))
        try:
            report = nnconv.save(optimised, tmp_path / f"{seed}.param")
        except nnconv.UnsupportedError:
            refused += 1
            continue
        try:
            assert_close(run_converted(report, feeds), interpret(graph, feeds))
        except AssertionError as error:
            raise AssertionError(f"seed {seed}:\n{optimised}") from error
    assert refused < 5
