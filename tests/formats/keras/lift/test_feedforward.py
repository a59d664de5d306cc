"""Normalisation, preprocessing and the rarer layers, in both generations of Keras."""

import inspect
from importlib import import_module

import numpy as np
import pytest

import nnconv
from nnconv.formats.keras.extension import LAYER_RULES
from tests.support.keras_models import chain, check, keras2, keras3, save_model, seed_weights

BOTH = pytest.mark.parametrize(("load", "suffix"), [(keras2, ".h5"), (keras3, ".keras")])
NEVER_CALLED_IN_A_GRAPH = {"InputLayer", "Wrapper", "AbstractRNNCell", "StackedRNNCells"}


def side_by_side(keras, shape, layers, dtype="float32"):
    x = keras.Input(shape, dtype=dtype)
    return keras.Model(x, [layer(x) for layer in layers])


def layer_classes(keras):
    members = [member for _, member in inspect.getmembers(keras.layers, inspect.isclass)]
    return {kind.__name__: kind for kind in members if issubclass(kind, keras.layers.Layer)}


@pytest.mark.parametrize("load", [keras2, keras3])
def test_every_layer_has_a_rule_or_a_reason(load):
    names = {name for name in layer_classes(load()) if not name.endswith("Cell")}
    assert names - LAYER_RULES.keys() - NEVER_CALLED_IN_A_GRAPH == set()


@BOTH
def test_every_activation(load, suffix):
    keras = load()
    names = {name for name in dir(keras.activations) if name[0] != "_"}
    names -= {"get", "serialize", "deserialize", "threshold"}
    layers = [keras.layers.Activation(name) for name in sorted(names)]
    layers += [keras.layers.Dense(3, keras.layers.LeakyReLU(0.1))]
    check(side_by_side(keras, (5, 6), layers), suffix=suffix)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("load", [keras2, keras3])
def test_well_known_custom_activations(load, suffix):
    import tensorflow as tf

    def _hard_swish(x):
        return x * tf.nn.relu6(x + 3) / 6

    keras = load()
    functions = _hard_swish, tf.nn.relu6, tf.nn.swish, tf.nn.softmax, tf.nn.log_softmax
    check(side_by_side(keras, (9,), map(keras.layers.Activation, functions)), suffix=suffix)


@BOTH
@pytest.mark.parametrize("shape", [(8,), (4, 8), (4, 4, 8), (4, 3, 4, 8)])
def test_norms(load, suffix, shape):
    keras = load()
    made, every = keras.layers, list(range(1, len(shape) + 1))
    layers = [made.LayerNormalization(axis) for axis in (-1, 1, every)]
    layers += [made.UnitNormalization(axis) for axis in (-1, 1, every)]
    layers += [made.GroupNormalization(2, axis) for axis in (-1, 1)]
    layers += [made.Normalization(axis, invert=axis == 1) for axis in (-1, 1, None)]
    layers += [made.Normalization(mean=[*range(8)], variance=[*range(1, 9)])]
    layers += [made.Rescaling([*range(8)], 0.5)]
    if load is keras3:
        layers += [made.RMSNormalization(), made.RMSNormalization(every)]
        layers += [made.LayerNormalization(rms_scaling=True)]
    model = side_by_side(keras, shape, layers)
    seed_weights(model)
    for layer in layers:
        layer.finalize_state() if isinstance(layer, made.Normalization) else None
    check(model, seed=None, suffix=suffix, tolerance=1e-3)


@BOTH
def test_einsum_dense_and_dot(load, suffix):
    keras = load()
    made = keras.layers
    layers = [
        made.EinsumDense("abc,cde->abde", (None, 2, 3), "relu", "de"),
        made.EinsumDense("...c,cd->...d", 3, bias_axes="d"),
        made.EinsumDense("abc,bcd->adb", (3, 4), bias_axes="d"),
        *[lambda x, axes=axes: made.Dot(axes, True)([x, made.ELU()(x)]) for axes in (1, -1)],
        lambda x: made.Dot((2, 1))([x, made.GlobalMaxPooling1D()(x)]),
        lambda x: made.Dot(1)([made.Flatten()(x)] * 2),
    ]
    check(side_by_side(keras, (4, 5), layers), suffix=suffix)


@pytest.mark.parametrize("load", [keras2, keras3])
def test_spectral_normalization(load, monkeypatch):
    import tensorflow as tf

    keras = load()
    # Keras 2's layer looks for this class in tf.keras, which is Keras 3.
    monkeypatch.setattr(tf.keras.layers, "InputSpec", keras.layers.InputSpec)
    layer = keras.layers.SpectralNormalization(keras.layers.Conv2D(4, 2))
    check(chain(keras, (4, 4, 3), layer))


def test_low_rank_adapter(keras3):
    check(chain(keras3, (5,), keras3.layers.Dense(4, lora_rank=2)), suffix=".keras")


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_quantised_layers_are_refused(keras3, suffix, tmp_path):
    model = chain(keras3, (5,), keras3.layers.Dense(4, use_bias=False))
    model.quantize("int8")
    with pytest.raises(nnconv.NnconvError, match="quantised"):
        nnconv.convert(save_model(model, tmp_path / f"m{suffix}"), tmp_path / "m.param")


@BOTH
def test_augmentations_do_nothing(load, suffix):
    keras = load()
    layers = []
    for name, kind in layer_classes(keras).items():
        if name in LAYER_RULES and LAYER_RULES[name].function.__name__ in (
            "augmentation",
            "dropout",
        ):
            parameters = list(inspect.signature(kind).parameters.values())
            needed = [p for p in parameters if p.default is p.empty and p.name != "kwargs"]
            if not name.endswith(("1D", "3D")):
                layers.append(kind(*[4 if "Post" in name or "Max" in name else 0.3] * len(needed)))
    assert len(layers) > 10
    # Keras 3 cannot put Equalization in a graph.
    layers = [layer for layer in layers if type(layer).__name__ != "Equalization"]
    check(side_by_side(keras, (8, 8, 3), layers), suffix=suffix)


@BOTH
def test_resizing_and_cropping(load, suffix):
    keras = load()
    made, sizes = keras.layers, [(4, 7), (13, 5), (20, 24)]
    options = [{}, {"crop_to_aspect_ratio": True}]
    layers = [made.CenterCrop(*size) for size in sizes]
    if load is keras3:
        options += [{"antialias": True}, {"pad_to_aspect_ratio": True, "fill_value": 2}]
        layers += [made.AutoContrast((0, 1)), made.Pipeline([made.Rescaling(2), made.RandomFlip()])]
    else:
        layers += [made.RandomCrop(*size) for size in sizes]
    layers += [
        made.Resizing(*size, method, **option)
        for size in sizes
        for method in ("nearest", "bilinear", "bicubic", "lanczos3")
        for option in options
    ]
    check(side_by_side(keras, (9, 11, 3), layers), suffix=suffix)


@BOTH
def test_resizing_bytes(load, suffix):
    keras = load()
    check(side_by_side(keras, (5, 4, 3), [keras.layers.Resizing(7, 7)], "uint8"), suffix=suffix)


@BOTH
def test_categories(load, suffix):
    keras = load()
    made, modes = keras.layers, ("multi_hot", "count")
    layers = [made.Discretization([1.0, 2.5], output_mode=mode) for mode in ("int", *modes)]
    layers += [made.CategoryEncoding(5, mode) for mode in modes]
    check(
        side_by_side(keras, (6,), layers), inputs=[np.float32([[0, 1, 1, 3, 2, 3]])], suffix=suffix
    )
    check(side_by_side(keras, (1,), [made.CategoryEncoding(5, "one_hot")], "int32"), suffix=suffix)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("rank", [1, 2])
def test_locally_connected(keras2, data_format, rank):
    kind = getattr(keras2.layers, f"LocallyConnected{rank}D")
    layers = [
        kind(3, (2, 3)[:rank], (2, 1)[:rank], padding, data_format, implementation=way)
        for way, padding in [(1, "valid"), (2, "valid"), (2, "same"), (3, "valid"), (3, "same")]
    ]
    check(side_by_side(keras2, (5, 6, 4)[: rank + 1], layers))


@BOTH
def test_resizing_from_any_size(load, suffix):
    keras = load()
    layers = [keras.layers.Resizing(6, 8, crop_to_aspect_ratio=crops) for crops in (False, True)]
    model = side_by_side(keras, (None, None, 3), layers)
    check(model, sizes=[(9, 20), (17, 5)], suffix=suffix)


@BOTH
def test_custom_layers_of_the_applications(load, suffix):
    keras = load()
    convnext = import_module(f"{keras.__name__}.src.applications.convnext")
    inception = import_module(f"{keras.__name__}.src.applications.inception_resnet_v2")
    layers = [
        convnext.LayerScale(0.1, 4),
        convnext.StochasticDepth(0.3),
        lambda x: inception.CustomScaleLayer(0.17)([x, keras.layers.ReLU()(x)]),
    ]
    check(side_by_side(keras, (3, 3, 4), layers), suffix=suffix)
