"""Finds each layer's weights among the blobs, in every encoding."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.espresso.file.files import Blobs
from nnconv.ir import FLOAT32
from nnconv.tensor import Deferred, Strided, Tensor

Config = dict[str, Any]
"""A layer's keys, with its `weights` among them. A key that has been read is taken out."""


def take_weights(kind: str, config: Config, blobs: Blobs, width: int) -> dict[str, Tensor]:
    """The weights by role. Keys of encodings that are not known stay, and refuse the layer."""
    if kind == "batchnorm":
        return {
            "parameters": blobs.read(config.pop("blob_batchnorm_params"), "<f4", (config["C"], 4))
        }
    if kind == "instancenorm_1d":
        return {key: blobs.read(config.pop(key), "<f4", (width,)) for key in ("wGamma", "wBeta")}
    if kind == "load_constant":
        shape = tuple(config.pop(axis) for axis in "nkhw")
        return {"value": blobs.read(config.pop("constant_blob"), "<f4", shape)}
    if kind == "inner_product":
        shape = (config["nC"], config["nB"])
    elif kind in ("convolution", "deconvolution"):
        if config["K"] % config.get("n_groups", 1):
            raise ModelError("its groups do not divide its channels")
        shape = (config["C"], config["K"] // config.get("n_groups", 1), config["Ny"], config["Nx"])
    else:
        return {}
    if kind == "deconvolution" and config.get("n_groups", 1) == 1 and 1 not in shape[:2]:
        # Its inputs come first. Which axis the scales of 8-bit weights would follow is not known.
        stored = _floats(config, blobs, (shape[1], shape[0], *shape[2:]))
        kernel = None if stored is None else stored.transpose(1, 0, 2, 3)
    else:
        kernel = _kernel(config, blobs, shape)
    weights = {} if kernel is None else {"kernel": kernel}
    biases = config.pop("blob_biases", None)
    if config.pop("has_biases", 0):
        weights["bias"] = blobs.read(biases, "<f4", shape[:1])
    return weights


def _floats(config: Config, blobs: Blobs, shape: tuple[int, ...]) -> Tensor | None:
    for key, dtype in (("blob_weights", "<f4"), ("blob_weights_f16", "<f2")):
        if key in config:
            return blobs.read(config.pop(key), dtype, shape).as_float32()
    return None


def _kernel(config: Config, blobs: Blobs, shape: tuple[int, ...]) -> Tensor | None:
    if (floats := _floats(config, blobs, shape)) is not None:
        return floats
    per_output = (shape[0], *[1] * (len(shape) - 1))
    for key, dtype in (("W_U8", "u1"), ("W_S8", "i1")):
        if key in config:
            if config.get("quantization_mode") in (0, 1):
                del config["quantization_mode"]
            scale = blobs.read(config.pop("per_ch_qscale"), "<f4", per_output)
            bias = blobs.read(config.pop("per_ch_qbias"), "<f4", per_output)
            levels = blobs.read(config.pop(key), dtype, shape)
            return Deferred(shape, FLOAT32, partial(_decoded, levels, scale, bias))
    if "quantization_lut_weights_blob" in config and "quantization_ranges_blob" in config:
        levels = blobs.read(config.pop("quantization_lut_weights_blob"), "u1", shape)
        ranges = blobs.read(config.pop("quantization_ranges_blob"), "<f4", (2, *per_output))

        def load() -> Tensor:
            low, high = ranges.numpy()
            with np.errstate(all="ignore"):
                return _decoded(levels, Strided((high - low) / np.float32(255)), Strided(low))

        return Deferred(shape, FLOAT32, load)
    return None


def _decoded(levels: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        values = levels.numpy() * scale.numpy()
        values += bias.numpy()
    return Strided(values)
