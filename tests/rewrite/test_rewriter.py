import pytest

import nnconv
from nnconv import PassError, Rewriter, ops
from tests.api.conftest import own_passes  # noqa: F401
from tests.passes.graphs import Sketch, kinds


def block():
    build = Sketch()
    y = build.named("first").conv(build.input(1, 3, 2, 2))
    y = build.named("relu").Relu(y)
    return build.finish(build.named("second").conv(y))


def node(graph, name):
    return next(found for found in graph if found.name == name)


def run(function, **options):
    nnconv.register_pass("mine")(function)
    return nnconv.optimize(block(), "mine", **options)


def drop_relu(graph):
    relu = node(graph, "relu")
    Rewriter(graph).replace(relu, relu.inputs)


@pytest.mark.parametrize(("limit", "left"), [(0, "Conv Relu Conv"), (5, "Conv Conv")])
def test_a_deletion_counts_against_the_limit(limit, left):
    graph = run(drop_relu, max_rewrites=limit)
    assert kinds(graph) == left
    assert graph.info.notes[0].startswith(f"{min(limit, 1)} optional rewrites")


def test_a_pass_cannot_catch_the_limit_and_leaves_nothing_behind():
    def stubborn(graph):
        build, relu = Rewriter(graph), node(graph, "relu")
        try:
            build.replace(relu, build.Tanh(*relu.inputs))
        except Exception:
            pytest.fail("the pass went on")

    assert kinds(run(stubborn, max_rewrites=0)) == "Conv Relu Conv"


def test_new_nodes_take_the_names_of_those_that_they_replace():
    def swap(graph):
        build, relu = Rewriter(graph), node(graph, "relu")
        build.Neg(relu.output)
        build.replace(relu, build.Tanh(*relu.inputs))

    graph = run(swap)
    assert kinds(graph) == "Conv Tanh Conv"
    assert node(graph, "relu").op is ops.Tanh
    assert graph.nx.nodes[node(graph, "relu")] == {"op": "Tanh", "name": "relu"}


def narrow(graph, steps=3):
    first, relu, second = (node(graph, name) for name in ("first", "relu", "second"))
    build = Rewriter(graph)
    with build.rewrite("dropping channels"):
        x, weight, bias = first.inputs
        build.update(first, [x, weight.const.numpy()[:2], bias.const.numpy()[:2]])
        if steps > 1:
            build.update(relu)
        if steps > 2:
            x, weight, bias = second.inputs
            build.update(second, [x, weight.const.numpy()[:, :2], bias])


def test_several_changes_make_one_rewrite():
    graph = run(lambda graph: narrow(graph), max_rewrites=1)
    assert node(graph, "relu").output.shape == (1, 2, 2, 2)
    assert len(graph) == len(block())
    assert graph.info.notes == ["1 optional rewrites were made; the last was dropping channels"]


@pytest.mark.parametrize(("steps", "culprit"), [(1, "Relu node 'relu'"), (2, "Conv node 'second'")])
def test_types_must_fit_at_the_end_of_a_rewrite(steps, culprit):
    with pytest.raises(PassError, match=f"after dropping channels, {culprit}"):
        run(lambda graph: narrow(graph, steps))


def test_a_change_around_the_rewriter_counts_too():
    def direct(graph):
        relu = node(graph, "relu")
        graph.replace_uses(relu.output, relu.inputs[0])

    assert run(direct).info.rewrites == 1
    assert kinds(run(direct, max_rewrites=0)) == "Conv Relu Conv"
