"""Keras to ONNX, run in onnxruntime."""

import numpy as np
import pytest

from nnconv import ops
from nnconv.formats.onnx.lower.lowering import TARGET
from tests.support import random_all
from tests.support.keras_models import chain, check, keras2


def to_onnx(shape, *layers, sizes=(None,), **options):
    return check(chain(keras2(), shape, *layers), target=".onnx", sizes=sizes, **options)


def test_every_core_op_can_be_written():
    decomposed = {match for rule in TARGET.rules for match in rule.matches}
    missing = {op for op in ops.CORE_OPS.values() if op not in {*TARGET.ops, *decomposed}}
    scaffolding = {"Sizes", "Fanout", "Sequence"}
    assert not {op.name for op in missing if not op.expand} - scaffolding


@pytest.mark.parametrize(("io_layout", "transposes"), [("source", 2), ("native", 0)])
def test_names_and_layout(io_layout, transposes):
    layers = keras2().layers
    stack = layers.Conv2D(4, 3), layers.BatchNormalization(), layers.UpSampling2D(name="last")
    report = to_onnx((7, 6, 3), *stack, io_layout=io_layout)
    assert report.outputs[0].name == "last"
    assert report.outputs[0].shape == ([None, 10, 8, 4] if transposes else [None, 4, 10, 8])
    assert report.layer_counts.get("Transpose", 0) == transposes
    assert report.layer_counts.keys() - {"Transpose"} == {"Conv", "Resize", "Input"}


def test_recurrent_layers_are_nodes_with_a_free_length():
    layers, whole = keras2().layers, {"return_sequences": True}
    report = to_onnx(
        (None, 3),
        layers.GRU(4, reset_after=False, recurrent_activation="hard_sigmoid", **whole),
        layers.SimpleRNN(3, activation=None, **whole),
        layers.GRU(4, activation="relu", **whole),
        layers.Bidirectional(layers.LSTM(5, recurrent_activation="hard_sigmoid")),
        sizes=[(4,), (7,)],
    )
    counts = report.layer_counts
    assert (counts["GRU"], counts["RNN"], counts["LSTM"]) == (2, 1, 1)
    assert counts["Transpose"] <= 2


def test_mask_with_gaps():
    layers = keras2().layers
    x = np.random.default_rng(0).normal(size=(3, 6, 2)).astype(np.float32)
    x[0, 2] = x[1, :2] = x[2, 4:] = 0
    report = to_onnx(
        (None, 2),
        layers.Masking(),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
        layers.GRU(4, return_sequences=True, go_backwards=True),
        inputs=[x],
    )
    assert report.layer_counts["Scan"] == 3


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_resize_from_a_free_size(method):
    to_onnx((None, None, 2), keras2().layers.Resizing(6, 9, method), sizes=[(4, 6), (14, 5)])


@pytest.mark.parametrize("kind", ["MaxPooling2D", "AveragePooling2D"])
def test_same_window_with_a_stride_beyond_it(kind):
    pool = getattr(keras2().layers, kind)(3, strides=5, padding="same")
    to_onnx((None, None, 2), pool, sizes=[(10, 11), (12, 14)])


@pytest.mark.parametrize("seed", range(14))
def test_random_model(seed):
    assert random_all.check_seed(seed, 2, ".onnx") == "right"


@pytest.mark.parametrize("method", ["bicubic", "gaussian", "lanczos5", "mitchellcubic"])
def test_filters_enlarge_a_free_size(method):
    layer = keras2().layers.UpSampling2D((3, 2), interpolation=method)
    to_onnx((None, None, 2), layer, sizes=[(2, 13), (14, 5)])
