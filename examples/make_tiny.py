"""Writes tiny.h5, a small Keras 2 image classifier with seeded, untrained weights."""

from pathlib import Path

import tf_keras as keras
from tf_keras import layers

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((32, 32, 3), name="image"),
        layers.Conv2D(8, 3, strides=2, padding="same", use_bias=False, name="conv"),
        layers.BatchNormalization(moving_mean_initializer="random_normal", name="norm"),
        layers.ReLU(name="relu"),
        layers.GlobalAveragePooling2D(name="pool"),
        layers.Dropout(0.2, name="dropout"),
        layers.Dense(10, activation="softmax", name="probs"),
    ],
    name="tiny",
)
model.save(Path(__file__).with_name("tiny.h5"))
