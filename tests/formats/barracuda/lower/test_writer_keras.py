"""Keras models written to .nn, read back and run."""

import pytest

import nnconv
from nnconv.formats.barracuda.file.records import parse
from nnconv.tensor import MappedFile
from tests.support.keras_models import check, keras2, save_model
from tests.support.random_keras import check_case, random_case


def written(model, folder, **options):
    nnconv.convert(save_model(model, folder / "model.h5"), folder / "model.nn", **options)
    return parse(MappedFile(folder / "model.nn"))


def test_an_ordinary_network_has_no_transposes(tmp_path):
    keras = keras2()
    layers, image = keras.layers, keras.Input((9, 12, 3))
    x = layers.Conv2D(4, 3, strides=2, padding="same", activation="relu")(image)
    y = layers.BatchNormalization()(layers.SeparableConv2D(4, 3, padding="same")(x))
    x = layers.UpSampling2D()(layers.MaxPool2D()(layers.Concatenate()([x, x + y])))
    model = keras.Model(image, layers.Dense(3, "softmax")(layers.Flatten()(x)))
    check(model, target=".nn")
    assert "Transpose" not in [layer.kind for layer in written(model, tmp_path).layers]


def test_recurrent_layers_are_expanded():
    keras = keras2()
    layers = [keras.layers.GRU(3, return_sequences=True), keras.layers.LSTM(2)]
    check(keras.Sequential([keras.Input((4, 3)), *layers]), target=".nn")


def test_state_becomes_memories(tmp_path):
    keras = keras2()
    steps = keras.Input((1, 3), batch_size=1)
    file = written(keras.Model(steps, keras.layers.LSTM(2, stateful=True)(steps)), tmp_path)
    assert (len(file.inputs), len(file.outputs)) == (1, 1)
    assert [memory.shape for memory in file.memories] == [(1, 1, 1, 2)] * 2
    assert {memory.output for memory in file.memories} <= {layer.name for layer in file.layers}


@pytest.mark.parametrize("seed", range(8))
def test_random_models_are_right_or_refused(seed):
    try:
        check_case(random_case(seed), target=".nn")
    except nnconv.UnsupportedError as error:
        assert any(excuse in str(error) for excuse in ("--input-shape", "3-D", "separate axes"))
