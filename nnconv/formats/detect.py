"""Tells a source's format from its content, and what a file is if nnconv cannot read it."""

from __future__ import annotations

import re
from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats.frontend.signatures import LFS_POINTER, is_onnx

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_MODEL_SUFFIXES = (".h5", ".hdf5", ".keras", ".onnx", ".param", ".nn")
_SAVED_MODEL = (
    "a TensorFlow SavedModel; load it in the Keras that wrote it and call "
    "model.save('model.h5'), or convert it to ONNX with tf2onnx"
)
_PYTORCH = "a PyTorch checkpoint, which needs its Python code; export it with torch.onnx.export"
_ML_PROGRAM = "a Core ML ML Program (model.mil); nnconv reads only Espresso neural networks"
_UNCOMPILED = (
    "an uncompiled Core ML model; compile it with `xcrun coremlcompiler compile`, "
    "and convert the .mlmodelc folder if that holds model.espresso.net"
)

# Patterns for the start of a file.
_OTHER_FILES = {
    LFS_POINTER: "a Git LFS pointer, not the model; fetch that with `git lfs pull`",
    rb"....ORTM": "in onnxruntime's own format; convert the .onnx file that it was made from",
    rb"....TFL3": "a TensorFlow Lite model; convert the Keras model that it was made from",
    rb"\x80\x02\x8a\x0al\xfc\x9c": _PYTORCH,
    rb"\x80[\x02-\x05]": "a Python pickle, which can run code and is never opened; "
    "load it yourself if you trust it, and save the model with model.save()",
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar": "a gzip or other archive; "
    "unpack it first",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|head)": "a web page (HTML), not the model; "
    "download the raw file again",
    rb'\s*\{.*"(modelTopology|weightsManifest)"': "a TensorFlow.js model; "
    "turn it into a Keras .h5 with tensorflowjs_converter",
    rb'\s*\{.*"class_name"': "a Keras architecture without weights; "
    "convert the file of weights, and name this one with --architecture",
}


def detect_format(path: Path) -> str:
    if path.is_dir():
        has_config = (path / "config.json").exists()
        if has_config and any(path.glob("model.weights.*")):
            return "keras"
        if _holds_net(path):
            return "espresso"
        _check_core_ml_folder(path)
        if (path / "saved_model.pb").exists() or (path / "saved_model.pbtxt").exists():
            raise ModelError(f"this is {_SAVED_MODEL}")
        for name in sorted(
            part.name for part in path.iterdir() if part.suffix.lower() in _MODEL_SUFFIXES
        ):
            raise ModelError(f"this is a folder; name the model's file in it, such as {name}")
        if has_config:  # the reader says what is missing
            return "keras"
        raise ModelError("this is a folder, and holds no model that nnconv reads")
    if path.exists() and not path.is_file():
        raise ModelError("this is not a regular file")
    with path.open("rb") as file:
        head = file.read(4096)
    if not head:
        raise ModelError("the file is empty")
    if re.match(rb"(\xef\xbb\xbf)?\s*7767517\s", head):
        return "ncnn"
    if head.startswith((7767517).to_bytes(4, "little")):
        raise ModelError("this is a binary .param.bin from ncnn2mem; name the text .param instead")
    if path.name.lower().endswith((".espresso.shape", ".espresso.weights")):
        raise ModelError(f"this is part of an Espresso model; name {path.stem}.net instead")
    if path.name.lower().endswith(".espresso.net") and not head.startswith(b"version https:"):
        return "espresso"
    if re.match(rb'pbze|\s*\{.*"(storage"\s*:\s*"[^"]*\.weights|bottom)"', head, re.DOTALL):
        return "espresso"
    if path.suffix.lower() in (".mlmodel", ".mil"):
        raise ModelError(f"this is {_ML_PROGRAM if path.suffix == '.mil' else _UNCOMPILED}")
    if re.match(rb"[\x10-\x14]\0{7}", head):  # the version; there is no magic number
        return "barracuda"
    if path.suffix.lower() == ".nn" and head[1:8] == bytes(7):  # the reader names the version
        return "barracuda"
    if head.startswith(b"PK"):
        _check_zip(path)
        return "keras"
    if head.startswith(_HDF5_MAGIC) or _has_user_block(path):
        return "keras"
    if head.startswith(b"{") and b'"weight_map"' in head:  # the index of sharded weights
        return "keras"
    if is_onnx(head) and not path.name.startswith("saved_model."):
        return "onnx"
    for pattern, description in _OTHER_FILES.items():
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"this is {description}")
    if path.name in ("saved_model.pb", "keras_metadata.pb"):
        raise ModelError(f"this is part of {_SAVED_MODEL}")
    if re.fullmatch(r"checkpoint|.*\.(index|data-\d+-of-\d+)", path.name):
        raise ModelError(
            "this is part of a TensorFlow checkpoint, which holds no architecture; "
            "load it into the Keras model and call model.save('model.h5')"
        )
    # Protobuf's fields may come in any order.
    if path.suffix.lower() == ".onnx" and head[0] in b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72":
        return "onnx"
    if path.suffix.lower() == ".param":  # the reader says what is wrong
        return "ncnn"
    for param in map(path.with_suffix, (".param", ".PARAM")):
        if path.suffix.lower() == ".bin" and param.is_file():
            raise ModelError(f"these are the weights of an ncnn model; name {param.name} instead")
    raise ModelError(
        "this is not a model in a format that nnconv reads "
        "(Keras, ONNX, ncnn, Espresso or Barracuda)"
    )


def _has_user_block(path: Path) -> bool:
    """HDF5 may start at 512 bytes or any later power of two."""
    with path.open("rb", buffering=0) as file:
        for power in range(9, path.stat().st_size.bit_length()):
            file.seek(2**power)
            if file.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC:
                return True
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
    for part in sorted([*path.glob("*.espresso.shape"), *path.glob("*.espresso.weights")]):
        raise ModelError(f"the Espresso model in this folder lacks {part.stem}.net")
    if (path / "coremldata.bin").exists():
        raise ModelError("this compiled Core ML model has no model.espresso.net")


def _check_zip(path: Path) -> None:
    from nnconv.formats.keras.file.members import Zip

    names = {name.rpartition("/")[2] for name in Zip(path).entries}
    if "data.pkl" in names:
        raise ModelError(f"this is {_PYTORCH}")
    if "saved_model.pb" in names:
        raise ModelError(f"this is a zip of {_SAVED_MODEL}")
    if "config.json" not in names:
        raise ModelError("this zip is not a .keras model; if a model is inside, unpack it first")
