"""Lets a plug-in write an op as an ncnn layer of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nnconv.errors import PassError, UnsupportedError
from nnconv.formats.backend.frames import MAX_RANK
from nnconv.formats.frontend.plugins import layer_rule
from nnconv.formats.ncnn.file.param import can_hold
from nnconv.formats.ncnn.file.vocabulary import FEATURE_MASK, Param
from nnconv.formats.ncnn.lower.lowering import LOWERINGS
from nnconv.formats.ncnn.lower.net import Net, Weight, weight_of
from nnconv.formats.ncnn.lower.releases import note_release
from nnconv.ir import FLOAT32, Node, Op, Shape, Value
from nnconv.tensor import Strided

__all__ = ["NcnnLayer", "ncnn_layer"]


class NcnnLayer(NamedTuple):
    kind: str
    """The name given to ncnn's `register_custom_layer`."""
    params: Mapping[int, Param] = {}
    """By id. ncnn must read each as its Python type: int, float, string, or a list of numbers."""
    weights: Sequence[Value | ArrayLike] = ()
    """Constant operands or arrays. They are stored as plain float32: `mb.load(size, 1)`."""


Function = TypeVar("Function", bound=Callable[..., NcnnLayer])


def ncnn_layer(op: Op) -> Callable[[Function], Function]:
    """Declare that ncnn runs `op` as the layer that `function(*operands, **attrs)` describes.

    The op's data operands and results are the layer's blobs, less a first axis of size 1.
    """
    if not isinstance(op, Op):
        raise PassError("write @nnconv.ncnn_layer(MyOp), where MyOp is a @nnconv.custom_op")

    def register(function: Function) -> Function:
        def lower(net: Net, node: Node, /, *operands: Value, **attrs: Any) -> Sequence[Value]:
            with layer_rule(function, node.origins):
                kind, params, weights = _checked(function(*operands, **attrs))
            inputs = [net.blob(x, _blob_shape(x)) for x in operands[: op.data_operands]]
            shapes = [_blob_shape(y) for y in node.outputs]
            blobs = net.multi_layer(kind, inputs, shapes, params, weights)
            note_release(net.graph, blobs[0].producer)
            net.graph.info.note(f"register the layer {kind!r} with ncnn before loading the model")
            return net.without_loose_ends(blobs, node)

        LOWERINGS[op] = lower
        return function

    return register


def _blob_shape(value: Value) -> Shape:
    shape = value.shape[1:] if value.shape[:1] == (1,) else value.shape
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"ncnn's tensors have at most {MAX_RANK} axes")
    return shape or (1,)


def _checked(layer: object) -> tuple[str, dict[int, Param], list[Weight]]:
    if not isinstance(layer, NcnnLayer):
        raise TypeError(f"it must return an NcnnLayer, not {layer!r}")
    if not (layer.kind.isascii() and layer.kind.isidentifier()):
        raise ValueError(f"{layer.kind!r} cannot be the type of a layer")
    weights = [
        weight_of(x) if isinstance(x, Value) else Weight(Strided(np.array(x, FLOAT32)))
        for x in layer.weights
    ]
    return layer.kind, {key: _param(key, value) for key, value in layer.params.items()}, weights


def _param(key: object, value: Any) -> Param:
    if type(key) is not int or not 0 <= key < FEATURE_MASK:
        raise ValueError(f"parameter ids run from 0 to {FEATURE_MASK - 1}, so {key!r} is none")
    if isinstance(value, str):
        if value.isascii() and value.isprintable() and can_hold(value):
            return value
    elif isinstance(value, Real | list | tuple | np.ndarray):
        numbers = np.asarray(value)  # gives the numbers of a list one type
        if numbers.ndim < 2 and numbers.dtype.kind == "f" and not np.isnan(numbers).any():
            return numbers.tolist()
        if numbers.ndim < 2 and numbers.dtype.kind in "iub" and (abs(numbers) < 2**31).all():
            return numbers.astype(int).tolist()
    raise ValueError(f"a .param file cannot hold {value!r} as parameter {key}")
