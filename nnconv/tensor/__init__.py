"""Lazy weights, and the only code that calls the kernels."""

from nnconv.tensor.half import LARGEST_HALF, SMALLEST_HALF
from nnconv.tensor.lazy import Deferred, Strided, Tensor, as_tensor, computed, concatenate
from nnconv.tensor.packing import RowWise, dequantized, packed_nibbles, quantized
from nnconv.tensor.stream import Chunk, Stored, write_chunks
from nnconv.tensor.system import MappedFile

__all__ = [
    "LARGEST_HALF",
    "SMALLEST_HALF",
    "Chunk",
    "Deferred",
    "MappedFile",
    "RowWise",
    "Stored",
    "Strided",
    "Tensor",
    "as_tensor",
    "computed",
    "concatenate",
    "dequantized",
    "packed_nibbles",
    "quantized",
    "write_chunks",
]
