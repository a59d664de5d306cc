"""Edits of .param and .nn sources, against the same edit of the Keras model that they came from."""

from pathlib import Path

import numpy as np
import pytest

import nnconv
from tests.support.handmade_h5 import write_classifier
from tests.support.runtimes import assert_close, run_converted

TARGETS = pytest.mark.parametrize("target", [".param", ".onnx", ".nn"])
IMAGE = np.random.default_rng(0).normal(size=(1, 6, 8, 3)).astype(np.float32)
PLANES = IMAGE.transpose(0, 3, 1, 2)


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classifier("model.h5")
    nnconv.convert("model.h5", "model.param", passes="none")
    nnconv.convert("model.h5", "half.param", passes="none", fp16=True)
    nnconv.convert("model.h5", "model.nn", passes="none")


def written(source, target, *edits):
    edited = nnconv.apply_edits(nnconv.load(source), edits)
    return nnconv.convert(edited, Path.cwd() / f"edited{target}", passes="none")


def result(source, target, x, *edits):
    return [y.ravel() for y in run_converted(written(source, target, *edits), [x])]


def setting(node, name, value):
    return {"op": "set_attribute", "node": node, "name": name, "value": value}


def weight(name, values):
    return {"op": "set_weight", "name": name, "values": values.tolist()}


@TARGETS
@pytest.mark.parametrize("source", ["model.param", "half.param"])
def test_an_ncnn_weight(source, target):
    kernel = np.random.default_rng(1).normal(size=(4, 5)) / 4
    expected = result("model.h5", ".onnx", IMAGE, weight("dense/kernel", kernel))
    assert_close(result(source, target, PLANES, weight("dense.weight", kernel.T)), expected, 5e-3)


@TARGETS
def test_an_attribute(target):
    expected = result("model.h5", ".onnx", IMAGE, setting("conv", "strides", [1, 2]))
    edits = [setting("conv", "3", 2), setting("conv", "15", 0)]
    assert_close(result("model.param", target, PLANES, *edits), expected)
    edits = [setting("conv", "stride_w", 2), setting("conv", "pad_right", 0)]
    assert_close(result("model.param", target, PLANES, *edits), expected)
    edits = [setting("conv:0", "stride", [2, 1])]
    assert_close(result("model.nn", target, IMAGE, *edits), expected)


@TARGETS
@pytest.mark.parametrize(("source", "x"), [("model.param", PLANES), ("model.nn", IMAGE)])
def test_an_added_node_and_a_rename(source, x, target):
    edits = [
        {"op": "add_node", "name": "minus", "type": "Neg", "inputs": ["dense"], "splice": True},
        {"op": "rename", "old": "dense", "new": "y"},
    ]
    assert written(source, target, *edits).outputs[0].name == "y"
    assert_close(result(source, target, x, *edits), [-result("model.h5", ".onnx", IMAGE)[0]])


def test_an_ncnn_input_shape_is_written():
    written("model.param", ".param", {"op": "input_shape", "name": "image", "shape": [1, 3, 9, 7]})
    assert nnconv.load("edited.param").inputs[0].shape == (1, 3, 9, 7)


@pytest.mark.parametrize(
    ("source", "edit", "reason"),
    [
        ("model.param", weight("dense.bias", np.ones(4)), "call for arrays"),
        ("model.param", setting("conv", "5", 0), "call for arrays"),
        ("model.param", setting("conv", "stride", 2), "numbered from 0 to 31"),
        ("model.param", setting("conv", "3", {}), "cannot be"),
        ("model.nn", setting("conv:0", "axis", 2), "has no effect"),
        ("model.nn", setting("conv:0", "stride", "big"), "whole numbers"),
        ("model.h5", setting("conv", "strides", [10**30, 1]), "'value' cannot be"),
        ("model.h5", setting("conv", "padding", ["\ud800"]), "'value' cannot be"),
    ],
)
def test_refusals(source, edit, reason):
    with pytest.raises(nnconv.EditError, match=f"^{source}: .*{reason}"):
        written(source, ".param", edit)


def test_a_weight_stays_a_weight_between_edits():
    negate = {"op": "add_node", "name": "n", "type": "Neg", "inputs": ["conv/bias"], "splice": True}
    with pytest.raises(nnconv.EditError, match=r"edit 1 .* must stay a weight"):
        written("model.h5", ".param", negate, {"op": "extract", "inputs": ["relu"]})


def test_a_cut_may_remove_the_gap_of_a_deleted_layer():
    gap = {"op": "delete", "node": "relu", "mode": "alone"}
    report = written("model.param", ".param", gap, {"op": "extract", "inputs": ["pool"]})
    assert "Convolution" not in report.layer_counts
