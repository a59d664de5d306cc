"""Lazy weights, and the only code that calls the kernels."""

from nnconv.tensor.lazy import Deferred, Strided, Tensor, as_tensor, concatenate
from nnconv.tensor.stream import Chunk, Stored, write_chunks
from nnconv.tensor.system import MappedFile

__all__ = [
    "Chunk",
    "Deferred",
    "MappedFile",
    "Stored",
    "Strided",
    "Tensor",
    "as_tensor",
    "concatenate",
    "write_chunks",
]
