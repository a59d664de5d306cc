import pytest

from nnconv import PassError, UnsupportedError, ops
from nnconv.ir.verifier import verify
from nnconv.rewrite import apply_rules, raise_refusals, rule
from tests.passes.graphs import Sketch, after, kinds


def relus(count):
    build = Sketch()
    y = build.input(1, 6)
    for i in range(count):
        y = build.named(f"relu{i}").Relu(y)
    return build.finish(y)


@rule(ops.Relu)
def merge_relus(node, build):
    (x,) = node.inputs
    return x if x.op is ops.Relu else None


def test_a_deep_graph_reaches_its_fixpoint():
    graph = relus(5000)
    apply_rules(graph, [merge_relus])
    verify(graph)
    assert kinds(graph) == "Relu"


def test_new_nodes_are_visited():
    graph = relus(2)
    to_abs = rule(ops.Relu)(lambda node, build: build.Abs(*node.inputs))
    apply_rules(graph, [rule(ops.Abs)(lambda node, build: build.Neg(*node.inputs)), to_abs])
    assert kinds(graph) == "Neg Neg"


def test_a_rule_may_append_to_its_node():
    graph = relus(2)
    apply_rules(graph, [rule(ops.Relu)(lambda node, build: build.Tanh(node.output))])
    verify(graph)
    assert kinds(graph) == "Relu Tanh Relu Tanh"


def test_a_rule_that_gives_up_leaves_nothing_behind():
    graph = relus(1)
    apply_rules(graph, [rule()(lambda node, build: build.Add(node.output, 1) and None)])
    assert len(graph) == len(relus(1))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (
            lambda x, build: build.reshape(x, (2, 3)),
            r"replaced float32\[1, 6\] with float32\[2, 3\]",
        ),
        (lambda x, build: build.Greater(x, 0), "replaced float32.* with bool"),
        (lambda x, build: [x, x], "gave 2 values for 1"),
        (lambda x, build: x.producer, "gave .* not a value"),
        (lambda x, build: {}["key"], "failed: KeyError"),
        (lambda x, build: build.Relu(x), "is part of an endless cycle"),
        (lambda x, build: build.Relu(build.Neg(x)), "is part of an endless cycle"),
    ],
)
def test_a_faulty_rule_is_named(result, message):
    @rule(ops.Relu)
    def faulty(node, build):
        return result(node.inputs[0], build)

    with pytest.raises(PassError, match=f"rule faulty on Relu node 'relu0' {message}"):
        apply_rules(relus(1), [faulty])


def test_refusals_are_gathered():
    @rule(ops.Relu)
    def refuse(node, build):
        raise UnsupportedError("not today")

    graph = relus(3)
    apply_rules(graph, [refuse])
    with pytest.raises(UnsupportedError, match="3 layers") as caught:
        raise_refusals(graph)
    assert [problem.layer for problem in caught.value.problems] == ["relu0", "relu1", "relu2"]


def block():
    build = Sketch()
    y = build.named("conv").conv(build.input(1, 3, 2, 2))
    y = build.named("norm").norm(y)
    return build.finish(build.named("relu").Relu(y))


@pytest.mark.parametrize(
    ("limit", "remaining"), [(0, "Conv BatchNorm Relu"), (1, "Conv Relu"), (9, "Activated")]
)
def test_max_rewrites(limit, remaining):
    graph = after(block(), "fuse", limit)
    assert kinds(graph) == remaining
    assert graph.info.notes[0].startswith(f"{min(limit, 2)} optional rewrites")


def test_a_fused_layer_keeps_its_name_and_lists_what_it_absorbed():
    fused = after(block(), "fuse").outputs[0].producer
    assert [origin.name for origin in fused.origins] == ["conv", "norm", "relu"]
