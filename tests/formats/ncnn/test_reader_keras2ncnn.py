"""What keras2ncnn writes can be optimised and exported."""

import subprocess
import sys

import numpy as np
import pytest

import nnconv
from tests.support import keras_models
from tests.support.runtimes import assert_close, run_ncnn, run_onnx

pytest.importorskip("keras2ncnn")


def test_its_output_computes_the_same(tmp_path):
    keras = keras_models.keras2()
    layers = keras.layers
    model = keras_models.chain(
        keras,
        (12, 12, 3),
        layers.ZeroPadding2D(),
        layers.Conv2D(4, 3, strides=2),
        layers.LeakyReLU(),
        lambda x: layers.Add()([x, layers.DepthwiseConv2D(3, padding="same")(x)]),
        layers.MaxPooling2D(padding="same"),
        layers.UpSampling2D(),
        layers.GlobalAveragePooling2D(),
        layers.Dense(3, activation="softmax"),
    )
    keras_models.seed_weights(model)
    model.save(tmp_path / "a.h5")
    command = [sys.executable, "-m", "keras2ncnn", "-i", "a.h5", "-o", "."]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    source = tmp_path / "a.param"
    report = nnconv.convert(source, tmp_path / "b.param")
    nnconv.convert(source, tmp_path / "b.onnx")
    assert (tmp_path / "b.param").read_text().count("\n") < source.read_text().count("\n")
    name, outputs = report.inputs[0].name, [report.outputs[0].name]
    for shape in [(3, 17, 10), (3, 12, 12)]:
        image = np.random.default_rng(0).normal(size=shape).astype("f4")
        expected = run_ncnn(source, {name: image}, outputs)
        assert_close(run_ncnn(tmp_path / "b.param", {name: image}, outputs), expected)
    assert_close(run_onnx(tmp_path / "b.onnx", {name: image[None]}, outputs)[0], expected)
