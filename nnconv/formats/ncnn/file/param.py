"""The syntax of a .param file: parses any tool's, and writes what old runtimes read too."""

from __future__ import annotations

import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.ncnn.file.vocabulary import (
    ARRAY_BASE,
    INT_RANGE,
    LARGEST,
    MAGIC,
    PLACEHOLDER,
    Param,
)
from nnconv.limits import MAX_NODES

_PARAM_IDS = 32
_WORD = re.compile(r'[^\s"]*"[^"]*"|\S+', re.ASCII)
_COMMENT = re.compile("#|//")
_BARE_TEXT = re.compile(r"[A-Za-z][!-~]*")
_FIRST_READ, _MAX_TEXT = 15, 254  # ncnn reads a value up to a comma or a space, then the rest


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
    if len(lines) > MAX_NODES:
        raise ModelError(f"it has more layers than the limit of {MAX_NODES:,}")
    header = re.fullmatch(r"\s*(\d{1,9})\s+(\d{1,9})\s*", lines[1][1], re.ASCII)
    if header is None:
        raise ModelError(f"line {lines[1][0]} does not hold the counts of layers and blobs")
    count = int(header[1])
    layers: list[ParamLayer] = []
    for number, line in lines[2:]:
        # ncnn stops at the first word after its last layer that is no parameter.
        is_past_the_end = len(layers) >= count
        if is_past_the_end and _COMMENT.match(line.strip()):
            continue
        try:
            layers.append(_layer(line, is_last=len(layers) == count - 1))
        except (ValueError, IndexError):
            if not is_past_the_end or re.match(r"\s*-?\d+=", line):
                raise ModelError(f"line {number} is not a layer: {line.strip()[:80]!r}") from None
    if count != len(layers):
        raise ModelError(f"its header counts {header[1]} layers, but it has {len(layers)}")
    if int(header[2]) < (blobs := sum(len(layer.outputs) for layer in layers)):
        raise ModelError(f"its header counts {header[2]} blobs, but it has {blobs}")
    return layers


def _layer(line: str, is_last: bool) -> ParamLayer:
    kind, name, inputs, outputs, *rest = re.split(r"[ \t\r]+", line.strip(" \t\r"))
    reads, blobs = int(inputs), int(inputs) + int(outputs)
    if not 0 <= reads <= blobs <= len(rest):
        raise ValueError
    words = _WORD.findall(" ".join(rest[blobs:]))
    params = dict(
        map(_param, takewhile(lambda word: not (is_last and _COMMENT.match(word)), words))
    )
    if kind == "MemoryData" and PLACEHOLDER in params:
        kind = "Input"
    return ParamLayer(kind, name, rest[:reads], rest[reads:blobs], params)


def _param(word: str) -> tuple[int, Param]:
    key, text = word.split("=", 1)
    if not 0 <= (ARRAY_BASE - int(key) if int(key) < 0 else int(key)) < _PARAM_IDS:
        raise ValueError
    if int(key) >= 0 and (text[0] == '"' or text[0].isalpha()):
        return int(key), text.strip('"')
    numbers = [_finite(float(n)) if set(n) & set(".eE") else int(n) for n in text.split(",") if n]
    if any(isinstance(n, int) and n not in INT_RANGE for n in numbers):
        raise ValueError
    if int(key) <= ARRAY_BASE:
        if numbers[0] != len(numbers) - 1:
            raise ValueError
        return ARRAY_BASE - int(key), numbers[1:]
    return int(key), numbers if "," in text else numbers[0]


def _finite(number: float) -> float:
    return min(max(number, -LARGEST), LARGEST)


def format_param(key: int, value: Param) -> str:
    if type(value) is int and value in INT_RANGE:
        return f"{key}={value}"
    if isinstance(value, str):
        if not can_hold(value):
            raise UnsupportedError(f"a .param file cannot hold the text {value[:80]!r}")
        return f"{key}={value}" if _BARE_TEXT.fullmatch(value) else f'{key}="{value}"'
    if isinstance(value, int | float | np.number):
        return f"{key}={_number(value)}"
    return f"{ARRAY_BASE - key}={','.join([str(len(value)), *map(_number, value)])}"


def _number(value: float | np.number) -> str:
    if isinstance(value, int | np.integer):
        if int(value) in INT_RANGE:
            return str(int(value))
    elif value == value:
        # Nine digits give back every float32, and old runtimes misread more.
        return f"{np.float32(_finite(float(value))):.8e}"
    raise UnsupportedError(f"a .param file cannot hold the number {value}")


def _is_one_quoted_word(text: str) -> bool:
    return not _BARE_TEXT.fullmatch(text) and "," not in text and " " not in text


def can_hold(text: str) -> bool:
    """If ncnn's first read stops just before the closing quote, it never gets past that."""
    is_stuck = _is_one_quoted_word(text) and len(text) + 1 == _FIRST_READ
    return len(text) <= _MAX_TEXT and '"' not in text and not is_stuck


def closes_early(text: str) -> bool:
    """Whether ncnn's first read takes the closing quote, which old releases then look for."""
    return _is_one_quoted_word(text) and len(text) + 2 <= _FIRST_READ
