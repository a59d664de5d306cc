import re
import subprocess
import sys

import pytest

from nnconv import ops
from nnconv.cli import main
from nnconv.ir import INT64
from nnconv.passes.manager.registry import register_rules
from nnconv.rewrite import rule
from tests.api.conftest import own_passes  # noqa: F401
from tests.support.handmade_h5 import layer, write_classifier, write_sequential
from tests.verification.test_corruptions import dense

WRONG_PASS = """
import nnconv

@nnconv.register_pass("drop-tanh")
def drop_tanh(graph):
    node = next(node for node in graph if node.op is nnconv.ops.Tanh)
    nnconv.Rewriter(graph).replace(node, node.inputs)
"""
WRONG_LAYER = """
import nnconv

@nnconv.keras_layer("ReLU", name="odd")
def wrong_relu(layer, build, x):
    return build.Sigmoid(x)
"""


@pytest.fixture
def fails(tmp_path, monkeypatch, capsys):
    """Runs a conversion that must fail and leave every file as it was, and gives its message."""
    monkeypatch.chdir(tmp_path)
    layers = [dense(f"d{index}", 4, 4, "tanh") for index in range(6)]
    write_sequential(tmp_path / "model.h5", (4,), layers)

    def run(*options, target="out.param"):
        (tmp_path / target).write_text("mine")
        before = {file: file.read_bytes() for file in tmp_path.glob("*.*")}
        assert main(["model.h5", target, "--verify", "--no-framework", *options]) == 1
        assert {file: file.read_bytes() for file in tmp_path.glob("*.*")} == before
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize("target", ["out.param", "out.onnx"])
def test_a_wrong_pass_over_the_whole_graph_is_named(fails, tmp_path, target):
    (tmp_path / "wrong.py").write_text(WRONG_PASS)
    said = fails("--plugin", "wrong.py", "--passes", "prune,drop-tanh,default", target=target)
    assert "pass 'drop-tanh'" in said
    assert "diverges is 'd0'" in said


@pytest.mark.parametrize("limit", [[], ["--max-rewrites", "5"]])
def test_one_wrong_rewrite_among_many_is_named(fails, limit):
    @rule(ops.Tanh)
    def through_sigmoid(node, build):
        doubled = build.Sigmoid(build.Mul(node.inputs[0], 2.0))
        return build.Sub(build.Mul(doubled, 2.0), 0.9 if node.name == "d3" else 1.0)

    register_rules("expand", "", through_sigmoid)
    said = fails("--passes", "expand,default", *limit)
    assert "pass 'expand', at rewrite 4: rule through_sigmoid on Tanh node 'd3'" in said


def test_a_pass_that_is_wrong_only_the_second_time_is_named(fails):
    @rule(ops.Sigmoid)
    def drop_sigmoid(node, build):
        return node.inputs[0] if node.name == "d2" else None

    @rule(ops.Tanh)
    def through_sigmoid(node, build):
        return build.Sub(build.Mul(build.Sigmoid(build.Mul(node.inputs[0], 2.0)), 2.0), 1.0)

    register_rules("drop", "", drop_sigmoid)
    register_rules("expand", "", through_sigmoid)
    assert "pass 'drop', at rewrite 7: rule drop_sigmoid" in fails("--passes", "drop,expand,drop")


def test_a_pass_whose_model_does_not_run_is_found(fails):
    @rule(ops.Tanh)
    def gather_beyond(node, build):
        x = node.inputs[0]
        ids = build.Cast(build.Add(build.Abs(x), 99.0), to=INT64)
        return build.reduce("sum", build.Gather(x, ids, axis=1), [0], keep=False)

    register_rules("overrun", "", gather_beyond)
    said = fails("--passes", "prune,overrun,prune", target="out.onnx")
    assert "pass 'overrun', at rewrite 1: rule gather_beyond on Tanh node 'd0'" in said


def test_keras_finds_a_wrong_layer_rule_and_no_pass_is_blamed(tmp_path):
    layers = [dense("before", 4, 4, "tanh"), layer("ReLU", "odd"), dense("after", 4, 3, "tanh")]
    write_sequential(tmp_path / "model.h5", (4,), layers)
    (tmp_path / "wrong.py").write_text(WRONG_LAYER)
    # In a process of its own, since the rule would stay registered.
    command = [sys.executable, "-m", "nnconv", "model.h5", "out.param", "--verify"]
    done = subprocess.run(
        [*command, "--plugin", "wrong.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "no optional pass is the cause" in done.stderr
    assert "diverges is 'odd'" in done.stderr
    assert not list(tmp_path.glob("out.*"))


def test_debug_prints_the_table_and_the_top_five(tmp_path, capsys):
    source = write_classifier(tmp_path / "model.h5")
    assert main(["-i", str(source), "-d", "--no-framework"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"layer .*cosine\n'conv' ", printed)
    assert len(re.findall(r"top of 'dense'.*(?:\d: [\d.e-]+(?:, |\n)){5}", printed)) == 2
