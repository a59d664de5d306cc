"""The two ends of a TimeDistributed model, which runs with its time steps as more of the batch."""

from __future__ import annotations

from nnconv.formats.keras.lift.layer import Layer
from nnconv.formats.keras.lift.masks import distributed_mask
from nnconv.formats.keras.lift.registry import keras_layer
from nnconv.ir import Value
from nnconv.ops import Builder


@keras_layer("TimeToBatch", takes_integers=True)
def time_to_batch(layer: Layer, build: Builder, x: Value) -> Value:
    if (mask := layer.mask(x)) is not None:
        layer.set_masks(build.reshape(mask, (-1, *mask.shape[2:])))
    return build.reshape(x, (-1, *x.shape[2:]))


@keras_layer("BatchToTime", takes_integers=True)
def batch_to_time(layer: Layer, build: Builder, y: Value, sequence: Value) -> Value:
    outer, inner = layer.mask(sequence), layer.mask(y)
    layer.set_masks(distributed_mask(build, layer.generation, outer, inner, sequence))
    return build.reshape(y, (*sequence.shape[:2], *y.shape[1:]))
