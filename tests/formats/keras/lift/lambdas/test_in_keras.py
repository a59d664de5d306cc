"""Lambda layers saved by real Keras and run in real ncnn."""

import math
from importlib import import_module

import numpy as np
import pytest

import nnconv
from nnconv.formats.keras.lift.functions import table
from tests.support.keras_models import chain, check, keras2, keras3

K, ops, tf = keras2().backend, keras3().ops, import_module("tensorflow")
keras = keras2()
FORMS = [(keras2, ".h5"), (keras3, ".h5"), (keras3, ".keras")]


def scaled(factor, offset):
    return lambda x, power=2: x**power * factor + offset


@pytest.mark.parametrize(("keras", "suffix"), FORMS)
def test_closures_arguments_and_several_tensors(keras, suffix):
    keras = keras()
    Lambda = keras.layers.Lambda
    x = keras.Input((6, 8, 4))
    y = Lambda(scaled(0.5, [1.0, 2.0, 3.0, 4.0]))(x)
    a, b = Lambda(lambda x: [x[..., :2], x[..., 2:] / math.sqrt(x.shape[-1])])(y)
    y = Lambda(lambda xs, scale: xs[0] + xs[1] * scale, arguments={"scale": 0.17})([a, b])
    y = Lambda(lambda x, training=None: x[:, ::2] - np.pi, output_shape=(3, 8, 2))(y)
    check(keras.Model(x, [y, b]), suffix=suffix)


def test_tensorflow_and_backend_functions_over_free_sizes():
    functions = [
        lambda x: tf.nn.depth_to_space(x, 2),
        lambda x: K.l2_normalize(x, axis=-1) / (K.max(K.abs(x), axis=1, keepdims=True) + 1),
        lambda x: keras.layers.concatenate([x, -x]),
        lambda x: tf.cast(x > 0, tf.float32) * x + K.epsilon(),
        lambda x: tf.reshape(x, (-1, tf.shape(x)[1] * tf.shape(x)[2], x.get_shape().as_list()[3])),
    ]
    model = chain(keras2(), (None, None, 8), *map(keras2().layers.Lambda, functions))
    check(model, sizes=[(3, 4), (5, 2)])


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_keras_3_operations_and_functions_by_name(suffix):
    functions = [lambda x: x - ops.mean(x, axis=(1, 2), keepdims=True), ops.tanh]
    check(chain(keras3(), (5, 4, 3), *map(keras3().layers.Lambda, functions)), suffix=suffix)


@pytest.mark.parametrize(("keras", "suffix"), FORMS[::2])
@pytest.mark.parametrize("mask", [None, lambda x, mask: mask], ids=["dropped", "kept"])
def test_masks(keras, suffix, mask):
    layers = keras().layers
    model = chain(
        keras(),
        (5, 3),
        layers.Masking(),
        layers.Lambda(lambda x: x + 1, mask=mask),
        layers.GlobalAveragePooling1D(),
    )
    x = np.random.default_rng(0).normal(size=(1, 5, 3)).astype(np.float32)
    x[:, 3:] = 0
    check(model, inputs=[x], suffix=suffix)


def test_the_mask_of_an_unchanged_input_is_not_guessed():
    layers = keras2().layers
    steps = layers.Masking(), layers.Lambda(lambda x: x), layers.GlobalAveragePooling1D()
    with pytest.raises(nnconv.UnsupportedError, match="whether the mask survives"):
        check(chain(keras2(), (5, 3), *steps))


def test_random_results_are_refused():
    noise = keras2().layers.Lambda(lambda x: x + K.random_normal(K.shape(x)))
    with pytest.raises(nnconv.UnsupportedError, match="random_normal"):
        check(chain(keras2(), (4,), noise))


@pytest.mark.parametrize(("keras", "suffix"), [(keras2, ".h5"), (keras3, ".keras")])
def test_the_preprocessing_of_keras_applications(keras, suffix):
    modules = [module for _, module in sorted(vars(keras().applications).items())]
    known = {name.split(".")[1] for name in table.FUNCTIONS if name.startswith("applications.")}
    used = [m for m in modules if getattr(m, "__name__", "").rpartition(".")[2] in known]
    x = keras().Input((3, 4, 3))
    outputs = [keras().layers.Lambda(module.preprocess_input)(x) for module in used]
    assert len(outputs) >= len(known)
    check(keras().Model(x, outputs), suffix=suffix)
