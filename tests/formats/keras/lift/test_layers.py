"""Layers that work on tensors of any rank."""

import json
import zipfile

import numpy as np
import pytest

import nnconv
from tests.support import handmade_h5, keras_models
from tests.support.keras_models import chain, check, save_model
from tests.support.random_layers import ACTIVATIONS

SHAPES = [(8,), (5, 8), (5, 3, 8), (2, 5, 3, 4)]
IMAGE = (5, 5, 5)  # equal sizes, so that a wrong axis still runs


def after_conv(keras, *layers):
    return chain(keras, (7, 6, 3), keras.layers.Conv2D(5, (3, 2)), *layers)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "exponential"])
def test_activations_alone_and_built_in(keras2, name):
    layers = keras2.layers
    x = keras2.Input((5, 4, 3))
    made = layers.Activation(name), layers.Conv2D(4, 2, activation=name), layers.Dense(4, name)
    check(keras2.Model(x, [layer(x) for layer in made]))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_of_large_values(keras2, name):
    values = np.float32([[-200, -90, -20, -1e-3, 0, 20, 90, 200]])
    check(chain(keras2, (8,), keras2.layers.Activation(name)), inputs=[values])


@pytest.mark.parametrize("max_value", [None, 0.0, 1.25, 6.0])
@pytest.mark.parametrize("slope", [0.0, 0.25])
@pytest.mark.parametrize("threshold", [0.0, 0.5, 1.5])
def test_relu_options(keras2, max_value, slope, threshold):
    check(after_conv(keras2, keras2.layers.ReLU(max_value, slope, threshold)))


@pytest.mark.parametrize("kind", ["LeakyReLU", "ELU", "ThresholdedReLU"])
@pytest.mark.parametrize("number", [0.0, 0.3, 2.0])
def test_activation_layers(keras2, kind, number):
    check(after_conv(keras2, getattr(keras2.layers, kind)(number)))


@pytest.mark.parametrize("shared", [None, [1], [3], [1, 2], [2, 3], [1, 2, 3]], ids=str)
def test_prelu(keras2, shared):
    check(chain(keras2, IMAGE, keras2.layers.PReLU(shared_axes=shared)))
    check(after_conv(keras2, keras2.layers.PReLU(shared_axes=shared)))


@pytest.mark.parametrize("axis", [-1, 1, 2, [1, 2], [1, 3], [1, 2, 3]], ids=str)
@pytest.mark.parametrize("kind", ["Softmax", "BatchNormalization"])
def test_axes(keras2, kind, axis):
    check(chain(keras2, IMAGE, getattr(keras2.layers, kind)(axis=axis)))
    check(after_conv(keras2, getattr(keras2.layers, kind)(axis=axis)))


@pytest.mark.parametrize(
    "options", [{"center": False}, {"scale": False}, {"epsilon": 0.2}, {"renorm": True}], ids=str
)
@pytest.mark.parametrize("passes", ["default", "none"])
def test_batch_norm_options(keras2, options, passes):
    check(after_conv(keras2, keras2.layers.BatchNormalization(**options)), passes=passes)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("passes", ["default", "none"])
def test_dense_on_any_rank(keras2, shape, passes):
    layers = keras2.layers
    stack = layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.5), layers.ReLU()
    check(chain(keras2, shape, *stack, layers.Dense(3, "softmax", False)), passes=passes)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("then_dense", [False, True])
def test_flatten(keras2, data_format, then_dense):
    layers = keras2.layers
    check(after_conv(keras2, layers.Flatten(data_format), *[layers.Dense(3)] * then_dense))


@pytest.mark.parametrize("shape", [(-1,), (25, 5), (5, -1, 1), (1, 5, 5, 5)], ids=str)
def test_reshape(keras2, shape):
    check(after_conv(keras2, keras2.layers.Reshape(shape)))


@pytest.mark.parametrize("shape", [(1, 1, 8), (2, 4), (2, 2, 2), (8, 1, 1)], ids=str)
def test_reshape_after_a_global_pool(keras2, shape):
    layers = keras2.layers
    stack = layers.GlobalAveragePooling2D(), layers.Reshape(shape), layers.Dense(3)
    check(chain(keras2, (4, 3, 8), *stack))


@pytest.mark.parametrize("dims", [(1, 3, 2), (2, 1, 3), (2, 3, 1), (3, 1, 2), (3, 2, 1)], ids=str)
def test_permute(keras2, dims):
    check(after_conv(keras2, keras2.layers.Permute(dims)))


@pytest.mark.parametrize("kind", ["Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"])
def test_merges_broadcast(keras2, kind):
    shapes = [(4, 4, 4), (1, 1, 4), (4, 4, 1), (4, 1, 4), (4,), (4, 4), (1,)]
    x, *others = inputs = [keras2.Input(shape) for shape in [(4, 4, 4), *shapes]]
    image, merge = keras2.layers.Conv2D(4, 1)(x), getattr(keras2.layers, kind)
    outputs = [merge()(pair) for y in others for pair in ([image, y], [y, image])]
    outputs += [merge()([image, image]), merge()(others[1 : 3 if kind == "Subtract" else 5])]
    check(keras2.Model(inputs, outputs))


@pytest.mark.parametrize("axis", [1, 2, 3, -1, -3])
def test_concatenate_keeps_its_order(keras2, axis):
    x = keras2.Input((5, 4, 3))
    y = keras2.layers.Conv2D(3, 1)(x)
    check(keras2.Model(x, keras2.layers.Concatenate(axis)([y, x, keras2.layers.ReLU()(y), y])))


@pytest.mark.parametrize(
    ("load", "suffix"), [(keras_models.keras2, ".h5"), (keras_models.keras3, ".keras")]
)
def test_merge_with_a_constant(load, suffix):
    import tensorflow as tf

    keras, table = load(), tf.constant([[[1.0, 2.0, 3.0]]])
    x = keras.Input((2, 3))
    outputs = [keras.layers.Add()([x, table]), keras.layers.Multiply()([x, table])]
    check(keras.Model(x, outputs), suffix=suffix)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("UpSampling2D", {"size": [2**24, 1], "interpolation": "bicubic"}),
        ("MaxPooling2D", {"pool_size": 1, "strides": 10**30}),
        ("GroupNormalization", {"axis": 1, "groups": 1, "scale": False, "center": False}),
    ],
)
def test_absurd_sizes(kind, config, tmp_path):
    shape = (2**30 if kind == "GroupNormalization" else 4, 1, 1)
    source = handmade_h5.write_sequential(
        tmp_path / "m.h5", shape, [handmade_h5.layer(kind, "big", **config)]
    )
    with pytest.raises(nnconv.ModelError, match=r"'big'.*(limit|impossible)"):
        nnconv.convert(source, tmp_path / "m.onnx")


@pytest.mark.parametrize("given", [None, "text", {}, 10**30, [1.0], "in a dict"])
def test_layer_called_on_no_tensor(keras3, given, tmp_path):
    source = save_model(chain(keras3, (3,), keras3.layers.ELU()), tmp_path / "m.keras")
    model = json.loads(zipfile.ZipFile(source).read("config.json"))
    call = model["config"]["layers"][1]["inbound_nodes"][0]
    call["args"] = [{"x": call["args"][0]} if given == "in a dict" else given]
    (tmp_path / "m.json").write_text(json.dumps(model))
    with pytest.raises(nnconv.ModelError, match=r"not called on any tensor|takes one tensor"):
        nnconv.convert(source, tmp_path / "m.onnx", architecture=tmp_path / "m.json")
