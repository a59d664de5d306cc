"""A model as its file describes it, in one form for all of Keras."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.model.network import Call
from nnconv.ir import FLOAT32
from nnconv.tensor import Tensor

STRING = np.dtype(object)
WHOLE_TYPES = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
RANKS = ("1D", "2D", "3D")
CONV_KINDS = tuple(f"Conv{rank}" for rank in RANKS)
TRANSPOSED_KINDS = tuple(f"Conv{rank}Transpose" for rank in RANKS)
CONV_LSTM_KINDS = tuple(f"ConvLSTM{rank}" for rank in RANKS)
CUDNN_KINDS = ("CuDNNGRU", "CuDNNLSTM")
LOSS_KINDS = ("AddLoss", "AddMetric")
"""The layers that Keras 2 adds to a model for training. No output depends on them."""


class LayerSpec:
    """A layer, or a model of layers. The container fills in `weights`, by role."""

    def __init__(self, kind: str, name: str, config: dict[str, Any], generation: int) -> None:
        self.kind = kind
        self.name = name
        self.config = config
        self.generation = generation
        self.version: object = None
        """Of the outer model: which Keras wrote its architecture, if that is known."""
        self.module: str | None = None
        self.shared_id: Any = None
        """The same for each appearance of a layer that several models share."""
        self.built_shape: Any = None
        """Of the input that it was first called on, if the file says."""
        self.calls: list[Call] = []
        self.is_chained = False
        """Whether a Sequential hands on all that the layer returns."""
        self.weights: dict[str, Tensor] = {}
        self.layers: list[LayerSpec] = []
        self.inputs: Any = []
        self.outputs: Any = []

    def leaves(self) -> Iterator[LayerSpec]:
        """The layers that are not models, at any depth."""
        if not self.layers:
            yield self
        for layer in self.layers:
            yield from layer.leaves()


def declared_shape(config: Any) -> Any:
    return config.get("batch_input_shape") or config.get("batch_shape")


def declared_dtype(config: Any, name: str) -> np.dtype[Any]:
    """Models compute in float32 whatever their policy."""
    dtype = config.get("dtype")
    if dtype in WHOLE_TYPES:
        return np.dtype(str(dtype))
    if dtype == "string":
        return STRING
    if isinstance(dtype, str) and "float" not in dtype:
        raise UnsupportedError(f"input {name!r} holds {dtype}, not numbers")
    return FLOAT32
