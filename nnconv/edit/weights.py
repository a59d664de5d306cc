"""Edits of weights, which are given in the source's own layout."""

from __future__ import annotations

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np

from nnconv.edit.session import Session, operation
from nnconv.errors import EditError
from nnconv.ir import FLOAT32
from nnconv.ir.types import DType
from nnconv.tensor import Strided


def element_type(name: str) -> DType:
    if name not in [str(np.dtype(code)) for code in "?bhiqBHIQefd"]:
        raise EditError(f"{name!r} is not an element type such as float32, int64 or bool")
    return np.dtype(name)


def _array(session: Session, values: Any, file: str | None, npy: str | None) -> Any:
    if sum(given is not None for given in (values, file, npy)) != 1:
        raise EditError('a weight is given by one of "values", "file" and "npy"')
    array: Any
    try:
        if file is not None:
            path = Path(session.folder or "", file).resolve()
            if session.folder and not path.is_relative_to(session.folder.resolve()):
                raise EditError(f"{file!r} is outside the script's folder")
            if not path.is_file():
                raise EditError(f"there is no file {file!r}")
            # Mapping checks the size that it claims; copying lets go of the file.
            array = np.array(np.lib.format.open_memmap(path, "r"))
        elif npy is not None:
            array = np.lib.format.read_array(io.BytesIO(base64.b64decode(npy, validate=True)))
        else:
            array = np.array(values)
    except Exception as error:  # NumPy's header parser lets through whatever Python's raises
        if isinstance(error, EditError):
            raise
        raise EditError(f"cannot read {file or 'the values'} as an array: {error}") from None
    if array.dtype.kind not in "fiub":
        raise EditError(f"a weight holds numbers, not {array.dtype}")
    if not array.size and not session.editor.takes_any_operand:
        raise EditError("a weight cannot be empty")
    return array


def _tensor(array: Any, dtype: DType) -> Strided:
    with np.errstate(all="ignore"):
        converted = np.asarray(array, dtype, order="C")
    changes = (
        np.isfinite(array) != np.isfinite(converted) if dtype.kind == "f" else array != converted
    )
    if changes.any():
        raise EditError(f"the values do not fit {dtype}")
    return Strided(converted)


@operation
def set_weight(
    session: Session,
    *,
    name: str,
    values: Any = None,
    file: str | None = None,
    npy: str | None = None,
    dtype: str | None = None,
) -> None:
    """It keeps its element type unless `dtype` says otherwise. `npy` is an .npy file in base64."""
    graph, old = session.graph, session.tensor(name)
    if old.const is None:
        raise EditError(f"{name!r} is computed, not a weight")
    array = _array(session, values, file, npy)
    kept = old.dtype
    editors = dict.fromkeys(session.editor_of(user) for user in old.users if user.outputs)
    if not all(editor.takes_any_operand for editor in editors):
        # These formats compute in float32, however they store a weight.
        kept = FLOAT32 if kept.kind == "f" else kept
        if dtype and element_type(dtype) != kept:
            raise EditError(f"the layer that reads {name!r} takes {kept}, not {dtype}")
    for editor in editors:
        editor.follow_weight(old, array.shape)
    new = graph.add_constant(_tensor(array, element_type(dtype) if dtype else kept))
    session.set_label(new, old.label)
    graph.replace_uses(old, new)
    graph.erase_if_dead(old.producer)


@operation
def add_weight(
    session: Session,
    *,
    name: str,
    values: Any = None,
    file: str | None = None,
    npy: str | None = None,
    dtype: str | None = None,
) -> None:
    label, array = session.new_label(name), _array(session, values, file, npy)
    usual = FLOAT32 if array.dtype.char in "dg" else array.dtype.newbyteorder("=")
    tensor = _tensor(array, element_type(dtype) if dtype else usual)
    session.set_label(session.graph.add_constant(tensor), label)
