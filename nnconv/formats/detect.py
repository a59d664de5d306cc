"""Asks the formats whose a file is, and says what it is if nnconv cannot read it."""

from __future__ import annotations

import re
from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats import FORMATS, every_format, listed
from nnconv.formats.frontend.signatures import LFS_POINTER, names_in_zip
from nnconv.formats.interface import Format
from nnconv.formats.pt2 import HOW_TO_EXPORT

_HEAD_BYTES = 4096
_SAVED_MODEL = (
    "a TensorFlow SavedModel; load it in the Keras that wrote it and call "
    "model.save('model.h5'), or convert it to ONNX with tf2onnx"
)
_PYTORCH = f"a PyTorch checkpoint, which needs its Python code; load it, and {HOW_TO_EXPORT}"
_TORCHSCRIPT = f"a TorchScript file; take the model that it was made from, and {HOW_TO_EXPORT}"

# Patterns for the start of a file.
_OTHER_FILES = {
    LFS_POINTER: "a Git LFS pointer, not the model; fetch that with `git lfs pull`",
    rb"....ORTM": "in onnxruntime's own format; convert the .onnx file that it was made from",
    rb"....TFL3": "a TensorFlow Lite model; convert the Keras model that it was made from",
    rb"\x80\x02\x8a\x0al\xfc\x9c": _PYTORCH,
    rb'.{4}\0{4}\{.*"data_offsets"': "a safetensors file, which holds weights alone; "
    f"load them into the PyTorch model, and {HOW_TO_EXPORT}",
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


def detect_format(path: Path) -> Format:
    head = b"" if path.is_dir() else _head(path)
    for format in every_format():
        if format.read and format.detect(path, head):
            return format
    if description := (_other_file(path, head) if head else _other_folder(path)):
        raise ModelError(f"this is {description}")
    sources = [format for format in FORMATS.values() if format.read]
    for format in sources:
        if format.suspect(path, head):
            return format
    if not head:
        raise ModelError("this is a folder, and holds no model that nnconv reads")
    titles = listed([format.title for format in sources], "or")
    raise ModelError(f"this is not a model in a format that nnconv reads ({titles})")


def _head(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise ModelError("this is not a regular file")
    with path.open("rb") as file:
        if head := file.read(_HEAD_BYTES):
            return head
    raise ModelError("the file is empty")


def _other_file(path: Path, head: bytes) -> str | None:
    for pattern, description in _OTHER_FILES.items():
        if re.match(pattern, head, re.DOTALL):
            return description
    members = names_in_zip(path, head)
    if "data.pkl" in members:
        return _TORCHSCRIPT if "constants.pkl" in members else _PYTORCH
    if "saved_model.pb" in members:
        return f"a zip of {_SAVED_MODEL}"
    if path.name in ("saved_model.pb", "keras_metadata.pb"):
        return f"part of {_SAVED_MODEL}"
    if re.fullmatch(r"checkpoint|.*\.(index|data-\d+-of-\d+)", path.name):
        return (
            "part of a TensorFlow checkpoint, which holds no architecture; "
            "load it into the Keras model and call model.save('model.h5')"
        )
    return None


def _other_folder(path: Path) -> str | None:
    if (path / "saved_model.pb").exists() or (path / "saved_model.pbtxt").exists():
        return _SAVED_MODEL
    suffixes = {suffix for format in FORMATS.values() for suffix in format.suffixes}
    models = [part.name for part in path.iterdir() if part.suffix.lower() in suffixes]
    return f"a folder; name the model's file in it, such as {min(models)}" if models else None
