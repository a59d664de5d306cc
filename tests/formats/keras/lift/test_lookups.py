"""Layers with a vocabulary."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import nnconv
from tests.support.keras_models import check, keras2, keras3, seed_weights
from tests.support.runtimes import assert_close, run_converted

TEXTS = ["red green red", "blue caf\u00e9 red", "green"]


def text_model(keras, path, is_adapted=True, **options):
    layers = keras.layers
    words = None if is_adapted else ["red", "blue"]
    text = layers.TextVectorization(vocabulary=words, name="text", **options)
    if is_adapted:
        text.adapt(TEXTS)
    rest = [layers.Dense(2, name="head")]
    if "output_mode" not in options:
        rest[:0] = layers.Embedding(9, 4, mask_zero=True), layers.GlobalAveragePooling1D()
    model = keras.Sequential([keras.Input((1,), dtype="string"), text, *rest])
    for layer in rest:
        seed_weights(layer)
    model.save(path)
    return model, text


@pytest.mark.parametrize("target", [".param", ".onnx"])
@pytest.mark.parametrize("keras", [keras2, keras3])
@pytest.mark.parametrize("options", [{"output_sequence_length": 5}, {}, {"output_mode": "count"}])
def test_the_offered_cut_converts_the_rest(tmp_path, keras, options, target):
    import tensorflow as tf

    model, text = text_model(keras(), path := tmp_path / "m.keras", **options)
    with pytest.raises(nnconv.UnsupportedError, match="--inputs text") as refusal:
        nnconv.convert(path, tmp_path / f"m{target}")
    assert len(refusal.value.problems) == 1
    report = nnconv.convert(path, tmp_path / f"m{target}", inputs=["text"])
    sample = tf.constant([["Green, pink blue"]])
    assert_close(run_converted(report, [np.asarray(text(sample))]), [model(sample).numpy()], 1e-4)


@pytest.mark.parametrize(
    ("keras", "is_adapted", "is_unzipped"),
    [(keras2, True, False), (keras3, True, False), (keras3, False, False), (keras3, True, True)],
)
def test_the_vocabulary_is_written(tmp_path, keras, is_adapted, is_unzipped):
    _, text = text_model(keras(), path := tmp_path / "m.keras", is_adapted)
    if is_unzipped:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(path := tmp_path / "folder")
    for name, parse in ("v.txt", str.splitlines), ("v.json", json.loads):
        options = ["inspect", path, "--layer", "text", "--save", tmp_path / name]
        subprocess.run([sys.executable, "-m", "nnconv", *options], check=True)
        assert parse((tmp_path / name).read_text("utf-8")) == text.get_vocabulary()


@pytest.mark.parametrize("target", [".param", ".onnx"])
@pytest.mark.parametrize(
    ("keras", "options"),
    [
        (keras3, {}),
        (keras3, {"mask_token": 0, "num_oov_indices": 3}),
        (keras3, {"invert": True, "vocabulary": [12, 3, 40], "mask_token": 0}),
        (keras3, {"output_mode": "multi_hot", "mask_token": 0}),
        (keras3, {"output_mode": "count", "pad_to_max_tokens": True, "max_tokens": 8}),
        (keras3, {"output_mode": "one_hot", "vocabulary": np.array([12, 3, 40])}),
        (keras2, {"num_oov_indices": 2}),
        (keras2, {"output_mode": "multi_hot", "vocabulary": [12, 3, 40]}),
    ],
)
def test_integer_lookup(keras, options, target):
    lookup, x = keras().layers.IntegerLookup(**options), keras().Input((8,), dtype="int64")
    if "vocabulary" not in options:
        lookup.adapt(np.array([[12, 3, 3, 40]]))
    inputs = [np.array([[3, 0, 40, -1, 2, 12, -5, 3]])]
    check(keras().Model(x, lookup(x)), inputs=inputs, seed=None, suffix=".keras", target=target)


def test_a_text_model_is_inspected_and_edited(tmp_path):
    text_model(keras3(), path := tmp_path / "m.keras", output_sequence_length=5)

    def printed(*options):
        command = [sys.executable, "-m", "nnconv", *options]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert "[batch, 5, 4]" in printed("inspect", path)
    edits = "--inputs", "text", "--rename", "text=ids", "--batch", "2"
    assert "'ids': int64[2, 5]" in printed("edit", path, tmp_path / "m.onnx", *edits)
