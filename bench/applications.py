"""Saves Keras applications whose random weights still let the output depend on the input."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import tf_keras as keras

from bench.workspace import model_path


def seeded_weight(role: str, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    if role.endswith("kernel"):
        fan_in = np.prod(shape[: -2 if role == "depthwise_kernel" else -1])
        return random.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / fan_in))
    if role in ("gamma", "moving_variance"):
        return random.uniform(0.8, 1.2, shape).astype(np.float32)
    return random.normal(0, 0.1, shape).astype(np.float32)


def build(name: str) -> None:
    keras.backend.clear_session()
    random = np.random.default_rng(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    for weight in model.weights:
        role = weight.name.rpartition("/")[2].partition(":")[0]
        weight.assign(seeded_weight(role, tuple(weight.shape), random))

    # Two images of different contrast: noise alone looks all the same after a global pool.
    shape = [size or 224 for size in model.input_shape[1:]]
    inputs = random.uniform(-1, 1, (2, *shape)).astype(np.float32)
    inputs[1] *= np.linspace(0, 1.5, shape[0], dtype=np.float32)[:, None, None]

    # With no momentum, one training call sets each batch norm's statistics to what it sees.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(inputs, training=True)

    path = model_path(name, ".h5")
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    np.savez(model_path(name, ".npz"), inputs=inputs, outputs=model(inputs, training=False).numpy())


if __name__ == "__main__":
    for application in sys.argv[1:]:
        print(f"building {application}", flush=True)
        build(application)
