"""How layers are wired, stored and named."""

import numpy as np
import pytest

import nnconv
from tests.support.keras_models import chain, check


def block(keras, shape=(6, 5, 3)):
    layers = keras.layers
    stack = layers.Conv2D(3, 3, padding="same"), layers.BatchNormalization(), layers.Dense(3)
    return chain(keras, shape, *stack, layers.BatchNormalization())


def test_sequential(keras2):
    layers = keras2.layers
    inner = keras2.Sequential([layers.BatchNormalization(), layers.Flatten()])
    check(keras2.Sequential([layers.Conv2D(4, 3, input_shape=(6, 5, 3)), inner, layers.Dense(2)]))


@pytest.mark.parametrize("frozen", ["nothing", "model", "first layer", "everything"])
def test_nested_models(keras2, frozen):
    inner = block(keras2)
    middle = chain(keras2, (6, 5, 3), keras2.layers.BatchNormalization(), inner, block(keras2))
    model = chain(keras2, (6, 5, 3), middle, keras2.layers.Dense(2))
    if frozen != "nothing":
        {"model": inner, "first layer": inner.layers[1], "everything": model}[
            frozen
        ].trainable = False
    check(model)


def test_nested_model_with_several_ends(keras2):
    layers = keras2.layers
    a, b, x, y = (keras2.Input((4,)) for _ in range(4))
    inner = keras2.Model([a, b], [layers.Subtract()([a, b]), layers.Dense(4)(b)])
    first, second = inner([y, x])
    check(keras2.Model([x, y], inner([second, first])))


def test_shared_layers_and_models(keras2):
    layers = keras2.layers
    conv, inner = layers.Conv2D(3, 3, padding="same"), block(keras2)
    norms = layers.BatchNormalization(), layers.BatchNormalization()
    check(chain(keras2, (6, 5, 3), conv, norms[0], inner, conv, norms[1], inner, conv))


def test_layer_shared_by_two_nested_models(keras2):
    dense = keras2.layers.Dense(4)
    first, second = chain(keras2, (4,), dense), chain(keras2, (4,), dense, keras2.layers.Dense(4))
    check(chain(keras2, (4,), first, second))


def test_wiring_that_keras_saved_wrongly_is_an_error(keras2):
    """Keras cannot load this file either: the inner call of the layer replaces the outer one."""
    dense = keras2.layers.Dense(4)
    model = chain(keras2, (4,), dense, chain(keras2, (4,), dense), dense)
    with pytest.raises(nnconv.ModelError, match="missing or cyclic"):
        check(model)


def test_outputs_that_are_used_repeated_or_inputs(keras2):
    x = keras2.Input((6, 5, 3))
    y = keras2.layers.Conv2D(4, 3)(x)
    z = keras2.layers.BatchNormalization()(y)
    check(keras2.Model(x, [z, y, x, keras2.layers.ReLU()(z), keras2.layers.Dropout(0.5)(y), z]))


@pytest.mark.parametrize("batch", [2, 4])
def test_fixed_batch(keras2, batch):
    layers = keras2.layers
    stack = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.MaxPooling2D()]
    stack += [layers.UpSampling2D(), layers.Flatten(), layers.Dense(3, "softmax")]
    report = check(chain(keras2, (8, 6, 3), *stack, batch_size=batch))
    assert report.outputs[0].shape == [batch, 3]


def test_free_sizes_through_a_skip_connection(keras2):
    layers = keras2.layers
    x = keras2.Input((None, None, 3))
    small = layers.Conv2D(4, 3, strides=2, padding="same")(x)
    joined = layers.Concatenate()([layers.UpSampling2D()(small), x])
    gated = layers.Multiply()([joined, layers.GlobalAveragePooling2D()(joined)])
    model = keras2.Model(x, [gated, layers.Reshape((-1, 7))(gated), layers.Dense(2)(gated)])
    check(model, sizes=[(4, 6), (10, 2), (14, 14)])


def test_float16_weights(keras2):
    """Keras then computes in float16 too, hence the tolerance."""
    layers = keras2.layers
    stack = layers.Conv2D(5, (3, 2), dtype="float16"), layers.Dense(3, dtype="float16")
    model = chain(keras2, (6, 5, 3), *stack)
    assert {weight.dtype for weight in model.get_weights()} == {np.dtype("float16")}
    check(model, tolerance=5e-3)


def test_odd_names(keras2):
    x = keras2.Input((4,), name="my input")
    names = ["a/b", "a b", "a_b", "größe", "0=1", "x" * 300]
    layers = [keras2.layers.Dense(3) for _ in names]
    outputs = [layer(x) for layer in layers]
    for layer, name in zip(layers, names):
        layer._name = name  # TensorFlow would reject some while it builds the layer
    report = check(keras2.Model(x, outputs))
    assert [port.source_name for port in report.outputs] == names
    assert report.outputs[2].name == "a_b"


def test_training_mode_is_refused(keras2):
    model = chain(keras2, (4,), lambda x: keras2.layers.Dropout(0.5, name="mc")(x, training=True))
    with pytest.raises(nnconv.UnsupportedError, match=r"(?s)mc.*training=True"):
        check(model)
