"""Files in Keras 1's form, written from the weights of a Keras 2 model that is the reference."""

import json

import h5py
import numpy as np
import pytest

import nnconv
from nnconv.formats.keras.model.architecture import parse_architecture
from tests.support.keras_models import chain, random_inputs, run_keras, seed_weights
from tests.support.runtimes import assert_close, run_converted

PENALTIES = dict.fromkeys(["W_regularizer", "b_regularizer", "activity_regularizer"])
KERNEL = {"init": "glorot_uniform", "bias": True, "W_constraint": None, "b_constraint": None}
KERNEL |= PENALTIES | {"activation": "tanh"}


def entry(kind, name, shape=None, **config):
    first = {"batch_input_shape": [None, *shape], "input_dtype": "float32"} if shape else {}
    return {"class_name": kind, "config": {"name": name, "trainable": True, **first, **config}}


def convolution(shape, ordering, mode="valid", stride=1):
    window = {"nb_row": 3, "nb_col": 3, "subsample": [stride, stride], "border_mode": mode}
    return entry("Convolution2D", "c", shape, nb_filter=3, dim_ordering=ordering, **window | KERNEL)


def convert(folder, entries, weights, suffix="", **options):
    """`weights` has a list of arrays for each layer. TensorFlow's names end in ":0"."""
    with h5py.File(folder / "model.h5", "w") as file:
        file.attrs["keras_version"] = np.bytes_("1.2.2")
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": entries})
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = np.array(list(weights), "S")
        for layer, arrays in weights.items():
            names = [f"{layer}_{index}{suffix}" for index in range(len(arrays))]
            root.create_group(layer).attrs["weight_names"] = np.array(names, "S")
            root[layer].update(zip(names, arrays))
    return nnconv.convert(folder / "model.h5", folder / "model.param", **options)


def seeded(model):
    seed_weights(model)
    return model.get_weights()


def agree(model, report, axes=None):
    inputs = random_inputs(model)
    expected = run_keras(model, inputs)
    if axes:
        inputs, expected = ([x.transpose(axes) for x in arrays] for arrays in (inputs, expected))
    assert_close(run_converted(report, inputs), expected)


@pytest.mark.parametrize("ordering", ["tf", "th"])
@pytest.mark.parametrize(
    ("suffix", "backend", "is_flipped"),
    [(":0", None, False), ("", None, True), ("", "tensorflow", False), (":0", "theano", True)],
)
def test_images(keras2, tmp_path, ordering, suffix, backend, is_flipped):
    layers = keras2.layers
    stack = layers.Conv2D(3, 3, activation="tanh"), layers.BatchNormalization()
    model = chain(keras2, (8, 6, 3), *stack, layers.MaxPooling2D())
    kernel, bias, *statistics = seeded(model)  # running_std holds the variance
    kernel = kernel[::-1, ::-1] if is_flipped else kernel
    is_first = ordering == "th"
    norm = {"mode": 0, "epsilon": 1e-3, "momentum": 0.99, "axis": 1 if is_first else -1}
    pool = {"pool_size": [2, 2], "strides": [2, 2], "border_mode": "valid"}
    entries = [
        convolution((3, 8, 6) if is_first else (8, 6, 3), ordering),
        entry("BatchNormalization", "n", gamma_regularizer=None, beta_regularizer=None, **norm),
        entry("Dropout", "d", p=0.5),
        entry("MaxPooling2D", "p", dim_ordering=ordering, **pool),
    ]
    weights = {"c": [kernel.transpose(3, 2, 0, 1) if is_first else kernel, bias], "n": statistics}
    report = convert(tmp_path, entries, weights, suffix, keras_backend=backend)
    agree(model, report, (0, 3, 1, 2) if is_first else None)
    assert any("--keras-backend" in note for note in report.notes) == (backend is None)


def test_theano_centres_strided_windows(keras2, tmp_path):
    layers = keras2.layers
    model = chain(
        keras2, (8, 6, 2), layers.ZeroPadding2D(), layers.Conv2D(3, 3, 2, activation="tanh")
    )
    kernel, bias = seeded(model)
    entries = [convolution((8, 6, 2), "tf", "same", stride=2)]
    agree(model, convert(tmp_path, entries, {"c": [kernel[::-1, ::-1], bias]}))


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (3, 2, 0, 1)])
def test_convolution_1d(keras2, tmp_path, axes):
    model = chain(keras2, (7, 2), keras2.layers.Conv1D(4, 3, activation="tanh"))
    kernel, bias = seeded(model)
    window = {"filter_length": 3, "subsample_length": 1, "border_mode": "valid"}
    entries = [entry("Convolution1D", "c", (7, 2), nb_filter=4, input_dim=None, **window | KERNEL)]
    agree(model, convert(tmp_path, entries, {"c": [kernel[::-1, None].transpose(axes), bias]}))


@pytest.mark.parametrize(
    ("kind", "gates", "options"),
    [("LSTM", (0, 2, 1, 3), {}), ("GRU", (0, 1, 2), {"reset_after": False})],
)
def test_weights_stored_by_gate(keras2, tmp_path, kind, gates, options):
    layer = getattr(keras2.layers, kind)(3, recurrent_activation="hard_sigmoid", **options)
    model = chain(keras2, (4, 3), layer)
    parts = [np.split(weight, len(gates), -1) for weight in seeded(model)]
    config = {"output_dim": 3, "activation": "tanh", "inner_activation": "hard_sigmoid"}
    config |= {"inner_init": "orthogonal", "consume_less": "cpu", "U_regularizer": None}
    config |= {"dropout_W": 0.1, "dropout_U": 0.1, "return_sequences": False, "input_dim": 3}
    weights = {"r": [part[gate] for gate in gates for part in parts]}
    agree(model, convert(tmp_path, [entry(kind, "r", (4, 3), **config)], weights))


@pytest.mark.parametrize(
    ("mode", "kind"), [("sum", "Add"), ("mul", "Multiply"), ("concat", "Concatenate")]
)
def test_merge_of_sequentials(keras2, tmp_path, mode, kind):
    inputs = [keras2.Input((4,)) for _ in "ab"]
    denses = {name: keras2.layers.Dense(3, "tanh") for name in "ab"}
    merged = getattr(keras2.layers, kind)()([d(x) for d, x in zip(denses.values(), inputs)])
    seed_weights(model := keras2.Model(inputs, merged))
    branches = [
        {"class_name": "Sequential", "config": [entry("Dense", n, (4,), output_dim=3, **KERNEL)]}
        for n in denses
    ]
    merge = entry("Merge", "m", layers=branches, mode=mode, mode_type="raw", concat_axis=-1)
    weights = {name: dense.get_weights() for name, dense in denses.items()}
    agree(model, convert(tmp_path, [merge], weights))


def test_statistics_of_the_batch_are_refused(tmp_path):
    entries = [entry("BatchNormalization", "norm", (3,), mode=2, axis=-1, epsilon=1e-3)]
    with pytest.raises(nnconv.UnsupportedError, match=r"(?s)'norm'.*mode"):
        convert(tmp_path, entries, {"norm": [np.ones(3, "f")] * 4})


def test_a_batch_norm_of_unknown_age_is_refused():
    config = {"name": "norm", "mode": 0, "batch_input_shape": [None, 3], "input_dtype": "float32"}
    text = json.dumps(
        {
            "class_name": "Sequential",
            "config": [{"class_name": "BatchNormalization", "config": config}],
        }
    )
    assert parse_architecture(text, "1.2.2").generation == 1
    for version in (None, "1.0.3"):
        with pytest.raises(nnconv.UnsupportedError, match=r"'norm'.*standard deviation"):
            parse_architecture(text, version)
