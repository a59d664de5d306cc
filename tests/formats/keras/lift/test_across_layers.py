"""What one layer or nested model does to the masks, calls and weights of another."""

import numpy as np
import pytest

import nnconv
from nnconv.formats.keras.extension import LAYER_RULES
from tests.support.keras_models import chain, check, keras2, keras3

SUFFIXES = (".h5", ".keras")


@pytest.mark.parametrize("kind", ["GlobalAveragePooling1D", "LSTM", "Softmax", "Dense"])
@pytest.mark.parametrize("through_dropout", [False, True])
def test_masks_after_attention(kind, through_dropout):
    keras = keras3()
    layers = keras.layers
    ids = keras.Input((5,), dtype="int32")
    x = layers.Embedding(7, 4, mask_zero=True)(ids)
    seen = layers.Dropout(0.1)(x) if through_dropout else x
    attended = layers.MultiHeadAttention(2, 3)(seen, seen)
    deep = layers.Dense(4)(layers.Dense(4)(layers.Dense(4)(attended)))
    later = getattr(layers, kind)(*[4] * (kind in ("LSTM", "Dense")))(x)
    model = keras.Model(ids, [deep, layers.Add()([x, deep]), later])
    check(model, inputs=[np.array([[3, 1, 0, 2, 0]], "int32")], suffix=".keras")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("chosen", [(0, 1), (1,), (1, 2), (0, 2), (2, 1, 0)])
def test_nested_model_as_output_and_input(suffix, chosen):
    keras = keras3()
    inner = chain(keras, (3,), keras.layers.Dense(3, "tanh"))
    x = keras.Input((3,))
    once = inner(x)
    twice = inner(once)
    results = once, twice, keras.layers.Dense(2)(twice)
    check(keras.Model(x, [results[index] for index in chosen]), suffix=suffix)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_layers_that_store_little_or_twice(suffix):
    keras = keras3()
    layers = keras.layers
    stack = (
        layers.SpectralNormalization(layers.Dense(4)),
        layers.Pipeline([layers.Rescaling(2.0)]),
        layers.Discretization([-1.0, 0.0, 1.0]),
    )
    check(chain(keras, (3,), *stack), suffix=suffix)


def test_unused_input():
    keras = keras2()
    x, unused = keras.Input((3,)), keras.Input((2,))
    check(keras.Model([x, unused], keras.layers.Dense(2)(x)))


def test_cast_to_half_is_noted():
    keras = keras3()
    model = chain(keras, (3,), lambda x: keras.ops.cast(x, "float16"))
    assert "do not round" in str(check(model, suffix=".keras", tolerance=1e-3).notes)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("load", [keras2, keras3])
@pytest.mark.parametrize("roles", [("a", "b", "c"), ("gain", "mean", "spread")])
def test_untrained_weights_of_a_custom_layer(suffix, load, roles, monkeypatch):
    keras = load()

    class Whiten(keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=(3,))
            self.mean = self.add_weight(name="mean", shape=(3,), trainable=False)
            self.spread = self.add_weight(name="spread", shape=(3,), trainable=False)

        def call(self, x):
            return (x - self.mean) * self.gain + self.spread

    monkeypatch.setitem(LAYER_RULES, "Whiten", None)

    @nnconv.keras_layer("Whiten", weights=roles)
    def whiten(layer, build, x):
        gain, mean, spread = (layer.weights[role] for role in roles)
        return build.Add(build.Mul(build.Sub(x, mean), gain), spread)

    stack = keras.layers.BatchNormalization(), Whiten(), keras.layers.Dense(3), Whiten()
    check(chain(keras, (3,), Whiten(), chain(keras, (3,), *stack)), suffix=suffix)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("load", [keras2, keras3])
def test_nested_model_called_by_input_names(suffix, load):
    keras = load()
    text, image = keras.Input((3,), name="text"), keras.Input((3,), name="image")
    inner = keras.Model([text, image], keras.layers.Subtract()([text, image]))
    a, b = keras.Input((3,)), keras.Input((3,))
    check(keras.Model([a, b], inner({"text": a, "image": b})), suffix=suffix)


@pytest.mark.parametrize("shift", [3, -3, 4])
def test_roll_by_a_multiple_of_a_free_size(shift):
    keras = keras3()
    model = chain(keras, (None, 2), lambda x: keras.ops.roll(x, shift, 1))
    check(model, sizes=[(1,), (2,), (3,), (7,)], suffix=".keras")
