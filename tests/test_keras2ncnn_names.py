"""`nnconv -i M.h5 -o DIR` names the input and output blobs as keras2ncnn itself does."""

import json
import sys

import h5py
import pytest
from keras2ncnn.keras2ncnn import main as keras2ncnn

from nnconv.cli import main as nnconv
from tests.support.keras_models import chain, save_model

IMAGE = (6, 5, 3)


def pooled(k, *layers):
    return [k.layers.GlobalAveragePooling2D(), *layers]


def dense(activation):
    return lambda k: pooled(k, k.layers.Dense(4, activation))


def conv(activation):
    return lambda k: [k.layers.Conv2D(4, 3, activation=activation)]


def activation(name):
    return lambda k: [k.layers.Conv2D(4, 3), k.layers.Activation(name)]


def backbone(k):
    return chain(k, IMAGE, k.layers.Conv2D(3, 1), k.layers.ReLU())


def head(k):
    return chain(k, IMAGE, *dense("softmax")(k))


STACKS = {
    **{
        f"dense-{name}": dense(name)
        for name in ("softmax", "tanh", "hard_sigmoid", "sigmoid", "relu", "linear")
    },
    **{f"conv-{name}": conv(name) for name in ("softmax", "sigmoid", "relu")},
    **{f"activation-{name}": activation(name) for name in ("softmax", "relu", "hard_sigmoid")},
    "relu6": lambda k: [k.layers.Conv2D(4, 3), k.layers.ReLU(6.0)],
    "separable": lambda k: [k.layers.SeparableConv2D(4, 3)],
    "flatten": lambda k: [k.layers.Conv2D(4, 3), k.layers.Flatten()],
    "dropout": lambda k: pooled(k, k.layers.Dense(4), k.layers.Dropout(0.5)),
    "softmax-dropout": lambda k: [*dense("softmax")(k), k.layers.Dropout(0.5)],
    "dropout-first": lambda k: [k.layers.Dropout(0.5), k.layers.Conv2D(4, 3)],
    "average-pool-reshape": lambda k: pooled(k, k.layers.Reshape((1, 1, 3))),
    "pool-reshape-dropout": lambda k: pooled(k, k.layers.Reshape((3,)), k.layers.Dropout(0.5)),
    "max-pool-reshape": lambda k: [k.layers.GlobalMaxPooling2D(), k.layers.Reshape((1, 1, 3))],
    "nested-last": lambda k: [k.layers.Conv2D(3, 1), head(k)],
}


def end_blobs(param):
    """The blobs that Input layers make, and those that no layer takes."""
    inputs, made, taken = set(), set(), set()
    for line in param.read_text().splitlines()[2:]:
        kind, _, takes, makes, *words = line.split()
        taken.update(words[: int(takes)])
        (inputs if kind == "Input" else made).update(words[int(takes) :][: int(makes)])
    return inputs, made - taken


@pytest.fixture
def assert_same_names(tmp_path, monkeypatch):
    def compare(source):
        ours, theirs = tmp_path / "ours", tmp_path / "theirs"
        ours.mkdir()
        theirs.mkdir()
        monkeypatch.setattr(sys, "argv", ["keras2ncnn", "-i", str(source), "-o", str(theirs)])
        keras2ncnn()
        assert nnconv(["-i", str(source), "-o", str(ours)]) == 0
        assert {file.name for file in ours.iterdir()} == {file.name for file in theirs.iterdir()}
        expected = end_blobs(theirs / "model.param")
        assert all(expected)
        assert end_blobs(ours / "model.param") == expected

    return compare


@pytest.fixture
def source(tmp_path):
    return tmp_path / "model.h5"


@pytest.mark.parametrize("stack", STACKS)
def test_functional(keras2, source, assert_same_names, stack):
    assert_same_names(save_model(chain(keras2, IMAGE, *STACKS[stack](keras2)), source))


@pytest.mark.parametrize("stack", STACKS)
def test_sequential(keras2, source, assert_same_names, stack):
    model = keras2.Sequential(STACKS[stack](keras2))
    model.build((None, *IMAGE))
    assert_same_names(save_model(model, source))


def test_sequential_that_starts_with_a_model(keras2, source, assert_same_names):
    model = keras2.Sequential([backbone(keras2), *dense("softmax")(keras2)])
    assert_same_names(save_model(model, source))


def test_sequential_with_no_stored_input_layer(keras2, source, assert_same_names):
    """Keras before 2.4 kept the input's shape on the first layer alone."""
    first = keras2.layers.Conv2D(4, 3, input_shape=IMAGE)
    save_model(keras2.Sequential([first, *dense("softmax")(keras2)]), source)
    with h5py.File(source, "r+") as file:
        model = json.loads(file.attrs["model_config"])
        assert model["config"]["layers"].pop(0)["class_name"] == "InputLayer"
        file.attrs["model_config"] = json.dumps(model)
    assert_same_names(source)


def test_several_outputs(keras2, source, assert_same_names):
    """With one input only, because keras2ncnn wires a second one to the first."""
    image = keras2.Input(IMAGE)
    features = keras2.layers.GlobalAveragePooling2D()(image)
    outputs = [keras2.layers.Dense(4, name)(features) for name in ("softmax", "tanh", "relu")]
    assert_same_names(save_model(keras2.Model(image, outputs), source))
