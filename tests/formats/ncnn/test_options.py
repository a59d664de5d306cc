"""The options of a conversion to ncnn."""

import pytest

import nnconv
from tests.support.keras_models import chain, check, save_model, seed_weights


def classifier(keras, shape=(7, 6, 3)):
    layers = keras.layers
    x = keras.Input(shape, name="image")
    features = layers.Conv2D(15, 3, name="features")(x)
    pooled = layers.GlobalMaxPooling2D()(features)
    return keras.Model(x, [features, layers.Dense(33, "softmax", name="classes")(pooled)])


@pytest.mark.parametrize(("io_layout", "axes"), [("native", [3, 1, 2]), ("source", [1, 2, 3])])
def test_io_layout(keras2, io_layout, axes):
    report = check(classifier(keras2), io_layout=io_layout)
    assert [port.axes for port in report.inputs + report.outputs] == [axes, axes, [1]]


def test_input_shapes_fix_free_sizes(keras2):
    model = classifier(keras2, (None, None, 3))
    report = check(model, sizes=[(9, 5)], input_shapes={"image": (1, 9, 5, 3)})
    assert report.outputs[0].shape == [15, 7, 3]


def test_a_refusal_that_input_shapes_lift(keras2):
    model = chain(keras2, (None, None, 3), keras2.layers.UpSampling2D(interpolation="lanczos3"))
    with pytest.raises(nnconv.UnsupportedError, match="--input-shape"):
        check(model, sizes=[(5, 4)])
    check(model, sizes=[(5, 4)], input_shapes={"": (1, 5, 4, 3)})


@pytest.mark.parametrize(
    ("scheme", "names"),
    [
        ("source", ["image", "features", "classes"]),
        ("keras2ncnn", ["image_blob", "features_blob", "classes_Softmax_blob"]),
        ("pnnx", ["in0", "out0", "out1"]),
    ],
)
def test_blob_names(keras2, scheme, names):
    report = check(classifier(keras2), blob_names=scheme)
    assert [port.name for port in report.inputs + report.outputs] == names


def test_fp16_halves_the_kernels(keras2, tmp_path):
    model = classifier(keras2)
    assert not check(model, fp16=True, tolerance=3e-3).notes
    source = save_model(model, tmp_path / "model.h5")
    nnconv.convert(source, tmp_path / "half.param", fp16=True)
    tags, biases, kernels = 2 * 4, (15 + 33) * 4, (3 * 3 * 3 * 15 + 1 + 15 * 33 + 1) * 2
    assert (tmp_path / "half.bin").stat().st_size == tags + biases + kernels


@pytest.mark.parametrize("cause", ["kernel", "folded norm"])
def test_fp16_overflow_stays_float32(keras2, cause):
    layers = keras2.layers
    dense, norm = layers.Dense(5, name="large"), layers.BatchNormalization()
    model = chain(keras2, (7,), layers.Dense(3), dense, norm, layers.Dense(3))
    seed_weights(model)
    weight = dense.kernel if cause == "kernel" else norm.gamma
    weight.assign(weight * 1e6)
    check(model, seed=None, fp16=True, tolerance=3e-3)
    (note,) = check(model, seed=None, fp16=True, tolerance=3e-3, protect="none").notes
    assert "float32" in note
