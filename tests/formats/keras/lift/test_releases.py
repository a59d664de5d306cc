"""Meanings that drifted. A file that names an old release must act as that release did.

Each case gives the saved outputs and, from the same layers, what the old release computed.
"""

import json
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import tensorflow as tf

import nnconv
from tests.support import handmade_h5
from tests.support.keras_models import (
    chain,
    check,
    keras2,
    keras3,
    run_keras,
    save_model,
    seed_weights,
)
from tests.support.runtimes import assert_close, run_converted

KEPT = np.array([[0, 1, 0, 1, 1, 0]], bool)
STEPS = np.random.default_rng(0).normal(size=(1, 6, 6)).astype("f") * KEPT[..., None]
CASES = {}


def saved_by(version):
    return lambda case: CASES.setdefault(case.__name__, (version, case))


def save_as(model, folder, version):
    if version < "3":
        with h5py.File(path := save_model(model, folder / "m.h5"), "r+") as file:
            file.attrs["keras_version"] = version
        return path
    with zipfile.ZipFile(save_model(model, folder / "m.keras")) as archive:
        archive.extractall(folder / "m")
    (folder / "m/metadata.json").write_text(json.dumps({"keras_version": version}))
    return folder / "m"


@saved_by("2.2.4")
def bilinear_upsampling(layers, x):
    image = x[..., None]
    then = tf.compat.v1.image.resize_bilinear(image, (12, 18))
    return layers.UpSampling2D((2, 3), interpolation="bilinear")(image), then


@saved_by("2.2.4-tf")
def dot_of_four_axes(layers, x):
    x = layers.Reshape((2, 6, 3))(x)
    return layers.Dot(3)([x, x]), tf.matmul(x, x, transpose_b=True)


@saved_by("2.3.1")
def bidirectional_at_masked_steps(layers, x):
    both, x = layers.Bidirectional(layers.GRU(2, return_sequences=True)), layers.Masking()(x)
    y = both(x)
    forward, backward = y[..., :2], y[..., 2:]
    held = [tf.gather(forward, [0, 1, 1, 3, 4, 4], axis=1)]
    return y, tf.concat([*held, tf.gather(backward, [1, 1, 3, 3, 4, 5], axis=1)], -1)


@saved_by("2.2.4")
def masked_first_step(layers, x):
    state = layers.Dense(2)(x[:, 1])
    y = layers.GRU(2, return_sequences=True)(layers.Masking()(x), initial_state=state)
    return y, tf.concat([state[:, None], y[:, 1:]], 1)


@saved_by("2.4.0")
def mask_after_relu(layers, x):
    pool, y = layers.GlobalAveragePooling1D(), layers.ReLU()(layers.Masking()(x))
    return pool(y), tf.reduce_mean(y, 1)


@saved_by("2.3.0-tf")
def softmax_of_masked_steps(layers, x):
    return layers.Softmax()(layers.Masking()(x)), tf.nn.softmax(x)


@saved_by("2.6.0")
def random_crop(layers, x):
    image = x[..., None]
    return layers.RandomCrop(2, 4)(image), tf.image.resize(image, (4, 4))[:, 1:3]


@saved_by("2.9.0")
def attention_to_masked_steps(layers, x):
    attend, masked = layers.MultiHeadAttention(2, 3), layers.Masking()(x)
    return attend(masked, masked), attend(x, x)


@saved_by("2.11.0")
def tiny_epsilon(layers, x):
    fixed = {"center": False, "scale": False, "moving_variance_initializer": "zeros"}
    norm = layers.BatchNormalization(epsilon=1e-8, **fixed)
    return norm(x[..., None]), x[..., None] / 1.001e-5**0.5


@saved_by("3.3.3")
def masks_in_a_product(layers, x):
    pool, masked = layers.GlobalAveragePooling1D(), layers.Masking()(x)
    return pool(layers.Multiply()([masked, masked])), pool(x * x)


@saved_by("3.8.0")
def query_that_sees_nothing(layers, x):
    masked = layers.Masking()(x)
    _, weights = layers.MultiHeadAttention(2, 3)(masked, masked, return_attention_scores=True)
    return weights, weights + np.float32(~KEPT[..., None] / 6)


@saved_by("3.10.0")
def mask_given_to_an_earlier_layer(layers, x):
    y = layers.BatchNormalization()(x, mask=x[..., 0] > 0)
    return keras3().Sequential([layers.GlobalAveragePooling1D()])(y), keras3().ops.mean(y, 1)


@pytest.mark.parametrize("name", CASES)
def test_old_meaning(name, tmp_path):
    version, case = CASES[name]
    keras = keras2() if version < "3" else keras3()
    x = keras.Input(STEPS.shape[1:])
    saved, then = (keras.Model(x, y) for y in case(keras.layers, x))
    if name != "tiny_epsilon":
        seed_weights(saved)
    report = nnconv.convert(save_as(saved, tmp_path, version), tmp_path / "m.param")
    assert_close(run_converted(report, [STEPS]), run_keras(then, [STEPS]))
    assert report.notes


@pytest.mark.parametrize(
    ("version", "make", "reason"),
    [
        ("3.15.0", lambda layers, x: layers.Activation("sparsemax")(x), "faulty threshold"),
        ("2.2.4", lambda layers, x: layers.Dot((3, 1))([x, x[:, 0]]), "no clear product"),
    ],
)
def test_faulty_release(version, make, reason, tmp_path):
    keras = keras2() if version < "3" else keras3()
    model = chain(keras, (3, 3, 3), lambda x: make(keras.layers, x))
    with pytest.raises(nnconv.UnsupportedError, match=reason):
        nnconv.convert(save_as(model, tmp_path, version), tmp_path / "m.param")


@pytest.mark.parametrize(("load", "suffix"), [(keras2, ".h5"), (keras3, ".keras")])
def test_masks_of_floats_and_statistics_of_a_middle_axis(load, suffix):
    keras = load()
    layers, x, mask = keras.layers, keras.Input((6, 6)), keras.Input((6,))
    outputs = [
        layers.GlobalAveragePooling1D()(x, mask=mask),
        layers.Softmax()(x, mask=mask),
        layers.Normalization(1, mean=[1, 2, 3, 4, 5, 6], variance=[2] * 6)(x[..., :2]),
    ]
    weights = np.array([[1, 0.7, 0, 0.2, 1, 0]], "f")
    check(keras.Model([x, mask], outputs), inputs=[STEPS, weights], suffix=suffix)


def test_mask_through_very_many_merges(tmp_path):
    layer = handmade_h5.layer
    merges = [layer("Concatenate", f"merge_{index}") for index in range(1000)]
    layers = [layer("Masking", "masking"), *merges, layer("GlobalAveragePooling1D", "pool")]
    source = handmade_h5.write_sequential(tmp_path / "m.h5", STEPS.shape[1:], layers)
    report = nnconv.convert(source, tmp_path / "m.param")
    assert_close(run_converted(report, [STEPS]), [STEPS[KEPT].mean(0)[None]])


def test_plain_model_loads_only_the_common_rules(tmp_path):
    source = handmade_h5.write_classifier(tmp_path / "m.h5")
    script = "import sys, nnconv; nnconv.convert(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, source, tmp_path / "m.param"]
    loaded = subprocess.check_output(command, text=True).split()
    assert "nnconv.formats.keras.lift.rules.pooling" in loaded
    assert "nnconv.formats.keras.lift.rules.attention" not in loaded


@pytest.mark.parametrize("name", ["resize", "resize_images", "resize_bilinear"])
def test_the_resizes_of_tensorflow_1(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tf.image, name, getattr(tf.compat.v1.image, name), raising=False)
    function = eval(f"lambda x: tf.image.{name}(x, (7, 4))")
    model = chain(keras2(), (3, 5, 2), keras2().layers.Lambda(function))
    report = nnconv.convert(save_as(model, tmp_path, "2.2.4"), tmp_path / "m.param")
    x = np.random.default_rng(0).normal(size=(1, 3, 5, 2)).astype("f")
    assert_close(run_converted(report, [x]), run_keras(model, [x]), 1e-4)
