from pathlib import Path

import numpy as np
import onnx
import pytest

import nnconv
from nnconv.testing import check_passes, count_ops
from tests.support import keras_models
from tests.support.onnx_models import model, weights
from tests.support.runtimes import assert_close, run_converted

EXAMPLES = Path(__file__).parents[2] / "examples"
PLUGINS = ["--plugin", EXAMPLES / "normalize.py", "--plugin", EXAMPLES / "swap_rb.py"]
NORMALIZE = "normalize:mean=123.7/116.3/103.5:scale=0.017/0.018/0.02"
MEAN, SCALE = np.array([123.7, 116.3, 103.5]), np.array([0.017, 0.018, 0.02])


def channels_first(path, pad=0):
    text = f"(float[1,3,6,5] x) => (y) {{ c = Conv<pads={[pad] * 4}>(x, w, b) y = Relu(c) }}"
    onnx.save(model(text, w=weights(4, 3, 3, 3), b=weights(4)), path)
    return path


@pytest.fixture(autouse=True)
def plugins():
    for path in PLUGINS[1::2]:
        nnconv.load_plugin(path)


@pytest.mark.parametrize("name", ["normalize", "swap_rb", "snake", "low_rank"])
def test_examples_are_short(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40


@pytest.mark.parametrize("target", ["out.param", "out.onnx"])
@pytest.mark.parametrize("order", ["default,swap-rb,{}", "swap-rb,{},default"])
@pytest.mark.parametrize("axis", [1, 3])
def test_the_model_takes_raw_bgr_pixels(command, source, target, order, axis):
    path, passes = channels_first("in.onnx") if axis == 1 else source, order.format(NORMALIZE)
    printed = command(*PLUGINS, "--passes", passes, path, target, "--verify", "--no-framework")
    assert "matches its source" in printed
    assert "now takes pixels" in printed

    target = Path(target).resolve()
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 6, 5 if axis == 1 else 8, 3))
    normal = ((pixels - MEAN) * SCALE)[..., ::-1]
    found = run_converted(
        nnconv.convert(path, target, passes=passes), [np.moveaxis(pixels, 3, axis)]
    )
    expected = run_converted(nnconv.convert(path, target), [np.moveaxis(normal, 3, axis)])
    assert_close(found, expected)


@pytest.mark.parametrize(("pad", "left"), [(0, {}), (1, {"Sub": 1})])
def test_a_mean_folds_only_into_a_convolution_without_padding(tmp_path, pad, left):
    graph = check_passes(channels_first(tmp_path / "in.onnx", pad), f"default,swap-rb,{NORMALIZE}")
    assert count_ops(graph) == {"Conv": 1, "Relu": 1, **left}


def test_a_swap_that_cannot_fold_is_verified_from_the_two_files(command, source):
    passes = ["--passes", f"default,{NORMALIZE},swap-rb"]
    command(*PLUGINS, *passes, source, "out.param")
    verify = ["verify", source, "out.param", "--no-framework"]
    assert "matches its source" in command(*verify, *PLUGINS, *passes)
    assert "does NOT match" in command(*verify, status=1)


def test_options_that_do_not_fit(command, source):
    assert "1/2/3" in command("--passes", "normalize:mean=red", source, "out.param", status=1)
    printed = command("--passes", "normalize:mean=1/2", source, "out.param", status=1)
    assert "pass 'normalize' failed" in printed
    printed = command("--passes", "swap-rb:input=nope", source, "out.param", status=1)
    assert "name one of the model's inputs" in printed


@pytest.mark.parametrize("target", ["out.param", "out.onnx"])
def test_snake_agrees_with_keras(command, keras2, target):
    import tensorflow as tf

    class Snake(keras2.layers.Layer):
        def __init__(self, epsilon=1e-9, **kwargs):
            super().__init__(**kwargs)
            self.epsilon = epsilon

        def build(self, shape):
            self.alpha = self.add_weight(name="alpha", shape=shape[-1:], initializer="ones")

        def call(self, x):
            return x + tf.sin(self.alpha * x) ** 2 / (self.alpha + self.epsilon)

        def get_config(self):
            return super().get_config() | {"epsilon": self.epsilon}

    built = keras_models.chain(keras2, (9, 3), keras2.layers.Conv1D(4, 3), Snake(0.01))
    keras_models.seed_weights(built)
    built.save("snake.h5")
    assert "no rule" in command("snake.h5", target, status=1)
    plugin = ["--plugin", EXAMPLES / "snake.py"]
    assert "matches its" in command(*plugin, "snake.h5", target, "--verify", "--no-framework")
    inputs = keras_models.random_inputs(built)
    found = run_converted(nnconv.convert("snake.h5", Path(target).resolve()), inputs)
    assert_close(found, keras_models.run_keras(built, inputs))
