"""Functions share their formulas with the activations and layers of the same names."""

import pytest

from tests.support.keras_models import chain, check, keras3

FUNCTIONS = {
    "softmax": lambda ops, x: ops.softmax(x, axis=(1, 3)),
    "log_softmax": lambda ops, x: ops.log_softmax(x, axis=(1, 2)),
    "celu": lambda ops, x: ops.celu(x, alpha=0.5) + ops.celu(x),
    "shrinks": lambda ops, x: ops.hard_shrink(x, 0.3) + ops.soft_shrink(x, threshold=0.7),
    "glu": lambda ops, x: ops.glu(ops.squareplus(x, 2), axis=2),
    "leaky_relu": lambda ops, x: ops.leaky_relu(x, negative_slope=0.4),
    "layer_norm": lambda ops, x: ops.layer_normalization(x, axis=[2, 3], epsilon=0.01),
    "rms_norm": lambda ops, x: ops.rms_normalization(x, axis=-1, epsilon=0.01),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_with_options(name):
    keras = keras3()
    check(chain(keras, (3, 4, 5), lambda x: FUNCTIONS[name](keras.ops, x)), suffix=".keras")
