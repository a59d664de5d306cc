"""`pixels`: builds the preparation of an image into the model."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import (
    Builder,
    Graph,
    Node,
    OptionError,
    Rewriter,
    Value,
    ops,
    redefine_input,
    register_pass,
)
from nnconv.sizes import fixed


@register_pass("pixels", on_request=True)
def pixels(
    graph: Graph,
    *,
    mean: tuple[float, ...] = (0.0,),
    std: tuple[float, ...] = (1.0,),
    bgr: bool = False,
    input: str = "",
) -> None:
    """Take raw RGB pixels where the source takes (pixel - mean) / std."""
    from nnconv.data import Pixels

    preparation = Pixels(mean, std, bgr)
    name = input or _only_image(graph)
    made: list[Any] = []

    def to_old(build: Builder, raw: Value) -> Value:
        if raw.rank < 3 or raw.dtype != np.float32:
            raise OptionError(f"the input {name!r} is {raw.type}, and no image of floats")
        shift, divisor = preparation.for_channels(fixed(raw.shape[1], "the number of channels"))
        if bgr:
            shift, divisor = shift[::-1], divisor[::-1]
        along = (1, -1, *[1] * (raw.rank - 2))
        centred = build.Sub(raw, shift.reshape(along)) if shift.any() else raw
        y = build.Mul(centred, 1 / divisor.reshape(along)) if (divisor != 1).any() else centred
        old = build.concat(build.split(y, 1, [1, 1, 1])[::-1], 1) if bgr else y
        made.extend([raw, centred, old, shift, 1 / divisor])
        return old

    meaning = "raw pixels from 0 to 255" + (", in RGB order" if bgr else "")
    redefine_input(graph, meaning, to_old=to_old, from_old=preparation.raw, name=name)
    raw, centred, old, shift, scale = made
    for layer in [user for user in old.users if old is not raw and _can_absorb(user, old)]:
        _absorb(Rewriter(graph, layer.origins), layer, raw, centred, shift, scale, bgr)


def _only_image(graph: Graph) -> str:
    inputs = dict(zip([port.source_name for port in graph.input_ports], graph.inputs))
    images = [name for name, x in inputs.items() if x.rank == 4 or len(inputs) == 1]
    if len(images) != 1:
        raise OptionError(
            f"it is not clear which of the inputs {list(inputs)} takes the pixels: name it, "
            "as in --passes default,pixels:mean=128:std=128:input=NAME"
        )
    return images[0]


def _can_absorb(layer: Node, x: Value) -> bool:
    op, attrs = ops.steps_of(layer)[0]
    if op is not ops.Conv or attrs["group"] != 1 or layer.inputs[0] is not x:
        return False
    return all(value.const is not None for value in layer.inputs[1:])


def _absorb(
    build: Rewriter, layer: Node, raw: Value, centred: Value, shift: Any, scale: Any, bgr: bool
) -> None:
    """`shift` and `scale` are in the order of the raw pixels."""
    weight, bias = (value.producer.attrs["value"].numpy() for value in layer.inputs[1:])
    along = (-1, *[1] * (weight.ndim - 2))
    weight = (weight[:, ::-1] if bgr else weight) * scale.reshape(along)
    pads = ops.steps_of(layer)[0].attrs["pads"]
    if isinstance(pads, str) or any(map(any, pads)):
        # The padding stands for the mean, and would come to stand for black.
        build.replace(layer, build.like(layer, centred, weight, bias))
        return
    moved = (weight * shift.reshape(along)).reshape(len(weight), -1).sum(1, dtype=np.float64)
    build.replace(layer, build.like(layer, raw, weight, bias - moved))
