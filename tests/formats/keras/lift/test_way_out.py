"""Rules from plug-ins, and the error that shows how to write them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.api import load_plugin
from nnconv.formats.keras.extension import LAYER_RULES
from nnconv.formats.keras.lift import lifting  # noqa: F401  (its rules must be among those saved)
from nnconv.formats.keras.lift.activations import ACTIVATIONS
from tests.support.handmade_h5 import layer, write_sequential
from tests.support.keras_models import chain, check, keras2, keras3

GAIN = 3.0


@pytest.fixture(autouse=True)
def own_rules():
    saved = [(table, dict(table)) for table in (LAYER_RULES, ACTIVATIONS)]
    yield
    for table, entries in saved:
        table.clear()
        table.update(entries)


def paste(error, body, folder):
    (lines,) = re.findall(r"^import nnconv\n.*?NotImplementedError", str(error), re.S | re.M)
    (folder / "rules.py").write_text(lines.replace("raise NotImplementedError", body))
    load_plugin(folder / "rules.py")


def convert(folder, *layers):
    return nnconv.convert(write_sequential(folder / "m.h5", (4,), layers), folder / "m.param")


def affine(keras):
    class Affine(keras.layers.Layer):
        def __init__(self, gain, **options):
            super().__init__(**options)
            self.gain = gain

        def build(self, shape):
            self.scale = self.add_weight(name="scale", shape=(shape[-1],))
            self.shift = self.add_weight(name="shift", shape=(shape[-1],))

        def call(self, x):
            return (x * self.scale + self.shift) * self.gain

        def compute_output_shape(self, shape):
            return shape

        def get_config(self):
            return {**super().get_config(), "gain": self.gain}

    return Affine


@pytest.mark.parametrize(("keras", "suffix"), [(keras2, ".h5"), (keras3, ".keras")])
def test_the_shown_lines_convert_a_custom_layer(tmp_path, keras, suffix):
    Affine = affine(keras())
    model = chain(keras(), (5, 3), Affine(2.0), Affine(0.5))
    with pytest.raises(nnconv.UnsupportedError) as refusal:
        check(model, suffix=suffix)
    assert "(Affine): nnconv has no rule" in str(refusal.value).splitlines()[-1]
    body = (
        "a, b = layer.weights.values(); return build.Mul(build.Add(build.Mul(*inputs, a), b), gain)"
    )
    paste(refusal.value, body, tmp_path)
    check(model, suffix=suffix)


def transformer(keras, nested=False):
    layers = keras.layers

    class TransformerBlock(layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.att = layers.MultiHeadAttention(num_heads=2, key_dim=3)
            self.ffn = keras.Sequential([layers.Dense(6, activation="relu"), layers.Dense(4)])
            self.layernorm1 = layers.LayerNormalization(epsilon=1e-6)
            self.layernorm2 = layers.LayerNormalization(epsilon=1e-6)
            self.dropout = layers.Dropout(0.1)

        def call(self, x):
            x = self.layernorm1(x + self.dropout(self.att(x, x)))
            return self.layernorm2(x + self.ffn(x))

    blocks = [TransformerBlock(), TransformerBlock()]
    return [chain(keras, (5, 4), *blocks)] if nested else blocks


def load_manual(folder):
    page = (Path(__file__).parents[4] / "docs" / "keras-custom.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page.partition("## Sublayers")[2], re.S)
    (folder / "manual.py").write_text("\n".join(examples))
    load_plugin(folder / "manual.py")


@pytest.mark.parametrize("target", [".param", ".onnx"])
@pytest.mark.parametrize("keras", [keras2, keras3])
def test_the_examples_of_the_manual(tmp_path, keras, target):
    import tensorflow as tf

    layers = keras().layers

    class TokenAndPositionEmbedding(layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.token_emb, self.pos_emb = layers.Embedding(9, 4), layers.Embedding(7, 4)

        def call(self, ids):
            return self.token_emb(ids) + self.pos_emb(tf.range(ids.shape[1]))

    class AttentionPool(layers.Layer):
        def build(self, shape):
            self.W = self.add_weight(name="W", shape=(shape[-1], 1))
            self.b = self.add_weight(name="b", shape=(shape[1], 1))

        def call(self, x):
            return tf.reduce_sum(x * tf.nn.softmax(tf.tanh(x @ self.W + self.b), axis=1), axis=1)

    load_manual(tmp_path)
    model = chain(
        keras(), (5,), TokenAndPositionEmbedding(), *transformer(keras()), AttentionPool()
    )
    check(model, suffix=".keras", target=target, inputs=[np.float32([[3, 0, 8, 1, 1]])])


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("keras", [keras2, keras3])
def test_the_shown_lines_have_the_weights_of_sublayers(tmp_path, keras, suffix, nested):
    model = chain(keras(), (5, 4), *transformer(keras(), nested))
    with pytest.raises(nnconv.UnsupportedError) as refusal:
        check(model, suffix=suffix)
    text = str(refusal.value)
    (first,) = re.findall(r"'(.*)/kernel',  # \[4, 6\]", text)
    (second,) = re.findall(r"'(.*)/kernel',  # \[6, 4\]", text)
    (attention,) = re.findall(r"'(.*)/.*/kernel',  # \[2, 3, 4\]", text)
    norms = re.findall(r"'(.*)/gamma',  # \[4\]", text)
    body = f"""x, = inputs
    y = layer.apply(build, {attention!r}, "MultiHeadAttention", x, value=x)
    x = layer.apply(build, {norms[0]!r}, "LayerNormalization", build.Add(x, y), epsilon=1e-6)
    y = layer.apply(build, {first!r}, "Dense", x, activation="relu")
    y = layer.apply(build, {second!r}, "Dense", y)
    return layer.apply(build, {norms[1]!r}, "LayerNormalization", build.Add(x, y), epsilon=1e-6)"""
    paste(refusal.value, body, tmp_path)
    check(model, suffix=suffix)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("keras", [keras2, keras3])
def test_one_shown_rule_serves_different_calls_and_weights(tmp_path, keras, suffix):
    class Gap(keras().layers.Layer):
        def __init__(self, use_bias, **options):
            super().__init__(**options)
            self.dense = keras().layers.Dense(3, use_bias=use_bias, name="dense")

        def call(self, x, other=None):
            return self.dense(x if other is None else x - other)

        def get_config(self):
            return {"name": self.name}

    x = keras().Input((3,))
    model = keras().Model(x, Gap(False)(Gap(True)(x), other=x))
    with pytest.raises(nnconv.UnsupportedError, match="other=None") as refusal:
        check(model, suffix=suffix)
    x = "inputs[0] if other is None else build.Sub(inputs[0], other)"
    paste(refusal.value, f"return layer.apply(build, 'dense', 'Dense', {x})", tmp_path)
    check(model, suffix=suffix)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_the_shown_lines_convert_a_wrapped_layer(tmp_path, suffix):
    model = chain(keras3(), (5, 3), keras3().layers.TimeDistributed(affine(keras3())(2.0)))
    with pytest.raises(nnconv.UnsupportedError) as refusal:
        check(model, suffix=suffix)
    body = "a, b = layer.weights.values(); return build.Mul(build.Add(build.Mul(*inputs, a), b), 2)"
    paste(refusal.value, body, tmp_path)
    check(model, suffix=suffix)


def test_the_shown_lines_convert_one_lambda_and_leave_the_others(tmp_path):
    Lambda = keras2().layers.Lambda
    model = chain(keras2(), (4,), Lambda(lambda x: x * GAIN), Lambda(lambda x: x - 1))
    with pytest.raises(nnconv.UnsupportedError, match="'GAIN'") as refusal:
        check(model)
    paste(refusal.value, "return build.Mul(inputs[0], 3.0)", tmp_path)
    check(model)


def test_a_custom_activation():
    def cube(x):
        return x * x * x

    nnconv.keras_activation("cube")(lambda build, x: build.Mul(build.Mul(x, x), x))
    check(chain(keras2(), (4,), keras2().layers.Dense(3, activation=cube)))


def test_text_from_the_file_stays_text(tmp_path):
    evil = "A')\nraise SystemExit\n#\u202e"
    odd = layer(evil, "odd", **{evil: 1, "class": 2, "build": 3, "size": 4})
    with pytest.raises(nnconv.UnsupportedError) as refusal:
        convert(tmp_path, odd)
    paste(refusal.value, "return build.Mul(inputs[0], size)", tmp_path)
    convert(tmp_path, odd)
    assert "BinaryOp" in (tmp_path / "m.param").read_text()


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (lambda x: {}["key"], "failed: KeyError"),
        (lambda x: None, "returned a NoneType"),
        (lambda x: [x, np.zeros(4)], "returned a ndarray"),
    ],
)
def test_a_faulty_rule_is_named(tmp_path, body, fault):
    @nnconv.keras_layer("Mine")
    def my_rule(layer, build, x):
        return body(x)

    with pytest.raises(nnconv.PassError, match=f"layer 'one'.*'my_rule'.*{fault}.*test_way_out"):
        convert(tmp_path, layer("Mine", "one"))


def test_a_plugin_overrides_a_built_in_rule(tmp_path):
    rules = "import nnconv\nnnconv.keras_layer('ReLU')(lambda layer, build, x: build.Tanh(x))"
    (tmp_path / "rules.py").write_text(rules)
    write_sequential(tmp_path / "m.h5", (4,), [layer("ReLU", "relu")])
    command = [sys.executable, "-m", "nnconv", "--plugin", "rules.py", "m.h5", "m.param"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "TanH" in (tmp_path / "m.param").read_text()
