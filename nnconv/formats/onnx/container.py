"""Opens an ONNX model in its binary, JSON or text form."""

from __future__ import annotations

from pathlib import Path

from google.protobuf.message import DecodeError

from nnconv.errors import ModelError
from nnconv.formats.onnx.proto import pb
from nnconv.formats.onnx.spans import Skeleton, skeleton_of
from nnconv.formats.signatures import onnx_text_form
from nnconv.tensor import MappedFile


def open_model(path: Path) -> tuple[pb.ModelProto, Skeleton, MappedFile | None]:
    file = MappedFile(path)
    if form := onnx_text_form(file.data[:4096]):
        return _parse_text(path, form), Skeleton(b"", {}, {}), None
    skeleton = skeleton_of(file)
    try:
        return pb.ModelProto.FromString(skeleton.message), skeleton, file
    except DecodeError as error:
        raise ModelError(f"the ONNX file is truncated or damaged ({error})") from None


def _parse_text(path: Path, form: str) -> pb.ModelProto:
    import warnings

    import onnx

    try:
        with warnings.catch_warnings(action="ignore"):
            return onnx.load_model_from_string(path.read_text("utf-8-sig"), form)
    except Exception as error:  # each form's parser has errors of its own
        raise ModelError(f"cannot parse it as ONNX in {form} form: {str(error)[:300]}") from None
