import json
import re
from pathlib import Path

import onnx
import pytest

import nnconv
from nnconv import ops
from nnconv.ir.verifier import verify
from nnconv.testing import check_passes, count_ops
from tests.support.onnx_models import model, weights

CONVS = model(
    "(float[1,3,6,6] x) => (y) { n = Neg(x) c = Conv(n, w, b) r = Relu(c) y = Conv(r, v) }",
    w=weights(4, 3, 3, 3),
    b=weights(4),
    v=weights(2, 4, 1, 1),
)
SWISH = model("(float[1,8] x) => (y) { s = Sigmoid(x) y = Mul(x, s) }")


def neg_into_conv(conv, build):
    y, weight, bias = conv.inputs
    if y.op is not ops.Neg or not y.has_one_use:
        return None
    return build.like(conv, y.producer.inputs[0], weight.const.scaled(-1), bias)


def optimized(source, *passes, target="ncnn"):
    return nnconv.optimize(nnconv.load(source), passes, target)


def test_a_rule_rewrites_a_layer_under_its_activation():
    rule = nnconv.rule(ops.Conv, fused=True)(neg_into_conv)
    graph = check_passes(CONVS, ["fuse", rule])
    assert count_ops(graph) == {"Conv": 2, "Relu": 1}
    assert [node.name for node in graph if node.op is ops.Activated] == ["c"]
    assert graph.info.rewrite_counts[-1] == ("neg-into-conv", 1)
    assert not graph.info.notes


def test_a_rule_sees_the_graph_as_if_unfused_and_declining_changes_nothing():
    seen = {}

    @nnconv.rule(ops.Conv, ops.Relu, fused=True)
    def look(node, build):
        x, y = node.inputs[0], node.output
        seen[node.op, y.shape[1]] = [[user.op for user in v.users] for v in (x, y)]

    graph = optimized(CONVS, "fuse", look)
    assert seen[ops.Conv, 4] == [[ops.Conv], [ops.Relu]]
    assert seen[ops.Relu, 4] == [[ops.Relu], [ops.Conv]]
    assert graph.info.notes == ["pass 'look' changed nothing"]
    graph.info.notes.clear()
    assert str(graph) == str(optimized(CONVS, "fuse"))


def test_the_activation_stays_outside_a_result_that_is_no_layer():
    @nnconv.rule(ops.Conv, fused=True)
    def bias_apart(conv, build):
        x, weight, bias = conv.inputs
        if not (b := bias.const.numpy()).any():
            return None
        return build.Add(build.like(conv, x, weight, b * 0), b.reshape(-1, 1, 1))

    graph = check_passes(CONVS, ["fuse", bias_apart])
    assert count_ops(graph) == {"Neg": 1, "Conv": 2, "Add": 1, "Relu": 1}


def test_a_fused_activation_can_be_replaced():
    @nnconv.rule(ops.Relu, fused=True)
    def capped(node, build):
        return build.Clip(*node.inputs, low=0.0, high=1000.0)

    (fused,) = [n for n in check_passes(CONVS, ["fuse", capped]) if n.op is ops.Activated]
    assert fused.attrs["activation"].op is ops.Clip


def test_the_limit_on_rewrites_leaves_a_whole_graph():
    rule = nnconv.rule(ops.Conv, fused=True)(neg_into_conv)
    graph = nnconv.optimize(optimized(CONVS, "fuse"), rule, max_rewrites=0)
    verify(graph)
    assert count_ops(graph)["Neg"] == 1


def test_a_rule_that_fusion_blinds_is_told_so():
    notes = optimized(CONVS, "fuse", nnconv.rule(ops.Conv)(neg_into_conv)).info.notes
    assert "changed nothing" in notes[0]
    assert "@rule(ops.Conv, fused=True)" in notes[1]


def test_a_composite_that_the_target_lacks_is_formed_on_request():
    @nnconv.rule(ops.Swish)
    def harden(node, build):
        return build.HardSwish(*node.inputs)

    notes = optimized(SWISH, "default", harden, target="onnx").info.notes
    assert "`composites:also=Swish`" in notes[-1]
    graph = optimized(SWISH, "composites:also=Swish", harden, target="onnx")
    assert count_ops(graph) == {"HardSwish": 1}
    assert not graph.can_run(ops.Swish)
    assert count_ops(check_passes(SWISH, "composites:also=Swish", "onnx")) == {"Swish": 1}
    with pytest.raises(nnconv.PassError, match="does not recognise 'Relu'"):
        optimized(SWISH, "composites:also=Relu")


def test_rewrites_are_counted_for_each_pass(command):
    onnx.save(CONVS, "in.onnx")
    passes = ["--passes", "layout,fuse-activation,fuse-activation"]
    printed = command("in.onnx", "out.param", *passes, "--time-passes", "--report", "r.json")
    counts = [("layout", 0), ("fuse-activation", 1), ("fuse-activation", 0)]
    found = re.findall(r"ms  (\S+) +(\d+) rewrites", printed)
    assert [(name, int(count)) for name, count in found] == [*counts, ("total", 1)]
    report = json.loads(Path("r.json").read_text())
    assert [(entry["pass"], entry["count"]) for entry in report["rewrites"]] == counts
