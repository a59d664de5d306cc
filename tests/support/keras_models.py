"""Checks a Keras model of any generation against its conversion, run in the real runtime.

check(chain(keras2(), (9, 8, 3), keras2().layers.Conv2D(4, 3)), fp16=True, tolerance=2e-3)
"""

import logging
import os
import warnings
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import nnconv
from tests.support.runtimes import assert_close, run_converted

# On a CPU, only oneDNN's kernels take channels first. TensorFlow reads these as it loads.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
logging.getLogger("tensorflow").addFilter(lambda record: record.levelno >= logging.ERROR)


def keras2():
    return import_module("tf_keras")


def keras3():
    return import_module("keras")


def chain(keras, shape, *layers, batch_size=None):
    """A functional model of layers, or functions of a tensor, one after another."""
    y = x = keras.Input(shape, batch_size=batch_size)
    for layer in layers:
        y = layer(y)
    return keras.Model(x, y)


def seed_weights(model, seed=0):
    """Give every weight a value that shows if it is dropped, and that keeps outputs near 1."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        shape, name = tuple(weight.shape), weight.name.rpartition("/")[2]
        dtype = getattr(weight.dtype, "name", weight.dtype)
        if "float" not in dtype:
            continue
        if any(word in name for word in ("variance", "stddev", "gamma")):
            values = rng.uniform(0.5, 1.5, shape)
        elif "kernel" in name:
            fan_in = np.prod(shape[: -2 if "depthwise" in name else -1])
            values = rng.normal(0, fan_in**-0.5, shape)
        else:
            values = rng.normal(0, 0.5, shape)
        weight.assign(values.astype(dtype))


def filled_shape(shape, free, batch=1):
    sizes = iter(free or ())
    return [shape[0] or batch, *[size or next(sizes) for size in shape[1:]]]


def random_inputs(model, free=None, seed=0, batch=1):
    """`free` gives each input's free sizes, in order. Ids are below 5."""
    rng = np.random.default_rng(seed)
    arrays = []
    for tensor in model.inputs:
        shape = filled_shape(tensor.shape, free, batch)
        dtype = getattr(tensor.dtype, "name", tensor.dtype)
        values = rng.normal(0, 1.5, shape) if "float" in dtype else rng.integers(0, 5, shape)
        arrays.append(values.astype(dtype))
    return arrays


def run_keras(model, inputs):
    """The outputs as a flat list, from an eager call."""
    import tensorflow as tf

    tensors = list(map(tf.constant, inputs))
    structure = getattr(model, "_nested_inputs", getattr(model, "_inputs_struct", tensors[0]))
    outputs = model(tf.nest.pack_sequence_as(structure, tensors), training=False)
    return [np.asarray(output) for output in tf.nest.flatten(outputs)]


def save_model(model, path):
    with warnings.catch_warnings(action="ignore"):  # that .h5 is a legacy format
        model.save(str(path))
    return path


def check(
    model,
    *,
    sizes=(None,),
    inputs=None,
    seed=0,
    tolerance=1e-4,
    suffix=".h5",
    target=".param",
    **options,
):
    """Save, convert with `options`, compare with Keras, and return the report.

    The model runs once for each entry of `sizes` (see `random_inputs`), or else on the list
    `inputs`. With `seed=None` it keeps its weights.
    """
    if seed is not None:
        seed_weights(model, seed)
    batch = 3 if target == ".onnx" else 1
    runs = [inputs] if inputs else [random_inputs(model, free, seed or 0, batch) for free in sizes]
    with TemporaryDirectory() as folder:
        source = save_model(model, Path(folder, f"model{suffix}"))
        report = nnconv.convert(source, Path(folder, f"converted{target}"), **options)
        if target == ".onnx":
            import_module("onnx.checker").check_model(report.files[0], full_check=True)
        for arrays in runs:
            assert_close(run_converted(report, arrays), run_keras(model, arrays), tolerance)
    return report
