import csv
import json
import random
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import nnconv
from nnconv import ops
from nnconv.cli import main
from nnconv.tuning.latency import is_slower, time_in_turns
from tests.support.onnx_models import node, saved

pytestmark = pytest.mark.usefixtures("own_passes")


def by_order(tuning):
    return {own.passes: own for own in tuning.candidates}


def test_noise_is_a_tie_and_a_steady_loss_is_not():
    rng = np.random.default_rng(0)
    for _ in range(20):
        drift = rng.uniform(1, 3, 15)
        base, same, worse = (list(drift * k * rng.normal(1, 0.01, 15)) for k in (1, 1, 1.1))
        assert is_slower(worse, base)
        assert not is_slower(same, base) and not is_slower(base, worse)
    assert not is_slower([1.5, 0.8, 1.4, 0.9, 1.6, 0.7, 1.3], [1] * 7)


def test_every_round_runs_each_model_once():
    calls = []
    timers = {key: lambda key=key: calls.append(key) or random.random() for key in "abc"}
    assert [len(times) for times in time_in_turns(timers, 8, 0).values()] == [8] * 3
    rounds = [tuple(calls[start : start + 3]) for start in range(0, 24, 3)]
    assert all(sorted(turns) == [*"abc"] for turns in rounds) and len(set(rounds)) > 1


@pytest.mark.parametrize("target", ["ncnn", "onnx"])
def test_equal_results_are_measured_once_and_kept_once(source, tmp_path, target):
    keep = tmp_path / "kept"
    tuning = nnconv.tune(source, ["none"], permute="fuse,prune", rounds=7, keep=keep, target=target)
    found = by_order(tuning)
    first, twin = found["fuse,prune"], found["prune,fuse"]
    assert (twin.same_as, twin.latency, twin.files) == ("fuse,prune", first.latency, [])
    assert first.layers < found["none"].layers
    assert "fuse-batchnorm" in dict(first.timings) and "read" not in dict(first.timings)
    assert len(list(keep.iterdir())) == 2 and tuning.best in found
    assert nnconv.verify(source, first.files[0], framework=False).matches


def test_a_wrong_or_failing_order_never_wins(source):
    @nnconv.register_pass("drop-softmax")
    def drop_softmax(graph):
        node = next(node for node in graph if node.op is ops.Softmax)
        graph.redirect([(use, node.inputs[0]) for use in node.output.uses])
        graph.erase_dead()

    @nnconv.register_pass("explode")
    def explode(graph):
        raise ValueError("no good")

    tuning = nnconv.tune(source, ["drop-softmax", "explode", "none"], rounds=7)
    found = by_order(tuning)
    assert tuning.best == "none"
    assert (found["drop-softmax"].verdict, found["drop-softmax"].latency) == ("wrong", None)
    assert found["explode"].verdict == "refused" and "no good" in found["explode"].fault
    assert main(["tune", str(source), "--passes", "drop-softmax"]) == 1


def test_an_order_that_redefines_an_input_is_not_wrong(source):
    nnconv.load_plugin(Path(__file__).parents[2] / "examples" / "swap_rb.py")
    tuning = nnconv.tune(source, ["swap-rb,default", "default"], rounds=7)
    assert [own.matches for own in tuning.candidates] == [True, True]


def test_a_first_layer_that_works_in_place_is_timed():
    (only,) = nnconv.tune(saved(node("Tanh", [1, 3, 5, 5])), ["none"], rounds=7).candidates
    assert only.verdict == "fastest"


def test_a_search_lists_each_model_once(source):
    tuning = nnconv.tune(source, budget=1, rounds=7)
    assert "default" in by_order(tuning)
    assert all(own.matches and not own.same_as for own in tuning.candidates)


def test_the_command_prints_a_table_json_or_csv_and_draws(source, tmp_path, capsys):
    command = ["tune", str(source), "--rounds", "7", "--passes", "none", "--passes", "default"]
    assert main([*command, "--chart", str(tmp_path / "chart.svg")]) == 0
    assert capsys.readouterr().out.splitlines()[-1] in ("--passes none", "--passes default")
    texts = {element.text for element in ElementTree.parse(tmp_path / "chart.svg").iter()}
    assert {"none", "default"} <= texts
    assert main([*command, "--json"]) == 0
    records = json.loads(capsys.readouterr().out)["candidates"]
    assert all(own["low_ms"] <= own["latency_ms"] <= own["high_ms"] for own in records)
    assert main([*command, "--csv"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert {(r["passes"], int(r["bytes"])) for r in rows} == {
        (r["passes"], r["bytes"]) for r in records
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--passes", "fues"], "fuse"),
        (["--permute", "fuse,prune,cse,fold,layout,split,toposort"], "at most 6"),
        (["--rounds", "2"], "7 rounds"),
        (["--budget", "nan"], "budget"),
        (["--chart", "chart.png"], ".svg"),
    ],
)
def test_bad_options_are_named(source, capsys, options, cause):
    assert main(["tune", str(source), *options]) == 1
    assert cause in capsys.readouterr().err
