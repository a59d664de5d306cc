"""The input layer of a nested model, which fits what it is given to its own type and rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.layer import Layer
from nnconv.formats.keras.lift.registry import keras_layer
from nnconv.formats.keras.model.releases import TENSORFLOW_IS_UNCLEAR, Quirk
from nnconv.ir import FLOAT32, Value
from nnconv.ir.sizes import is_fixed
from nnconv.ops import Builder

_TAKES_INPUTS_AS_THEY_ARE = Quirk((1,), TENSORFLOW_IS_UNCLEAR.end)
STRING = np.dtype(object)
_WHOLE_TYPES = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))


def declared_shape(config: Any) -> Any:
    return config.get("batch_input_shape") or config.get("batch_shape")


def declared_dtype(config: Any, name: str) -> np.dtype[Any]:
    """Models compute in float32 whatever their policy."""
    dtype = config.get("dtype")
    if dtype in _WHOLE_TYPES:
        return np.dtype(str(dtype))
    if dtype == "string":
        return STRING
    if isinstance(dtype, str) and "float" not in dtype:
        raise UnsupportedError(f"input {name!r} holds {dtype}, not numbers")
    return FLOAT32


@keras_layer("InputLayer", takes_integers=True, keeps_mask=True, reads_all=True)
def nested_input(layer: Layer, build: Builder, x: Value, /, **kwargs: Any) -> Value:
    if "dtype" not in layer.config or _TAKES_INPUTS_AS_THEY_ARE.holds(build):
        return x
    x = build.cast(x, declared_dtype(layer.config, build.origins[0].name))
    shape = declared_shape(layer.config)
    if shape and x.rank == len(shape) - 1 and shape[-1] == 1:
        return build.unsqueeze(x, [-1])
    if shape and x.rank == len(shape) + 1:
        if not is_fixed(x.shape[-1]):
            raise UnsupportedError("it is given one axis too many, of a size that is not known")
        return build.squeeze(x, [-1]) if x.shape[-1] == 1 else x
    return x
