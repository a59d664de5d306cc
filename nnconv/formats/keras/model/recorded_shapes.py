"""The shapes that Keras worked out as it built a model, as a check on those that nnconv finds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nnconv.errors import UnsupportedError
from nnconv.ir import Node, Value

_KEEP_SHAPES = (
    *("Activation", "ReLU", "LeakyReLU", "ELU", "Softmax", "Identity", "Rescaling"),
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "GaussianNoise"),
)
"""Layers that a Sequential may record no shape for."""


class Record(NamedTuple):
    shape: tuple[int | None, ...]
    is_certain: bool
    """A Sequential only records what a layer was first built for, perhaps in another model."""

    def fits(self, shape: Sequence[object]) -> bool:
        return len(shape) == len(self.shape) and all(
            stated is None or type(size) is not int or stated == size
            for stated, size in zip(self.shape, shape)
        )


def record_of(shape: Any, is_certain: bool) -> Record | None:
    if isinstance(shape, list | tuple) and all(n is None or type(n) is int for n in shape):
        return Record(tuple(shape), is_certain)
    return None


def output_padding_of(node: Node, records: Mapping[Value, Record]) -> list[int] | None:
    """Keras 3 did not save this option until 3.15, but the sizes around the layer show it."""
    config, result = node.attrs, node.outputs[0]
    before = records.get(node.inputs[0])
    if before is None or not before.is_certain:
        before = node.detail.built_for or before
    while result not in records:
        followers = [user for user in result.users if user.op.name in _KEEP_SHAPES]
        if not followers:
            return None
        result = followers[0].outputs[0]
    after = records[result]
    if before is None or len(before.shape) != len(after.shape):
        return None
    space = slice(2, None) if config.get("data_format") == "channels_first" else slice(1, -1)
    options = (config.get(key) for key in ("kernel_size", "dilation_rate", "strides"))
    extras, is_padded = [], False
    for old, new, window, dilation, stride in zip(
        before.shape[space],
        after.shape[space],
        *[option if isinstance(option, list) else [option or 1] * 3 for option in options],
    ):
        if old is None or new is None:
            continue
        extent, is_same = (window - 1) * dilation + 1, config.get("padding") == "same"
        extra = new - (old - 1) * stride - (extent % 2 if is_same else extent)
        if extra < 0 or (extra >= stride and not after.is_certain):
            return None
        extras.append(extra)
        is_padded |= new != old * stride + (0 if is_same else max(extent - stride, 0))
    if is_padded and len(extras) < len(after.shape[space]):
        raise UnsupportedError(
            f"layer {node.name!r} ({node.op.name}) has an output_padding that the file shows for "
            "only some axes; add the option to the architecture"
        )
    return extras if is_padded else None
