from typing import Any

from numpy.typing import NDArray

HAS_SIMD: bool

def gather(
    source: NDArray[Any], out: NDArray[Any], scale: NDArray[Any] | None = None, simd: bool = True
) -> bool: ...
