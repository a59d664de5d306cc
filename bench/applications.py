"""Saves Keras applications whose random weights still let the output depend on the input."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench.workspace import model_path, source_path

_SMALL_IMAGE = (96, 128, 3)


def seeded_weight(role: str, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    if role.endswith("kernel"):
        fan_in = np.prod(shape[: -2 if role == "depthwise_kernel" else -1])
        return random.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / fan_in))
    if role in ("gamma", "variance", "moving_variance"):
        return random.uniform(0.8, 1.2, shape).astype(np.float32)
    return random.normal(0, 0.1, shape).astype(np.float32)


def _export_onnx(model: Any, shape: list[int], path: Path) -> None:
    """By tf2onnx, so that no contender reads its own output. pnnx needs a fixed batch."""
    import tensorflow as tf
    import tf2onnx
    from onnx.numpy_helper import from_array

    # Its copies of VGG16's Dense kernels would take over 20 GiB, so they go round it as inputs.
    large = {
        layer: layer.kernel
        for layer in model.layers
        if hasattr(layer, "units") and layer.count_params() > 10**7
    }

    def call(image: Any, *kernels: Any) -> Any:
        for layer, kernel in zip(large, kernels):
            vars(layer)["kernel"] = kernel
        return model(image)

    signature = [tf.TensorSpec([1, *shape], name="image")]
    signature += [tf.TensorSpec(kernel.shape, name=layer.name) for layer, kernel in large.items()]
    proto, _ = tf2onnx.convert.from_function(
        tf.function(call), signature, opset=17, inputs_as_nchw=["image"]
    )
    for (layer, kernel), given in zip(large.items(), proto.graph.input[1:]):
        vars(layer)["kernel"] = kernel
        proto.graph.initializer.append(from_array(kernel.numpy(), given.name))
    del proto.graph.input[1:]
    path.write_bytes(proto.SerializeToString())


def build(name: str) -> None:
    """`ResNet50` is the full-sized model; `ResNet50-keras2` and `-keras3` take small images."""
    application, _, variant = name.partition("-")
    keras = import_module("keras" if variant == "keras3" else "tf_keras")
    keras.backend.clear_session()
    random = np.random.default_rng(0)
    # Inception shrinks a small image to two cells, too few to fit a batch norm's statistics to.
    is_small = variant and not application.startswith("Inception")
    model = getattr(keras.applications, application)(
        weights=None, classifier_activation=None, input_shape=_SMALL_IMAGE if is_small else None
    )
    for layer in model._flatten_layers():
        for weight in layer.weights if not hasattr(layer, "layers") else ():
            role = weight.name.rpartition("/")[2].partition(":")[0]
            if isinstance(layer, keras.layers.DepthwiseConv2D) and role == "kernel":
                role = "depthwise_kernel"
            if role != "count":
                weight.assign(seeded_weight(role, tuple(weight.shape), random))

    # Two images of different contrast: noise alone looks all the same after a global pool.
    shape = [size or 224 for size in model.input_shape[1:]]
    inputs = random.uniform(-1, 1, (2, *shape)).astype(np.float32)
    inputs[1] *= np.linspace(0, 1.5, shape[0], dtype=np.float32)[:, None, None]

    if application.startswith(("ConvNeXt", "EfficientNet", "MobileNetV3", "RegNet", "ResNetRS")):
        inputs = inputs * 127.5 + 127.5  # these rescale pixels themselves

    # With no momentum, one training call sets each batch norm's statistics to what it sees.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()
    model(inputs, training=True)

    path = source_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    if not variant:
        model.save(model_path(name, ".keras"))
        _export_onnx(model, shape, model_path(name, ".onnx"))
    np.savez(model_path(name, ".npz"), inputs=inputs, outputs=model(inputs, training=False).numpy())


if __name__ == "__main__":
    for application in sys.argv[1:]:
        print(f"building {application}", flush=True)
        build(application)
