"""Attention layers, in both generations of Keras."""

import numpy as np
import pytest

from tests.support.keras_models import check, keras2, keras3

BOTH = pytest.mark.parametrize(("load", "suffix"), [(keras2, ".h5"), (keras3, ".keras")])


def padded(*shapes):
    """Sequences whose last two steps are zeros, and so is the first step of the last."""
    arrays = [np.random.default_rng(0).normal(size=(1, *shape)).astype("f") for shape in shapes]
    for array in arrays:
        array[:, -2:] = 0
    arrays[-1][:, 0] = 0
    return arrays


@BOTH
@pytest.mark.parametrize("lengths", [(5, 8), (None, None)])
def test_multi_head_options(load, suffix, lengths):
    keras = load()
    make = keras.layers.MultiHeadAttention
    q, v = keras.Input((lengths[0], 8)), keras.Input((lengths[1], 6))
    k = keras.layers.Dense(3)(v)
    outputs = [
        make(2, 4)(q, q),
        make(4, 3, use_bias=False)(q, v),
        make(2, 8)(query=q, value=v, key=k, use_causal_mask=True),
        make(2, 4)(q, q, use_causal_mask=True),
        make(3, 2, value_dim=5, output_shape=(2, 3))(q, v),
        *make(2, 4)(q, v, return_attention_scores=True, use_causal_mask=True),
    ]
    check(keras.Model([q, v], outputs), sizes=[(4,), (7,)], suffix=suffix)


@BOTH
@pytest.mark.parametrize("axes", [None, (1,), (2,)])
def test_attention_axes(load, suffix, axes):
    keras = load()
    x = keras.Input((3, 4, 5))
    y = keras.layers.MultiHeadAttention(2, 3, attention_axes=axes)(x, x)
    check(keras.Model(x, y), suffix=suffix)


@BOTH
@pytest.mark.parametrize("shape", [(5, 4), (1, 4), (2, 5, 4)])
def test_given_masks(load, suffix, shape):
    keras = load()
    q, v, mask = keras.Input((5, 8)), keras.Input((4, 8)), keras.Input(shape, dtype="bool")
    layers = [keras.layers.MultiHeadAttention(2, 4, dropout=rate) for rate in (0, 0.1)]
    model = keras.Model([q, v, mask], [layer(q, v, attention_mask=mask) for layer in layers])
    allowed = np.random.default_rng(1).random((1, *shape)) < 0.4
    check(model, inputs=[*padded((5, 8), (4, 8)), allowed], suffix=suffix)


@BOTH
@pytest.mark.parametrize("length", [6, None])
def test_layers_that_read_masks(load, suffix, length):
    keras = load()
    layers = keras.layers
    inputs = [keras.Input((length, 4)), keras.Input((length, 4))]

    def masked():
        return [layers.LayerNormalization()(layers.Dense(4)(layers.Masking()(x))) for x in inputs]

    q, v = masked()
    residual = masked()[0]
    dropped = layers.Dropout(0.1)(residual)
    sequences = [
        layers.MultiHeadAttention(2, 4)(*masked()),
        layers.Add()([residual, layers.MultiHeadAttention(2, 4)(dropped, dropped)]),
        layers.MultiHeadAttention(2, 4, dropout=0.1)(*masked(), use_causal_mask=True),
        layers.Attention(use_scale=True)([q, v], use_causal_mask=True),
        layers.Attention(use_scale=True, score_mode="concat")([q, v, q]),
        layers.AdditiveAttention()([q, v]),
        *[kind()([q, v]) for kind in (layers.Add, layers.Multiply, layers.Maximum)],
        *[kind()([inputs[0], v]) for kind in (layers.Add, layers.Multiply, layers.Minimum)],
        *[layers.Concatenate(axis)([x, v]) for axis, x in [(1, q), (2, q), (2, inputs[0])]],
    ]
    pooled = [layers.GlobalAveragePooling1D()(x) for x in sequences]
    model = keras.Model(inputs, sequences + pooled)
    check(model, inputs=padded((6, 4), (6, 4)), suffix=suffix)


@pytest.mark.parametrize("length", [7, None])
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_grouped_gated_and_windowed(keras3, length, suffix):
    layers, x = keras3.layers, keras3.Input((length, 8))
    outputs = [
        layers.GroupQueryAttention(3, 4, 2)(x, x, use_causal_mask=True),
        layers.GroupQueryAttention(3, 4, 1, use_gate=True, sliding_window=2)(x, x),
        layers.MultiHeadAttention(2, 3, use_gate=True)(x, x),
        layers.MultiHeadAttention(2, 3, sliding_window=3)(x, x, use_causal_mask=True),
    ]
    check(keras3.Model(x, outputs), sizes=[(6,)], suffix=suffix)
