"""Shows and saves named arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnconv.errors import OptionError, OutputError, printable
from nnconv.formats.backend.staging import StagedFiles

_FIRST = 8
_TOP = 5


def show_array(name: str, array: Any, ranked: bool = False) -> None:
    """With `ranked`, a vector of scores shows its largest values in place of its first."""
    if not isinstance(array, np.ndarray):
        print(f"{printable(name)}: not a tensor, but a {type(array).__name__}")
        return
    print(f"{printable(name)}: {array.dtype}{list(array.shape)}")
    if array.dtype.kind not in "fiub":
        print(f"  first: {array.flat[:_FIRST].tolist()!r}")
        return
    is_finite = np.isfinite(array)
    finite = array if is_finite.all() else array[is_finite]
    if finite.size:
        mean, spread = finite.mean(dtype=float), finite.std(dtype=float)
        print(
            f"  min {finite.min():.6g}, max {finite.max():.6g}, mean {mean:.6g}, std {spread:.6g}"
        )
    if finite.size < array.size:
        print(f"  {array.size - finite.size:,} values are NaN or infinite")
    elif ranked and array.dtype.kind == "f" and array.squeeze().ndim == 1 and array.size > _FIRST:
        best = np.argsort(-array.ravel(), kind="stable")[:_TOP]
        print("  top five: " + ", ".join(f"{i}: {array.flat[i]:.6g}" for i in best))
        return
    if array.size:
        form = "{:.6g}" if array.dtype.kind == "f" else "{}"
        more = ", ..." if array.size > _FIRST else ""
        print(f"  first: {', '.join(map(form.format, array.flat[:_FIRST]))}{more}")


def save_arrays(arrays: Mapping[str, Any], path: Path, protected: Sequence[Path]) -> None:
    """`numpy.savez` would take an array called "file" for its own argument."""
    from zipfile import ZipFile

    if path.suffix.lower() != ".npz":
        raise OptionError(f"--save writes an .npz file, which {str(path)!r} is not")
    with StagedFiles(protected) as files, ZipFile(files.stage(path), "w") as archive:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or array.dtype.hasobject:
                raise OutputError(f"cannot save {name!r}: it is not a tensor of numbers")
            with archive.open(f"{printable(name)}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
