"""Small Keras 2 .h5 files, written with h5py alone."""

import json

import h5py
import numpy as np


def layer(kind, name, weights=None, **config):
    """`weights` maps each weight's name to its values, in Keras's order."""
    return {"class_name": kind, "config": {"name": name, **config}}, weights or {}


def write_sequential(path, input_shape, layers, architecture=True):
    """The input is called "image". Without the architecture, it is a file of weights only."""
    first = layer("InputLayer", "image", batch_input_shape=[None, *input_shape], dtype="float32")
    config = {"name": "model", "layers": [entry for entry, _ in [first, *layers]]}
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version="2.15.0", backend="tensorflow")
        if architecture:
            file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": config})
        root = file.create_group("model_weights") if architecture else file
        root.attrs["layer_names"] = [entry["config"]["name"] for entry, _ in layers]
        for entry, weights in layers:
            name = entry["config"]["name"]
            group = root.create_group(name)
            group.attrs["weight_names"] = [f"{name}/{role}:0" for role in weights]
            for role, values in weights.items():
                group[f"{name}/{role}:0"] = np.asarray(values, np.float32)
    return path


def classifier_layers(gain=1.0):
    """Layers for images of three channels. `gain` scales the last kernel."""
    rng = np.random.default_rng(0)
    conv = {"kernel": rng.normal(size=(3, 2, 3, 4)), "bias": rng.normal(size=4)}
    norm = {
        role: rng.random(4) + 0.5 for role in ("gamma", "beta", "moving_mean", "moving_variance")
    }
    dense = {"kernel": rng.normal(size=(4, 5)) * gain, "bias": rng.normal(size=5)}
    return [
        layer(
            "Conv2D", "conv", conv, filters=4, kernel_size=[3, 2], strides=[1, 1], padding="same"
        ),
        layer("BatchNormalization", "norm", norm, axis=[3], epsilon=0.001),
        layer("Activation", "relu", activation="relu"),
        layer("Dropout", "dropout", rate=0.5),
        layer("GlobalAveragePooling2D", "pool"),
        layer("Dense", "dense", dense, units=5, activation="softmax"),
    ]


def write_classifier(path, input_shape=(6, 8, 3), gain=1.0):
    return write_sequential(path, input_shape, classifier_layers(gain))
