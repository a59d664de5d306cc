"""ONNX. The `onnx` package takes most of a second to import, so only rare paths use it."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any

from nnconv.formats.interface import Format, Runtime, imported, lazy
from nnconv.formats.onnx.signatures import is_onnx


def _detect(path: Path, head: bytes) -> bool:
    return is_onnx(head) and not path.name.startswith("saved_model.")


def _suspect(path: Path, head: bytes) -> bool:
    """Protobuf's fields may come in any order."""
    starts_with_field = re.match(rb"[\x08\x12\x1a\x22\x28\x32\x3a\x42\x72]", head)
    return path.suffix.lower() == ".onnx" and bool(starts_with_field)


def _store(model: Any, folder: Path) -> Path | None:
    if getattr(getattr(model, "DESCRIPTOR", None), "full_name", None) != "onnx.ModelProto":
        return None
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


FORMAT = Format(
    "onnx",
    "ONNX",
    suffixes=[".onnx"],
    detect=_detect,
    suspect=_suspect,
    store=_store,
    read=lazy("nnconv.formats.onnx.file.reader.read"),
    lift=lazy("nnconv.formats.onnx.lift.lifting.lift"),
    lift_for_types=lazy("nnconv.formats.onnx.lift.lifting.lift_for_types"),
    supported=lazy("nnconv.formats.onnx.lift.lifting.supported"),
    attributes=lazy("nnconv.formats.onnx.inner_graphs.attributes_of"),
    quantised_part=lazy("nnconv.formats.onnx.file.quantised.quantised_part"),
    editor=lazy("nnconv.formats.onnx.editing.editor.OnnxEditor"),
    target=partial(imported, "nnconv.formats.onnx.lower.lowering.TARGET"),
    lower=lazy("nnconv.formats.onnx.lower.lowering.lower"),
    write=lazy("nnconv.formats.onnx.file.writer.write"),
    snippets={
        "cpp": lazy("nnconv.formats.onnx.run.snippets.in_cpp"),
        "python": lazy("nnconv.formats.onnx.run.snippets.in_python"),
    },
    runtime=Runtime(
        "onnxruntime",
        Path(__file__).parent / "run/child.py",
        accepts=lazy("nnconv.formats.onnx.run.safety.accepts"),
        tensor_names=lambda graph: lazy("nnconv.formats.onnx.file.names.Naming")(graph).values,
    ),
)
