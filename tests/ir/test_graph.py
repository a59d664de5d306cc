import copy
import io

import networkx
import numpy as np
import pytest

from nnconv import ModelError, PassError, ops
from nnconv.ir import FLOAT32, Type
from nnconv.ir.verifier import verify
from nnconv.tensor import concatenate
from tests.passes.graphs import Sketch, kinds


@pytest.fixture
def graph():
    build = Sketch()
    y = build.named("a").Relu(build.input(1, 5))
    y = build.named("b").Add(y, y)
    y = build.named("c").Mul(y, 2)
    return build.finish(build.named("d").dense(y))


def node(graph, name):
    return next(found for found in graph if found.name == name)


def test_each_operand_and_output_is_a_use(graph):
    assert not node(graph, "a").output.has_one_use
    assert node(graph, "a").output.users == [node(graph, "b")]
    assert graph.outputs[0].users == [graph.sink]


def test_erasing_takes_dead_producers_but_not_inputs(graph):
    last = node(graph, "d")
    assert graph.erase_if_dead(last) == []
    graph.replace_uses(last.output, graph.inputs[0])
    graph.erase_dead()
    verify(graph)
    assert {left.op for left in graph} == {ops.Input, ops.Output}


def test_an_input_in_use_cannot_be_dropped(graph):
    with pytest.raises(PassError, match="still in use"):
        graph.keep_inputs([])


def test_a_copy_is_independent_and_shares_weights(graph):
    before, twin = str(graph), graph.copy()
    assert str(twin) == before
    assert node(twin, "d").inputs[1].const is node(graph, "d").inputs[1].const
    twin.update(node(twin, "c"), [twin.inputs[0]] * 2)
    twin.rename_ports(["in", "out"])
    twin.info.note("changed")
    verify(twin)
    assert (str(graph), graph.info.notes) == (before, [])


def test_sorting_puts_producers_first_and_otherwise_keeps_source_order():
    build = Sketch()
    x = build.input(1, 2)
    early, middle, late = build.named("a").Abs(x), build.named("b").Neg(x), build.named("c").Exp(x)
    graph = build.finish(late, middle, early)
    assert kinds(graph) == "Abs Neg Exp"
    graph.update(early.producer, [late])
    graph.sort()
    assert [found.name for found in graph][1:-1] == ["b", "c", "a"]


def test_cycles_are_found(graph):
    graph.update(node(graph, "a"), node(graph, "c").outputs)
    with pytest.raises(PassError, match="cycle through"):
        verify(graph)
    with pytest.raises(ModelError, match="depends on its own output"):
        graph.sorted()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: setattr(node(g, "b"), "inputs", (g.inputs[0],) * 2), "does not exist"),
        (lambda g: setattr(g.outputs[0], "type", Type(FLOAT32, (1, 4))), "is recorded as"),
        (lambda g: g.update(node(g, "a"), g.copy().inputs), "not in the graph"),
        (lambda g: g.update(node(g, "a"), attrs={"alpha": 1}), "is invalid"),
        (lambda g: g.inputs.clear(), "list of inputs"),
        (lambda g: g.set_outputs(g.outputs, []), "do not match their names"),
    ],
)
def test_the_verifier_finds(graph, damage, message):
    verify(graph)
    damage(graph)
    with pytest.raises(PassError, match=message):
        verify(graph)


def test_networkx_algorithms_work_on_the_view(graph):
    view, a, b = graph.nx, node(graph, "a"), node(graph, "b")
    assert networkx.ancestors(view, graph.sink) == set(graph) - {graph.sink}
    assert list(view.out_edges(a, keys=True)) == [(a, b, 0), (a, b, 1)]
    assert networkx.shortest_path_length(view, a, graph.sink) == 4
    assert list(networkx.topological_sort(view))[-1] is graph.sink
    assert networkx.is_weakly_connected(view)
    assert view.subgraph([a, b]).size() == 2
    assert view.copy().size() == view.reverse().size() == view.size() == 9


def test_the_view_is_live_and_read_only(graph):
    view, a = graph.nx, node(graph, "a")
    assert view.out_degree(a) == 2
    added = ops.Builder(graph).Neg(a.output).producer
    graph.sort()
    assert view.has_edge(a, added)
    assert (view.out_degree(a), len(view)) == (3, len(graph))
    with pytest.raises(networkx.NetworkXError):
        view.remove_node(a)


def test_everyday_calls_work_on_the_view(graph):
    view, a, b = graph.nx, node(graph, "a"), node(graph, "b")
    assert view.reverse().has_edge(b, a)
    assert view.to_undirected().has_edge(b, a)
    assert copy.deepcopy(view).edges[a, b, 1]["value"] is a.output
    order = list(networkx.lexicographical_topological_sort(view))
    assert [found.name for found in order if found.origins] == ["a", "b", "c", "d"]
    assert str(copy.deepcopy(graph)) == str(graph)


def test_an_attribute_that_is_set_stays(graph):
    a, b = node(graph, "a"), node(graph, "b")
    graph.nx.nodes[a]["cost"] = 3
    networkx.set_edge_attributes(graph.nx, 7, "bytes")
    graph.sort()
    assert graph.nx.nodes[a] == {"op": "Relu", "name": "a", "cost": 3}
    assert graph.nx.edges[a, b, 0]["bytes"] == 7


def test_the_plain_copy_exports_to_graphml(graph):
    graph.nx.nodes[node(graph, "a")]["cost"] = 3
    networkx.write_graphml(graph.to_networkx(), file := io.BytesIO())
    read = networkx.parse_graphml(file.getvalue())
    assert (len(read), read.size()) == (len(graph), graph.nx.size())
    assert read.nodes["n1"] == {"op": "Relu", "name": "a", "cost": 3}
    assert read.edges["n1", "n2", 1]["value"] == "float32[1, 5]"


def test_constants_and_attributes_are_read_only():
    build, numbers = Sketch(), np.ones((1, 3), np.float32)
    y = build.Softmax(build.Add(build.input(1, 3), numbers), axis=1)
    constant = y.producer.inputs[0].producer.inputs[1].const
    numbers[0] = 2
    assert constant.numpy().tolist() == [[1, 1, 1]]
    for tensor in (constant, constant.scaled(2), concatenate([constant] * 2)):
        with pytest.raises(ValueError, match="read-only"):
            tensor.numpy()[0] = 0
    with pytest.raises(TypeError, match="read-only"):
        y.producer.attrs["axis"] = 0
    with pytest.raises(TypeError, match="read-only"):
        y.producer.attrs.update(axis=0)
