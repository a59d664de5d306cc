"""Functions that Keras stores as layers. Their table is imported only if a model has one."""

from __future__ import annotations

import re
from typing import Any

from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.model.network import flatten
from nnconv.ir import Value
from nnconv.ops import Builder

_IMAGE_OPERATIONS = ("resize", "rgb_to_grayscale", "extract_patches")


def _call(layer: KerasLayer, build: Builder, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    from nnconv.formats.keras.lift.functions import call_function
    from nnconv.formats.keras.lift.functions.arguments import tensor

    options = {key: value for key, value in kwargs.items() if key != "training"}
    result = call_function(build, name, args, options, layer.generation)
    is_unchanged = name.endswith((".cast", ".convert_to_tensor")) and args and result is args[0]
    if is_unchanged and options.get("dtype") in (None, result.dtype.name):
        # With nothing to do, these return the very tensor, and its mask with it.
        layer.set_masks(layer.input_masks.get(result))
    return [tensor(build, y) for y in (result if isinstance(result, list) else [result])]


@keras_layer("TFOpLambda", "SlicingOpLambda", takes_integers=True, reads_all=True, folds=True)
def tensorflow_function(layer: KerasLayer, build: Builder, /, *args: Any, **kwargs: Any) -> Any:
    return _call(layer, build, f"tf.{layer.config['function']}", args, kwargs)


@keras_layer("TensorFlowOpLayer", takes_integers=True, reads_all=True, folds=True)
def tensorflow_op(layer: KerasLayer, build: Builder, /, *args: Any, **kwargs: Any) -> Any:
    from nnconv.formats.keras.lift.functions.node_defs import as_call

    inputs = list(flatten(list(args), Value))
    constants = layer.config.get("constants") or {}
    return _call(layer, build, *as_call(layer.config["node_def"], constants, inputs))


@keras_layer("Operation", takes_integers=True, reads_all=True, folds=True)
def keras_operation(layer: KerasLayer, build: Builder, /, *args: Any, **kwargs: Any) -> Any:
    """The class of a Keras 3 operation is named after its function."""
    options = dict(layer.config)
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", options.pop("class"))
    name = words.lower()
    family = "ops.image" if name in _IMAGE_OPERATIONS else "ops"
    return _call(layer, build, f"{family}.{name}", args, options | kwargs)
