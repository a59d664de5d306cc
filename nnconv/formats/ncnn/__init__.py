"""Tencent's ncnn: a .param text file and a .bin of weights."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats.interface import Format, Runtime, imported, lazy


def _detect(path: Path, head: bytes) -> bool:
    if head.startswith((7767517).to_bytes(4, "little")):
        raise ModelError("this is a binary .param.bin from ncnn2mem; name the text .param instead")
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*7767517\s", head))


def _suspect(path: Path, head: bytes) -> bool:
    if head and path.suffix.lower() == ".bin":
        params = [own.name for own in map(path.with_suffix, (".param", ".PARAM")) if own.is_file()]
        if params:
            raise ModelError(f"these are the weights of an ncnn model; name {params[0]} instead")
    return bool(head) and path.suffix.lower() == ".param"  # the reader says what is wrong


FORMAT = Format(
    "ncnn",
    "ncnn",
    suffixes=[".param"],
    companion_suffix=".bin",
    lacks_batch_axis=True,
    detect=_detect,
    suspect=_suspect,
    read=lazy("nnconv.formats.ncnn.lift.lifting.read"),
    lift=lazy("nnconv.formats.ncnn.lift.lifting.lift"),
    supported=lazy("nnconv.formats.ncnn.lift.lifting.supported"),
    attributes=lazy("nnconv.formats.ncnn.parameters.attributes_of"),
    quantised_part=lazy("nnconv.formats.ncnn.file.quantised.quantised_part"),
    editor=lazy("nnconv.formats.ncnn.editing.NcnnEditor"),
    target=partial(imported, "nnconv.formats.ncnn.lower.lowering.TARGET"),
    lower=lazy("nnconv.formats.ncnn.lower.lowering.lower"),
    write=lazy("nnconv.formats.ncnn.saving.write"),
    snippets={
        "cpp": lazy("nnconv.formats.ncnn.run.snippets.in_cpp"),
        "python": lazy("nnconv.formats.ncnn.run.snippets.in_python"),
    },
    runtime=Runtime(
        "ncnn",
        Path(__file__).parent / "run/child.py",
        contents=lazy("nnconv.formats.ncnn.run.contents.contents"),
        phone=lazy("nnconv.formats.ncnn.run.phone.simulation.Phone"),
        tensor_names=lazy("nnconv.formats.ncnn.file.writer.blob_names"),
    ),
)
