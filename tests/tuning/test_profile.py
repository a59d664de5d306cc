import csv
import json
from pathlib import Path

import pytest

import nnconv
from nnconv.cli import main
from tests.support.onnx_models import model, node, saved, weights

pytestmark = pytest.mark.usefixtures("own_passes")
each_target = pytest.mark.parametrize("target", ["ncnn", "onnx"])


def residual_block():
    built = model(
        """(float[1,16,8,8] x) => (y) {
            a = Conv<pads=[1,1,1,1]>(x, w)  b = Relu(a)  c = Conv(b, v)
            d = Add(c, b)  e = Relu(d)  y = Conv(e, u) }""",
        w=weights(16, 16, 3, 3),
        v=weights(16, 16, 1, 1),
        u=weights(32, 16, 1, 1),
    )
    for own, name in zip(built.graph.node, ["wide conv", "relu", "mix", "sum", "relu_1", "head"]):
        own.name = name
    return saved(built)


@each_target
def test_every_source_layer_is_timed_once_under_its_own_name(target):
    found = nnconv.profile(residual_block(), target=target, rounds=7)
    layers = {own.name: own for own in found.layers}
    names = [name for own in found.layers for name in (own.name, *own.covers)]
    assert sorted(names) == ["head", "mix", "relu", "relu_1", "sum", "wide conv"]
    assert layers["wide conv"].covers == ["relu"] and layers["head"].covers == []
    work = [layers[name].multiply_adds for name in ("wide conv", "mix", "head")]
    assert work == [64 * 256 * 9, 64 * 256, 64 * 512]
    assert layers["wide conv"].latency.median > 0 and found.whole.median > 0
    assert found.input_shapes == {"x": (1, 16, 8, 8)} and found.error < 1e-4


@each_target
def test_unnamed_nodes_in_place_layers_and_several_results(target):
    text = "(float[1,4,6] x) => (p, y) { t = Tanh(x)  p, q = Split<axis=1>(t)  y = Exp(q) }"
    for passes in ("none", "default"):
        found = nnconv.profile(saved(model(text)), passes, target=target, rounds=7)
        assert {own.kind for own in found.layers} == {"Tanh", "Split", "Exp"}


@each_target
def test_a_model_that_computes_nothing(target, capsys):
    assert main(["profile", str(saved(node("Identity", [1, 4]))), "--to", target]) == 0
    assert "The layers add up to" in capsys.readouterr().out


def test_a_conversion_that_is_wrong_says_so(source):
    @nnconv.register_pass("drop-softmax")
    def drop_softmax(graph):
        last = next(own for own in graph if own.op is nnconv.ops.Softmax)
        graph.replace_uses(last.output, last.inputs[0])
        graph.erase_dead()

    assert "does not match" in nnconv.profile(source, "drop-softmax", rounds=7).notes[0]


def test_the_command_prints_a_table_json_or_csv(source, capsys):
    command = ["profile", str(source), "--rounds=7"]
    assert main([*command, "--top=1"]) == 0
    assert "other layers" in capsys.readouterr().out
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["layer_sum_ms"] == pytest.approx(sum(x["latency_ms"] for x in found["layers"]))
    assert main([*command, "--csv"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert {row["name"] for row in rows} == {own["name"] for own in found["layers"]}


def test_a_target_without_a_runtime_is_refused(source, capsys):
    assert main(["profile", str(source), "--to=barracuda"]) == 1
    assert "can be timed" in capsys.readouterr().err
    assert list(Path().iterdir()) == [Path(source.name)]
