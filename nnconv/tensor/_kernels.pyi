from typing import Any

from numpy.typing import NDArray

HAS_SIMD: bool

def gather(
    source: NDArray[Any], out: NDArray[Any], scale: NDArray[Any] | None = None, simd: bool = True
) -> bool: ...
def add_products_in_half(
    sums: NDArray[Any], a: NDArray[Any], b: NDArray[Any], simd: bool = True
) -> None: ...
def read_runs(file: int, offsets: NDArray[Any], rows: NDArray[Any]) -> bool: ...
def write_rows(file: int, offset: int, pitch: int, rows: NDArray[Any]) -> None: ...
