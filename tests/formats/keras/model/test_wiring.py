"""What passes into nested models and along a Sequential, and links that cannot be right."""

import json

import h5py
import numpy as np
import pytest

import nnconv
from tests.support.handmade_h5 import layer, write_classifier, write_sequential
from tests.support.keras_models import chain, check
from tests.support.runtimes import assert_close, run_converted

pytestmark = pytest.mark.filterwarnings("ignore")


def test_nested_model_fits_its_inputs(keras2):
    layers, x = keras2.layers, keras2.Input((4,))
    whole = keras2.Input((4,), dtype="int32")
    truncated = keras2.Model(whole, layers.Dense(2)(whole))(x)
    widened = chain(keras2, (4, 1), layers.Conv1D(2, 3))(x)
    narrowed = keras2.Sequential([layers.Softmax(input_shape=(4,))])(layers.Reshape((4, 1))(x))
    check(keras2.Model(x, [truncated, widened, narrowed]), target=".onnx")


def test_ids_pass_through_nested_models_of_other_types(keras2):
    whole, x = keras2.Input((4,), dtype="int32"), keras2.Input((4,), dtype="int32")
    inner = keras2.Model(whole, keras2.layers.Embedding(5, 3)(whole))
    check(keras2.Model(x, chain(keras2, (4,), inner)(x)))
    check(chain(keras2, (4,), inner), inputs=[np.float32([[0, 1.9, 4.2, 3]])])


def test_arguments_of_a_nested_model(keras2):
    x, mask = keras2.Input((3, 4)), keras2.Input((3,), dtype="int32")
    norm = keras2.layers.BatchNormalization()
    inner = chain(keras2, (3, 4), lambda y: norm(y, training=False), keras2.layers.SimpleRNN(2))
    y = inner(x, mask=mask > 2, training=True)
    check(keras2.Model([x, mask], y), target=".onnx")


def test_inputs_given_by_keyword(keras3):
    inner = chain(keras3, (4,), lambda x: keras3.layers.Dense(2)(inputs=x))
    check(chain(keras3, (4,), lambda x: inner(inputs=x)), suffix=".keras")


def test_sequential_hands_on_whole_structures(keras3):
    layers = keras3.layers
    x, q, p = keras3.Input((3, 4)), keras3.Input((3, 2), name="q"), keras3.Input((3, 2), name="p")
    named = keras3.Model(x, {"q": layers.Dense(2)(x), "p": layers.Dense(2)(x)})
    difference = keras3.Model([q, p], layers.Subtract()([q, p]))
    both = layers.Bidirectional(layers.SimpleRNN(2, return_state=True), merge_mode=None)
    check(keras3.Sequential([keras3.Input((3, 4)), named, difference, both]), suffix=".keras")


def test_link_that_an_inner_model_overwrote(keras2):
    x, (first, middle, last) = keras2.Input((4,)), [keras2.layers.Dense(4) for _ in "abc"]
    inner = keras2.Model(x, last(first(x)))
    with pytest.raises(nnconv.ModelError, match=f"never uses a result of layer '{middle.name}'"):
        check(keras2.Model(x, inner(last(middle(first(x))))))


def test_nesting_that_multiplies_is_refused(tmp_path):
    start = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 4]}}
    model = {"class_name": "ReLU", "config": {}}
    for depth in range(40):
        first = int(depth > 0)
        twice = model | {"name": "m", "inbound_nodes": [[["x", 0, 0]], [["m", first, 0]]]}
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [["m", first + 1, 0]]}
        model = {"class_name": "Functional", "config": {"layers": [start, twice], **ends}}
    with h5py.File(source := write_classifier(tmp_path / "model.h5"), "a") as file:
        file.attrs["model_config"] = json.dumps(model)
    with pytest.raises(nnconv.UnsupportedError, match="more than 1000000"):
        nnconv.load(source)


def test_release_is_that_of_the_architecture(tmp_path):
    source = write_sequential(tmp_path / "model.h5", (4,), [layer("ReLU", "relu")], False)
    start = {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 4]}}
    for stated, release in [
        ({}, None),
        ({"keras_version": "3.4.1"}, "3.4.1"),
        ({"keras_version": "0.1.7"}, "3.0 (Keras Core 0.1.7)"),
    ]:
        config = {"name": "model", "layers": [start, layer("ReLU", "relu")[0]]}
        (tmp_path / "model.json").write_text(json.dumps(config | stated))
        assert nnconv.load(source).info.metadata.get("keras_version") == release


def test_list_from_a_lambda_in_a_sequential_is_refused(keras3):
    pair = keras3.layers.Lambda(lambda x: [x, x * 2], output_shape=[(4,), (4,)])
    model = keras3.Sequential([keras3.Input((4,)), pair, keras3.layers.Add()])
    with pytest.raises(nnconv.UnsupportedError, match="gives 2 tensors inside a Sequential"):
        check(model, suffix=".keras")


def test_operations_stored_without_their_names(keras3, tmp_path):
    model = chain(keras3, (3, 4), lambda x: keras3.ops.mean(x, axis=1))
    model.save(source := tmp_path / "model.h5")
    with h5py.File(source, "a") as file:
        stored = json.loads(file.attrs["model_config"])
        del stored["config"]["layers"][1]["config"]["name"]
        file.attrs["model_config"] = json.dumps(stored)
    x = np.arange(12, dtype=np.float32).reshape(1, 3, 4)
    assert_close(run_converted(nnconv.convert(source, tmp_path / "a.onnx"), [x]), [x.mean(1)])


def test_empty_stack_of_cells(tmp_path):
    cell = {"class_name": "StackedRNNCells", "config": {"cells": []}}
    source = write_sequential(tmp_path / "a.h5", (3, 4), [layer("RNN", "rnn", cell=cell)])
    with pytest.raises(nnconv.ModelError, match="stack of cells is empty"):
        nnconv.convert(source, tmp_path / "a.param")
