"""Rules from plug-ins, and the error that shows how to write them."""

import re
import subprocess
import sys

import numpy as np
import pytest

import nnconv
from nnconv.api import load_plugin
from nnconv.formats.keras.activations import ACTIVATIONS
from nnconv.formats.keras.extension import LAYER_RULES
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
    body = "return build.Mul(build.Add(build.Mul(inputs[0], weight_0), weight_1), gain)"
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
        (lambda x: {}["key"], "raised KeyError"),
        (lambda x: None, "returned a NoneType"),
        (lambda x: [x, np.zeros(4)], "returned a ndarray"),
    ],
)
def test_a_faulty_rule_is_named(tmp_path, body, fault):
    @nnconv.keras_layer("Mine")
    def my_rule(layer, build, x):
        return body(x)

    with pytest.raises(nnconv.PassError, match=f"layer 'one'.*'my_rule'.*test_way_out.*{fault}"):
        convert(tmp_path, layer("Mine", "one"))


def test_a_plugin_overrides_a_built_in_rule(tmp_path):
    rules = "import nnconv\nnnconv.keras_layer('ReLU')(lambda layer, build, x: build.Tanh(x))"
    (tmp_path / "rules.py").write_text(rules)
    write_sequential(tmp_path / "m.h5", (4,), [layer("ReLU", "relu")])
    command = [sys.executable, "-m", "nnconv", "--plugin", "rules.py", "m.h5", "m.param"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "TanH" in (tmp_path / "m.param").read_text()
