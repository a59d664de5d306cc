"""Keras models, read without Keras and without running anything stored in them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nnconv.errors import ModelError
from nnconv.formats.frontend.signatures import names_in_zip
from nnconv.formats.interface import Format, lazy

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


def _detect(path: Path, head: bytes) -> bool:
    if not head:
        return (path / "config.json").exists() and any(path.glob("model.weights.*"))
    if head.startswith(b"PK"):
        members = names_in_zip(path, head)
        of_others = ["archive_format", "data.pkl", "saved_model.pb"]
        return "config.json" in members and members.isdisjoint(of_others)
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


def _store(model: Any, folder: Path) -> Path | None:
    """A model saves itself, so Keras is never imported here."""
    if isinstance(model, bytes) and model.startswith((b"PK", _HDF5_MAGIC)):
        path = folder / ("model.keras" if model.startswith(b"PK") else "model.h5")
        path.write_bytes(model)  # Keras, which verifies it, goes by the suffix
        return path
    bases = [kind.__module__.split(".") for kind in type(model).__mro__ if kind.__name__ == "Model"]
    if not any("keras" in packages or "tf_keras" in packages for packages in bases):
        return None
    if not model.built:
        raise ModelError("the model is not built; give it an Input, or call it once")
    path = folder / "model.keras"
    model.save(str(path))
    return path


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
    store=_store,
    read=lazy("nnconv.formats.keras.lift.lifting.read"),
    lift=lazy("nnconv.formats.keras.lift.lifting.lift"),
    supported=_supported,
    editor=lazy("nnconv.formats.keras.editing.KerasEditor"),
    framework=lazy("nnconv.formats.keras.run.safety.framework"),
)
