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
from nnconv.tuning.ranking import compared, ranked, recommended
from nnconv.tuning.results import Candidate, Tuning
from tests.support.onnx_models import model, node, saved, weights

pytestmark = pytest.mark.usefixtures("own_passes")

EXAMPLES = Path(__file__).parents[2] / "examples"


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
    nnconv.load_plugin(EXAMPLES / "swap_rb.py")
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
        (["--tolerance=-1"], "tolerance"),
    ],
)
def test_bad_options_are_named(source, capsys, options, cause):
    assert main(["tune", str(source), *options]) == 1
    assert cause in capsys.readouterr().err


def with_dead_channels(side=8, leftover=0.0):
    """Half of its 16 inner channels are zero, or `leftover` times what they were."""
    first = weights(16, 4, 3, 3)
    first[::2] *= leftover
    text = f"""(float[1,4,{side},{side}] x) => (y) {{
        a = Conv<pads=[1,1,1,1]>(x, w)  b = Relu(a)  y = Conv<pads=[1,1,1,1]>(b, v) }}"""
    return saved(model(text, w=first, v=weights(4, 16, 3, 3)))


def test_a_search_tries_plug_ins_but_keeps_the_meaning_of_inputs(source):
    plugins = [EXAMPLES / "dead_channels.py", EXAMPLES / "swap_rb.py"]
    found = by_order(nnconv.tune(with_dead_channels(), budget=2, rounds=7, plugin=plugins))
    pruned, usual = found["default,dead-channels"], found["default"]
    assert pruned.multiply_adds * 2 == usual.multiply_adds == 2 * 64 * 16 * 4 * 9
    assert pruned.rewrite_counts[-1] == ("dead-channels", 1) and pruned.samples
    tuning = nnconv.tune(source, budget=1, rounds=7)
    assert not any("swap-rb" in own.passes for own in tuning.candidates if own.matches)


def test_a_lossy_pass_has_its_error_and_is_timed_within_the_tolerance(tmp_path):
    path, lossy = with_dead_channels(leftover=0.01), "default,dead-channels:threshold=0.1"
    options = {"plugin": EXAMPLES / "dead_channels.py", "rounds": 7}
    strict = by_order(nnconv.tune(path, [lossy], **options))[lossy]
    assert strict.verdict == "wrong" and 1e-3 < strict.error < 0.5
    chart = tmp_path / "chart.svg"
    tuning = nnconv.tune(
        path, ["default", lossy], tolerance=0.5, chart=chart, chart_kind="error", **options
    )
    exact, loose = by_order(tuning)["default"], by_order(tuning)[lossy]
    assert exact.error < 1e-4 and loose.error == strict.error and loose.size < exact.size
    assert exact.is_best_trade_off and np.median(loose.samples) == loose.latency.median
    assert "a best trade-off: default<" in chart.read_text()
    rows = {row["passes"]: row for row in csv.DictReader(tuning.to_csv().splitlines())}
    for record in json.loads(tuning.to_json())["candidates"]:
        row = rows[record["passes"]]
        assert [*map(float, row["samples_ms"].split(";"))] == record["samples_ms"]
        assert len(record["samples_ms"]) == 7 and float(row["error"]) == record["error"]


def test_free_sizes_are_counted_as_they_are_timed():
    path = saved(model("(float[1,4,H,W] x) => (y) { y = Conv(x, w) }", w=weights(2, 4, 1, 1)))
    data = {"x": weights(1, 4, 5, 7)}
    for target in ("ncnn", "onnx"):
        tuning = nnconv.tune(path, ["default", "none"], data=data, rounds=7, target=target)
        assert [own.multiply_adds for own in tuning.candidates] == [8 * 35] * 2


def test_a_first_run_is_not_the_compile_time(source, monkeypatch):
    clock, costs = [0.0], iter([100, 1])
    monkeypatch.setattr("nnconv.passes.manager.pipeline.perf_counter", lambda: clock[0])

    @nnconv.register_pass("imports")
    def imports(graph):
        clock[0] += next(costs)

    (only,) = nnconv.tune(source, ["imports"], rounds=7).candidates
    assert dict(only.timings)["imports"] == 1


def measured(name, seconds, error=0.0, **fields):
    return Candidate(name, "untimed", samples=[seconds] * 15, error=error, **fields)


def test_the_best_trade_offs_ignore_noise_and_rounding():
    results = ranked(
        [
            measured("exact", 10, 1e-7),
            measured("as good", 10.1, 3e-6),
            measured("slow", 20, 0),
            measured("lossy", 5, 1e-2),
            measured("lossier", 4.99, 1e-1),
        ]
    )
    assert {own.passes for own in results if own.is_best_trade_off} == {"exact", "as good", "lossy"}
    assert recommended(results) == "lossy"


def test_the_luckiest_of_many_equal_orders_is_seldom_recommended():
    rng = np.random.default_rng(0)

    def winner():
        names = ["default", *"abcdefgh"]
        noisy = [Candidate(n, "untimed", samples=list(rng.lognormal(0, 0.3, 25))) for n in names]
        return recommended(ranked(noisy, rivals=8))

    assert sum(winner() != "default" for _ in range(300)) <= 3


def test_the_mean_is_geometric_and_needs_every_model():
    def tuning(*candidates):
        return Tuning(list(candidates), None, "ncnn", 15)

    small = tuning(measured("default", 1), measured("a", 2), measured("b", 0.1))
    large = tuning(measured("default", 800), measured("a", 100), Candidate("b", "wrong"))
    comparison = compared([small, large], ["default", "a", "b"], rivals=1)
    assert [own[:3] for own in comparison.means] == [
        ("a", "fastest", pytest.approx(0.5)),
        ("default", "slower", 1),
        ("b", "wrong", None),
    ]
    assert (comparison.best, comparison.baseline) == ("a", "default")


def test_several_models_in_one_run(source, tmp_path, capsys):
    command = ["tune", str(source), str(with_dead_channels()), "--rounds=7"]
    assert main([*command, "--keep=kept", "--chart=chart.svg"]) == 0
    assert "geometric mean" in capsys.readouterr().out and (tmp_path / "chart.svg").exists()
    assert {path.name for path in (tmp_path / "kept").iterdir()} == {"1-model", "2-source"}
    assert main([*command, "--json", "--budget=1"]) == 0
    found = json.loads(capsys.readouterr().out)
    orders = {own["passes"] for own in found["means"]}
    assert [{c["passes"] for c in own["candidates"]} for own in found["tunings"]] == [orders] * 2
    assert found["best"] in orders


def test_pairs_that_do_not_commute(source):
    order = "prune,cse,fuse-batchnorm,fuse-activation"
    (pair,) = nnconv.tune(source, [order], commute=True, rounds=7).non_commuting
    assert pair[:3] == ("fuse-batchnorm", "fuse-activation", "prune,cse")
    assert pair.layers[0] + 1 == pair.layers[1]


def test_python_takes_the_options_for_reading():
    path = with_dead_channels()
    (only,) = nnconv.tune(path, ["default"], outputs=["b"], rounds=7).candidates
    assert only.multiply_adds == 64 * 16 * 4 * 9
    with pytest.raises(nnconv.OptionError, match="read already"):
        nnconv.tune(nnconv.load(path), outputs=["b"])


def test_functions_are_passes_and_a_broken_one_is_listed_once(source):
    def look_only(graph):
        assert len(graph) > 1

    @nnconv.register_pass("explode")
    def explode(graph):
        raise ValueError("no good")

    tuning = nnconv.tune(source.read_bytes(), [["default", look_only]], budget=2, rounds=7)
    assert by_order(tuning)["default,look-only"].rewrite_counts[-1] == ("look-only", 0)
    assert [own.verdict for own in tuning.candidates].count("refused") == 1
    with pytest.raises(nnconv.OptionError, match="two different passes"):
        nnconv.tune(source, [[lambda graph: None], [lambda graph: 0]])
