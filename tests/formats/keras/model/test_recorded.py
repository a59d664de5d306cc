"""What a Keras 3 file shows only indirectly: by its shapes, its order of layers and its keys."""

import json
import zipfile
from collections import OrderedDict

import numpy as np
import pytest

import nnconv
from tests.support.keras_models import chain, check, keras3, random_inputs, run_keras, seed_weights
from tests.support.runtimes import assert_close, run_converted


def saved_with(model, folder, change):
    """A .keras file in which `change` has seen every object of the architecture."""
    seed_weights(model)
    model.save(folder / "first.keras")
    path = folder / "model.keras"
    with zipfile.ZipFile(folder / "first.keras") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name == "config.json":
                data = json.dumps(json.loads(data, object_hook=change))
            new.writestr(name, data)
    return path


def without(*keys):
    return lambda entry: {key: value for key, value in entry.items() if key not in keys}


def assert_converts(model, path, inputs=None):
    report, inputs = nnconv.convert(path, path.with_name("m.param")), inputs or random_inputs(model)
    assert_close(run_converted(report, inputs), run_keras(model, inputs), 1e-4)
    return report


@pytest.mark.parametrize("form", ["functional", "sequential", "nested"])
@pytest.mark.parametrize(
    ("padding", "window", "extra"),
    [("valid", 3, (1, 2)), ("same", 3, (0, 1)), ("same", 5, (0, 0)), ("valid", 2, None)],
)
def test_output_padding_that_was_not_saved(tmp_path, form, padding, window, extra):
    keras = keras3()
    up = keras.layers.Conv2DTranspose(3, window, (2, 3), padding, output_padding=extra)
    layers = [up, keras.layers.LeakyReLU(), keras.layers.Conv2D(2, 1)]
    if form == "nested":
        layers[:2] = [chain(keras, (4, 5, 2), *layers[:2])]
    if form == "sequential":
        model = keras.Sequential([keras.Input((4, 5, 2)), *layers])
    else:
        model = chain(keras, (4, 5, 2), *layers)
    assert_converts(model, saved_with(model, tmp_path, without("output_padding")))


def pooled():
    layers = keras3().layers
    return chain(keras3(), (7, 7, 2), layers.MaxPool2D(2, padding="same", name="p"), layers.ReLU())


def test_a_layer_that_contradicts_its_record_is_refused(tmp_path):
    path = saved_with(pooled(), tmp_path, without("padding"))
    with pytest.raises(nnconv.UnsupportedError, match=r"'p'.*3, 3, 2.*records.*4, 4, 2"):
        nnconv.convert(path, tmp_path / "m.param")


def test_shapes_that_keras_only_declares_are_no_check():
    layers = keras3().layers
    halves = layers.Activation("glu"), layers.Lambda(lambda x: x[:, :2], output_shape=(5,))
    for layer in halves:
        check(chain(keras3(), (4,), layer, layers.ReLU()), suffix=".keras")


def test_records_do_not_hold_for_another_input_size(tmp_path):
    def resize(entry):
        return entry | {"batch_shape": [None, 9, 9, 2]} if "batch_shape" in entry else entry

    report = nnconv.convert(saved_with(pooled(), tmp_path, resize), tmp_path / "m.param")
    assert run_converted(report, [np.ones((1, 9, 9, 2), "f")])[0].shape == (1, 5, 5, 2)


def test_a_sequential_may_reuse_a_layer_that_was_built_for_another_size():
    keras = keras3()
    conv = keras.layers.Conv2D(2, 3)
    conv(keras.Input((9, 9, 2)))
    check(keras.Sequential([keras.Input((5, 5, 2)), keras.layers.ReLU(), conv]), suffix=".keras")


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("kind", [dict, OrderedDict])
@pytest.mark.parametrize("is_sampled", [False, True])
def test_the_outputs_of_a_nested_model_keep_their_order(kind, is_sampled, suffix):
    keras = keras3()
    x, outer = keras.Input((4,)), keras.Input((4,))
    parts = kind(mu=keras.layers.Dense(3)(x), logvar=keras.layers.Dense(3)(x))
    if is_sampled:
        parts["z"] = keras.layers.Add()([*parts.values()])
    found = keras.Model(x, parts)(outer)
    y = keras.layers.Subtract()([found["mu"], found["logvar"]])
    check(keras.Model(outer, y), suffix=suffix)


@pytest.mark.parametrize(("kind", "names"), [(dict, ["a", "b"]), (OrderedDict, ["b", "a"])])
def test_the_outputs_of_a_model_keep_their_order(tmp_path, kind, names):
    keras = keras3()
    x = keras.Input((4,))
    model = keras.Model(x, kind((key, keras.layers.Dense(3, name=key)(x)) for key in "ba"))
    assert model.output_names == names
    model.save(tmp_path / "m.keras")
    assert [port.name for port in nnconv.load(tmp_path / "m.keras").output_ports] == names


def masked_weights(folder, change):
    layers = keras3().layers
    first = layers.LSTM(4, return_sequences=True)
    embedding = layers.Embedding(6, 3, mask_zero=True)
    model = keras3().Sequential([keras3().Input((5,)), embedding, first, layers.LSTM(2)])
    seed_weights(model)
    model.save_weights(folder / "m.weights.h5")
    (folder / "m.json").write_text(json.dumps(json.loads(model.to_json(), object_hook=change)))
    return model, folder / "m.weights.h5"


def test_weights_without_a_version_mean_what_the_newest_keras_does(tmp_path):
    report = assert_converts(*masked_weights(tmp_path, dict), [np.float32([[1, 4, 2, 0, 0]])])
    assert any("the newest that could have saved" in note for note in report.notes)


def test_an_older_architecture_keeps_its_mask(tmp_path):
    model, path = masked_weights(tmp_path, without("optional"))
    x = np.float32([[1, 4, 2]])
    for layer in model.layers:
        x = layer(x)
    report = nnconv.convert(path, tmp_path / "m.param")
    assert_close(run_converted(report, [np.float32([[1, 4, 2, 0, 0]])]), [np.asarray(x)], 1e-4)
