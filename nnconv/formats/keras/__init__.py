"""Keras models, read without Keras and without running anything stored in them."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats.frontend.signatures import names_in_zip
from nnconv.formats.interface import Format, lazy

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


def _detect(path: Path, head: bytes) -> bool:
    if not head:
        return (path / "config.json").exists() and any(path.glob("model.weights.*"))
    if head.startswith(b"PK"):
        members = names_in_zip(path, head)
        return "config.json" in members and members.isdisjoint(["data.pkl", "saved_model.pb"])
    is_index_of_shards = head.startswith(b"{") and b'"weight_map"' in head
    return head.startswith(_HDF5_MAGIC) or is_index_of_shards or _has_user_block(path)


def _has_user_block(path: Path) -> bool:
    """HDF5 may start at 512 bytes or any later power of two."""
    with path.open("rb", buffering=0) as file:
        for power in range(9, path.stat().st_size.bit_length()):
            file.seek(2**power)
            if file.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC:
                return True
    return False


def _suspect(path: Path, head: bytes) -> bool:
    if head.startswith(b"PK"):
        raise ModelError("this zip is not a .keras model; if a model is inside, unpack it first")
    return not head and (path / "config.json").exists()  # the reader says what is missing


def _read_ahead(path: Path) -> None:
    from nnconv.formats.keras.file.hdf5_process import library

    library.read_ahead(path)


def _supported() -> dict[str, list[str]]:
    from nnconv.formats.keras.lift.activations import ACTIVATIONS
    from nnconv.formats.keras.lift.functions.table import FUNCTIONS
    from nnconv.formats.keras.lift.rules import all_rules, nesting, refused

    hidden = (refused.refuse, nesting.batch_to_time, nesting.time_to_batch)
    return {
        "layers": [name for name, rule in all_rules().items() if rule.function not in hidden],
        "activations": list(ACTIVATIONS),
        "functions, as layers or inside a Lambda": list(FUNCTIONS),
    }


FORMAT = Format(
    "keras",
    "Keras",
    suffixes=[".h5", ".hdf5", ".keras"],
    detect=_detect,
    suspect=_suspect,
    read_ahead=_read_ahead,
    read=lazy("nnconv.formats.keras.lift.lifting.read"),
    lift=lazy("nnconv.formats.keras.lift.lifting.lift"),
    supported=_supported,
    editor=lazy("nnconv.formats.keras.editing.KerasEditor"),
    framework=lazy("nnconv.formats.keras.run.safety.framework"),
)
