"""Work that grows no faster than the graph, counted in calls rather than seconds."""

import sys

import pytest

import nnconv
from nnconv.ir.verifier import verify
from tests.passes.graphs import Sketch, after, kinds


def transposes(b, x, count):
    for _ in range(count):
        x = b.Tanh(b.transpose(x, (0, 2, 3, 1)))
    return x


def branches(b, x, count):
    return b.concat([b.Relu(b.conv(x)) for _ in range(count)], 1)


def twins(b, x, count):
    return b.concat([b.Tanh(b.Relu(x)) for _ in range(count)], 1)


def scales(b, x, count):
    for _ in range(count):
        x = b.Add(b.Mul(x, 1 + b.weights(4, 1, 1) / 100), b.weights(4, 1, 1) / 100)
    return b.conv(x)


def graph_of(form, count):
    build = Sketch()
    return build.finish(form(build, build.input(1, 4, 3, 5), count))


def calls_to_optimise(graph):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        nnconv.optimize(graph)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("form", [transposes, branches, twins, scales])
def test_work_is_linear(form):
    after(graph_of(form, 40), "default")
    assert calls_to_optimise(graph_of(form, 400)) < 12 * calls_to_optimise(graph_of(form, 40))


def test_a_long_run_of_shrinking_rewrites_is_no_cycle(monkeypatch):
    monkeypatch.setattr("nnconv.rewrite.driver._MAX_GENERATIONS", 20)
    graph = nnconv.optimize(graph_of(scales, 50))
    verify(graph)
    assert kinds(graph) == "Conv"
