"""The ends of nested models. A TimeDistributed one runs its time steps as more of the batch."""

from __future__ import annotations

from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.masks import distributed_mask
from nnconv.formats.keras.model.releases import TENSORFLOW_IS_UNCLEAR, Quirk
from nnconv.formats.keras.model.specs import declared_dtype, declared_shape
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.sizes import is_fixed

_TAKES_INPUTS_AS_THEY_ARE = Quirk((1,), TENSORFLOW_IS_UNCLEAR.end)


@keras_layer("InputLayer", takes_integers=True, keeps_mask=True, reads_all=True)
def nested_input(layer: KerasLayer, build: Builder, x: Value, /, **kwargs: Any) -> Value:
    """It fits what the model is given to its own type and rank."""
    if "dtype" not in layer.config or _TAKES_INPUTS_AS_THEY_ARE.holds(build.graph):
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


@keras_layer("TimeToBatch", takes_integers=True)
def time_to_batch(layer: KerasLayer, build: Builder, x: Value) -> Value:
    if (mask := layer.mask(x)) is not None:
        layer.set_masks(build.reshape(mask, (-1, *mask.shape[2:])))
    return build.reshape(x, (-1, *x.shape[2:]))


@keras_layer("BatchToTime", takes_integers=True)
def batch_to_time(layer: KerasLayer, build: Builder, y: Value, sequence: Value) -> Value:
    outer, inner = layer.mask(sequence), layer.mask(y)
    layer.set_masks(distributed_mask(build, layer.generation, outer, inner, sequence))
    return build.reshape(y, (*sequence.shape[:2], *y.shape[1:]))
