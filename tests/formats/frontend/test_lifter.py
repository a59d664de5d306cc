"""A source format made of nothing but the shared table and lifter."""

import pytest

from nnconv import ops
from nnconv.errors import ModelError, PassError, UnsupportedError
from nnconv.formats.frontend.lifter import Lifter
from nnconv.formats.frontend.plugins import plug_in
from nnconv.formats.frontend.rules import LiftRule, RuleTable
from nnconv.formats.onnx.lower.lowering import TARGET
from nnconv.ir import FLOAT32, UNKNOWN, Graph, ModelInfo, Op, Origin, Port, Type

MATRIX = Type(FLOAT32, (2, 6))


@pytest.fixture
def rules():
    table = RuleTable(LiftRule)

    @table.rule("leaky", ignores=("inplace",), choices={"mode": ("plain",)})
    def leaky(node, build, x, *, slopes=(0.1,), mode="plain"):
        return build.LeakyRelu(x, alpha=slopes[0])

    @table.rule("flat")
    def flat(node, build, x):
        return build.reshape(x, [-1])

    @table.rule("twice")
    def twice(node, build, x):
        return [x, x]

    return table


def lifted(lifter, *layers, recorded=UNKNOWN):
    graph = Graph(ModelInfo("", "toy"))
    x = graph.add_input(Port("x", "x"), MATRIX)
    for number, (kind, options) in enumerate(layers):
        origins = (Origin(number, f"l{number}", kind),)
        x = graph.add(Op(kind, "toy"), [x], options, [recorded], origins).output
    graph.set_outputs([x], [Port("y", "y")])
    return lifter.lift(graph, TARGET)


def refusals(graph):
    return [(type(node.refusal), str(node.refusal)) for node in graph.sorted() if node.refusal]


def test_options_reach_the_rule_by_name(rules):
    (y,) = lifted(Lifter(rules), ("leaky", {"slopes": [0.3], "inplace": True})).outputs
    assert (y.op, y.producer.attrs["alpha"]) == (ops.LeakyRelu, 0.3)


@pytest.mark.parametrize(
    ("layer", "error", "message"),
    [
        (("odd", {}), UnsupportedError, "nnconv has no rule for this kind of layer"),
        (
            ("leaky", {"mode": "wild", "gain": 2}),
            UnsupportedError,
            "mode='wild' is not supported; its option 'gain' is unknown",
        ),
        (
            ("leaky", {"slopes": 3}),
            ModelError,
            "its options or inputs are malformed: a value has the wrong type or size",
        ),
        (("twice", {}), ModelError, "it has 1 outputs, but makes 2"),
    ],
)
def test_refusals(rules, layer, error, message):
    assert refusals(lifted(Lifter(rules), layer)) == [(error, message)]


def test_options_are_checked_even_after_a_refused_layer(rules):
    graph = lifted(Lifter(rules), ("odd", {}), ("leaky", {}), ("leaky", {"gain": 2}))
    assert [node.name for node in graph.sorted() if node.refusal] == ["l0", "l2"]


def test_results_are_held_against_records_only_at_the_recorded_size(rules):
    class Recorded(Lifter):
        shape = MATRIX.shape

        def recorded_inputs(self, node):
            return (self.shape,)

    lifter = Recorded(rules)
    assert refusals(lifted(lifter, ("flat", {}), recorded=MATRIX)) == [
        (ModelError, "it gives [12], but the model records [2, 6]")
    ]
    lifter.shape = (1, 6)
    assert lifted(lifter, ("flat", {}), recorded=MATRIX).outputs[0].shape == (12,)


def test_rare_rules_load_when_a_kind_is_unknown(rules):
    rules.load_rare_rules = lambda: rules.rule("rare")(lambda node, build, x: build.Neg(x))
    assert rules.find("leaky") and "rare" not in rules
    assert lifted(Lifter(rules), ("rare", {})).outputs[0].op is ops.Neg


def test_a_fault_in_a_plugin_is_not_blamed_on_the_model(rules):
    def broken(node, build, x, *, slopes):
        return slopes[5]

    plug_in(rules, "leaky", broken)
    with pytest.raises(PassError, match=r"'l0' \(leaky\): the rule 'broken'.*IndexError"):
        lifted(Lifter(rules), ("leaky", {"slopes": [0.3]}))
