"""Opens an ONNX model in its binary, JSON or text form."""

from __future__ import annotations

import re
from itertools import accumulate
from pathlib import Path

from google.protobuf.message import DecodeError

from nnconv.errors import ModelError
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.spans import Skeleton, skeleton_of
from nnconv.formats.onnx.signatures import onnx_text_form
from nnconv.limits import MAX_NESTING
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
        text = path.read_text("utf-8-sig")
        if form == "onnxtxt":
            _check_nesting(text)
        with warnings.catch_warnings(action="ignore"):
            return onnx.load_model_from_string(text, form)
    except Exception as error:  # each form's parser has errors of its own
        raise ModelError(f"cannot parse it as ONNX in {form} form: {str(error)[:300]}") from None


def _check_nesting(text: str) -> None:
    """This form's parser recurses in C++, without a bound of its own."""
    tokens = re.findall(r'"(?:[^"\\]|\\.)*+"?|#.*|[(){}<>]', text.replace("=>", ""))
    steps = dict.fromkeys("({<", 1) | dict.fromkeys(")}>", -1)
    if max(accumulate(steps.get(token, 0) for token in tokens), default=0) > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
