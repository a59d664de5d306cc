"""Puts the weights of Keras 1 and of Theano into the layout and meaning of today's."""

from __future__ import annotations

from typing import Any

from nnconv.errors import ModelError
from nnconv.formats.keras.model.sequential import become_chain
from nnconv.formats.keras.model.specs import (
    CONV_KINDS,
    CONV_LSTM_KINDS,
    TRANSPOSED_KINDS,
    LayerSpec,
)
from nnconv.tensor import Tensor, concatenate

# Where each of today's gates is among Keras 1's, which stored the LSTM's as i, c, f, o.
_GATE_ORDERS = {"LSTM": (0, 2, 1, 3), "ConvLSTM2D": (0, 2, 1, 3), "GRU": (0, 1, 2)}
_DEPTHWISE = ("DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D")
_CONVOLVING = (*CONV_KINDS, *TRANSPOSED_KINDS, *CONV_LSTM_KINDS, *_DEPTHWISE)


def _unwrapped(layer: LayerSpec) -> tuple[str, dict[str, Any]]:
    kind, config = layer.kind, layer.config
    while kind in ("TimeDistributed", "Bidirectional"):
        kind, config = config["layer"]["class_name"], config["layer"]["config"]
    return kind, config


def gate_count(layer: LayerSpec) -> int:
    """How many weights Keras 1 may store for each of today's."""
    return len(_GATE_ORDERS.get(_unwrapped(layer)[0], (0,)))


def join_gates(layer: LayerSpec, weights: list[Tensor]) -> list[Tensor]:
    """Each direction has a kernel, a recurrent kernel and a bias for one gate after another."""
    kind, config = _unwrapped(layer)
    order = _GATE_ORDERS[kind]
    joined = []
    for start in range(0, len(weights), 3 * len(order)):
        for part in range(3):
            gates = [weights[start + 3 * gate + part] for gate in order]
            if len({gate.shape for gate in gates}) != 1 or not gates[0].shape:
                raise ModelError(f"the gates of layer {layer.name!r} differ in shape")
            is_first = config.get("data_format") == "channels_first"
            joined.append(concatenate(gates, 0 if is_first else len(gates[0].shape) - 1))
    return joined


def _kernel_roles(layer: LayerSpec) -> list[str]:
    if _unwrapped(layer)[0] not in _CONVOLVING:
        return []
    return [r for r, weight in layer.weights.items() if "kernel" in r and len(weight.shape) > 2]


def reorder_kernels(layer: LayerSpec) -> None:
    """Keras 1 laid kernels out to suit the images, and kept 1D ones with four axes."""
    kind, config = _unwrapped(layer)
    for role in _kernel_roles(layer):
        kernel = layer.weights[role]
        rank = len(kernel.shape)
        if kind == "Conv1D" and rank == 4:
            if kernel.shape[1] != 1 or kernel.shape[3] != config.get("filters"):
                kernel = kernel.transpose(2, 3, 1, 0)
            if kernel.shape[1] == 1:
                kernel = kernel.reshape(kernel.shape[0], *kernel.shape[2:])
        elif config.get("data_format") == "channels_first":
            kernel = kernel.transpose(*range(2, rank), 1, 0)
        if kind == "Conv2DTranspose" and rank == 4:
            kernel = kernel.transpose(0, 1, 3, 2)
        layer.weights[role] = kernel


def has_windows(layer: LayerSpec) -> bool:
    return bool(_kernel_roles(layer))


def adopt_theano(layer: LayerSpec) -> None:
    """Theano convolves where the others correlate, and centres its "same" windows differently."""
    for role in _kernel_roles(layer):
        for axis, size in enumerate(layer.weights[role].shape[:-2]):
            layer.weights[role] = layer.weights[role].slice(axis, range(size - 1, -1, -1))
    kind, config = _unwrapped(layer)
    if config.get("padding") != "same":
        return
    rank = int(kind[kind.rindex("D") - 1])
    window = _per_axis(config.get("kernel_size") or config["pool_size"], rank)
    strides = _per_axis(config.get("strides") or window, rank)
    dilations = _per_axis(config.get("dilation_rate", 1), rank)
    if all(
        n == 1 or (s == 1 and n % 2 and (n == 3 or "kernel_size" in config))
        for n, s in zip(window, strides)
    ):
        return
    if layer.kind not in CONV_KINDS or set(dilations) != {1}:
        config["padding"] = "same, as Theano pads it"  # which no rule takes
        return
    pads = [[size // 2, (size - 1) // 2] for size in window]
    options = {"padding": pads, "data_format": config.get("data_format")}
    pad = LayerSpec(f"ZeroPadding{rank}D", "pad", options if rank > 1 else {"padding": pads[0]}, 2)
    conv = LayerSpec(kind, "conv", config | {"padding": "valid"}, layer.generation)
    conv.weights, layer.weights = layer.weights, {}
    become_chain(layer, [pad, conv])


def _per_axis(option: Any, rank: int) -> list[int]:
    return [option] * rank if isinstance(option, int) else list(option)
