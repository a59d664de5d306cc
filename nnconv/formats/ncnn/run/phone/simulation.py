"""Runs a .param layer by layer, rounding where ncnn on an ARM processor would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from nnconv.errors import RunError, UnsupportedError
from nnconv.formats.interface import Arrays
from nnconv.formats.ncnn.file.layouts import Counts, memory_shape
from nnconv.formats.ncnn.file.param import ParamLayer, parse_param
from nnconv.formats.ncnn.file.paths import find_weights
from nnconv.formats.ncnn.file.weights import read_arrays
from nnconv.formats.ncnn.lift.lifting import apply_rule
from nnconv.formats.ncnn.lift.registry import NcnnNode
from nnconv.formats.ncnn.lower.half_layers import HALF_LAYERS, NO_HALF_STORAGE, mask_of
from nnconv.formats.ncnn.run.phone.arithmetic import HalfBuilder
from nnconv.tensor.half import LARGEST_HALF, Array, rounded

# These also round their weights or their partial sums. The others round only what they take and
# give, so the ncnn at hand computes them.
_ROUNDING_WITHIN = {"Convolution", "Convolution1D", "ConvolutionDepthWise", "Deconvolution"}
_ROUNDING_WITHIN |= {"DeconvolutionDepthWise", "InnerProduct", "Gemm", "MatMul", "Pooling"}
_ROUNDING_WITHIN |= {"MultiHeadAttention", "RNN", "GRU", "LSTM", "BatchNorm", "BinaryOp"}
_ROUNDING_WITHIN |= {"Eltwise", "Sigmoid", "Softmax", "Swish"}


def _stores_half(layer: ParamLayer) -> bool:
    return layer.kind in HALF_LAYERS and not mask_of(layer.params) & NO_HALF_STORAGE


class Phone:
    """`run` computes a file's blobs in the ncnn at hand."""

    def __init__(self, path: Path, run: Callable[..., Arrays]) -> None:
        self.path, self._run_here = path, run
        layers = parse_param(path)
        self._steps = list(zip(layers, read_arrays(find_weights(path), layers)))

    @np.errstate(all="ignore")
    def run(self, feeds: Arrays, names: Sequence[str]) -> Arrays:
        # ncnn takes ids for floats, everywhere but in Embed.
        blobs = {name: array.view(np.float32) for name, array in feeds.items()}
        halves: set[str] = set()
        origins: dict[str, Arrays] = {}
        """ncnn gives int8 blobs back as floats, so their readers start from before Quantize."""
        last_readers = {blob: layer for layer, _ in self._steps for blob in layer.inputs}
        wanted = set(names)
        for layer, weights in self._steps:
            if layer.kind == "Input":
                if weights and not blobs[layer.outputs[0]].size:  # it has a placeholder
                    shape = memory_shape(Counts(layer.kind, layer.params))
                    blobs[layer.outputs[0]] = np.zeros(shape, np.float32)
                continue
            inputs, mask = [blobs[name] for name in layer.inputs], mask_of(layer.params)
            origin = origins.get(layer.inputs[0]) if layer.inputs else None
            if layer.kind == "Quantize":
                origins[layer.outputs[0]] = {layer.inputs[0]: np.ascontiguousarray(inputs[0])}
            if origin and layer.kind == "Split":
                origins |= dict.fromkeys(layer.outputs, origin)
                results = inputs * len(layer.outputs)
            elif origin:
                results = list(self._run_here(origin, layer.outputs).values())
            elif _stores_half(layer):
                arrays = {role: weight.tensor for role, weight in weights.items()}
                results = self._in_half(layer, arrays, inputs)
                halves.update(layer.outputs)
            elif mask & NO_HALF_STORAGE and not halves.isdisjoint(layer.inputs):
                raise RunError(
                    f"{self.path}: on a phone, layer {layer.name!r} would misread a float16 blob, "
                    "which ncnn does not widen for a layer with its feature mask"
                )
            else:
                results = self._in_float32(layer, inputs)
            blobs.update(zip(layer.outputs, results))
            for name in set(layer.inputs) - wanted:
                if last_readers[name] is layer:
                    del blobs[name]
                    origins.pop(name, None)
        return {name: blobs[name] for name in names}

    def beyond_half(self, samples: Sequence[Arrays], blobs: list[str]) -> list[tuple[str, float]]:
        """The layers that would have to hold a number that float16 cannot, and the largest."""
        peaks: Arrays = {}
        for feeds in samples:
            found = self._run_here(feeds, blobs, peaks=True)
            found |= {
                name: np.abs(x).max(initial=0) for name, x in feeds.items() if x.dtype.kind == "f"
            }
            peaks = {name: max(peak, peaks.get(name, 0)) for name, peak in found.items()}
        largest = {
            layer.name: float(max(peaks.get(blob, 0) for blob in layer.inputs + layer.outputs))
            for layer, _ in self._steps
            if _stores_half(layer)
        }
        return [(name, peak) for name, peak in largest.items() if LARGEST_HALF < peak < np.inf]

    def _in_float32(self, layer: ParamLayer, inputs: list[Array]) -> list[Array]:
        if layer.kind == "Split":
            return inputs * len(layer.outputs)
        feeds = {name: np.ascontiguousarray(x) for name, x in zip(layer.inputs, inputs)}
        return list(self._run_here(feeds, layer.outputs).values())

    def _in_half(self, layer: ParamLayer, arrays: Arrays, inputs: list[Array]) -> list[Array]:
        inputs, results = [rounded(x) for x in inputs], None
        if layer.kind in _ROUNDING_WITHIN and all(x.dtype.kind == "f" for x in arrays.values()):
            build = HalfBuilder(layer.kind, mask_of(layer.params))
            blobs = [build.constant(x[None]) for x in inputs]
            with suppress(UnsupportedError):  # a form that only ncnn knows
                own = NcnnNode(layer.kind, layer.params, arrays, len(layer.outputs))
                results = [build.array(y)[0] for y in apply_rule(own, blobs, build)]
        return [rounded(y) for y in results or self._in_float32(layer, inputs)]
