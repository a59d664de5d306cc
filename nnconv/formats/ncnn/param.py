"""Parses a .param file, whichever tool wrote it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from nnconv.errors import ModelError
from nnconv.formats.ncnn.net import Param
from nnconv.formats.ncnn.writer import ARRAY_BASE, MAGIC

_PARAM_IDS = 32
_WORD = re.compile(r'[^\s"]*"[^"]*"|\S+', re.ASCII)


class ParamLayer(NamedTuple):
    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    params: dict[int, Param]


def parse_param(path: Path) -> list[ParamLayer]:
    text = path.read_text("utf-8-sig", errors="surrogateescape")
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) < 2 or lines[0][1].strip() != str(MAGIC):
        raise ModelError(f"this is not an ncnn .param file, which starts with {MAGIC}")
    layers = []
    for number, line in lines[2:]:
        try:
            layers.append(_layer(line))
        except (ValueError, IndexError):
            raise ModelError(f"line {number} is not a layer: {line.strip()[:80]!r}") from None
    header = re.fullmatch(r"\s*(\d{1,9})\s+(\d{1,9})\s*", lines[1][1], re.ASCII)
    if header is None:
        raise ModelError(f"line {lines[1][0]} does not hold the counts of layers and blobs")
    if int(header[1]) != len(layers):
        raise ModelError(f"its header counts {header[1]} layers, but it has {len(layers)}")
    if int(header[2]) < (blobs := sum(len(layer.outputs) for layer in layers)):
        raise ModelError(f"its header counts {header[2]} blobs, but it has {blobs}")
    return layers


def _layer(line: str) -> ParamLayer:
    kind, name, inputs, outputs, *rest = re.split(r"[ \t\r]+", line.strip(" \t\r"))
    reads, blobs = int(inputs), int(inputs) + int(outputs)
    if not 0 <= reads <= blobs <= len(rest):
        raise ValueError
    params = dict(map(_param, _WORD.findall(" ".join(rest[blobs:]))))
    return ParamLayer(kind, name, rest[:reads], rest[reads:blobs], params)


def _param(word: str) -> tuple[int, Param]:
    key, text = word.split("=", 1)
    if not 0 <= (ARRAY_BASE - int(key) if int(key) < 0 else int(key)) < _PARAM_IDS:
        raise ValueError
    if text[0] == '"' or text[0].isalpha():
        return int(key), text.strip('"')
    numbers = [float(n) if set(n) & set(".eE") else int(n) for n in text.split(",") if n]
    if any(isinstance(n, int) and abs(n) > 2**32 for n in numbers):
        raise ValueError
    if int(key) <= ARRAY_BASE:
        if numbers[0] != len(numbers) - 1:
            raise ValueError
        return ARRAY_BASE - int(key), numbers[1:]
    return int(key), numbers if "," in text else numbers[0]
