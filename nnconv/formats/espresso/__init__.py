"""Apple Espresso, the format inside a compiled Core ML model."""

from __future__ import annotations

import re
from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats.frontend.signatures import LFS_POINTER
from nnconv.formats.interface import Format, lazy

_ML_PROGRAM = "a Core ML ML Program (model.mil); nnconv reads only Espresso neural networks"
_UNCOMPILED = (
    "an uncompiled Core ML model; compile it with `xcrun coremlcompiler compile`, "
    "and convert the .mlmodelc folder if that holds model.espresso.net"
)


def _detect(path: Path, head: bytes) -> bool:
    if not head:
        if _holds_net(path):
            return True
        _check_core_ml_folder(path)
        return False
    if path.name.lower().endswith((".espresso.shape", ".espresso.weights")):
        raise ModelError(f"this is part of an Espresso model; name {path.stem}.net instead")
    if path.name.lower().endswith(".espresso.net") and not head.startswith(LFS_POINTER):
        return True
    if re.match(rb'pbze|\s*\{.*"(storage"\s*:\s*"[^"]*\.weights|bottom)"', head, re.DOTALL):
        return True
    if path.suffix.lower() in (".mlmodel", ".mil"):
        raise ModelError(f"this is {_ML_PROGRAM if path.suffix == '.mil' else _UNCOMPILED}")
    return False


def _holds_net(folder: Path) -> bool:
    return any(entry.name.lower().endswith(".espresso.net") for entry in folder.iterdir())


def _check_core_ml_folder(path: Path) -> None:
    if (path / "model.mil").exists():
        raise ModelError(f"this is {_ML_PROGRAM}")
    if (path / "Data" / "com.apple.CoreML").exists() or path.suffix.lower() == ".mlpackage":
        raise ModelError(f"this is {_UNCOMPILED}")
    if (path / "model0").is_dir():
        stages = sorted(s.name for s in path.glob("model*") if s.is_dir() and _holds_net(s))
        advice = f"convert its networks one by one: {', '.join(stages)}"
        raise ModelError(
            f"this is a Core ML pipeline; {advice if stages else 'no stage is Espresso'}"
        )
    if parts := [*path.glob("*.espresso.shape"), *path.glob("*.espresso.weights")]:
        raise ModelError(f"the Espresso model in this folder lacks {min(parts).stem}.net")
    if (path / "coremldata.bin").exists():
        raise ModelError("this compiled Core ML model has no model.espresso.net")


FORMAT = Format(
    "espresso",
    "Espresso",
    detect=_detect,
    read=lazy("nnconv.formats.espresso.file.reader.read"),
    lift=lazy("nnconv.formats.espresso.lift.lifting.lift"),
    supported=lazy("nnconv.formats.espresso.lift.lifting.supported"),
)
