"""Values as the text of the page's fields, and back.

JavaScript would turn 255.0 into 255 and round an int64, so the page only passes text on.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnconv.edit.script import Edit
from nnconv.edit.text import parse_shape, parse_size, parse_value
from nnconv.tensor import Tensor

MAX_SHOWN_VALUES = 256
_MAX_TEXT = 2000
_MAX_LISTED_TEXT = 60


def typed_edit(edit: Edit, typed: Mapping[str, str]) -> Edit:
    """`edit` with the fields that were typed."""

    def parsed(field: str, text: str) -> Any:
        if field == "shape":
            return parse_shape(text, str(edit.get("name")))
        if field == "size":
            return parse_size(text)
        return parse_value(text) if text else None

    return {**edit, **{field: parsed(field, text) for field, text in typed.items()}}


def field_of(value: Any) -> dict[str, Any]:
    """Its text, and whether typing that gives the value back."""
    if value is None or (isinstance(value, str) and value and parse_value(value) == value):
        return {"text": value or "", "editable": True}
    try:
        return {"text": json.dumps(_plain(value), ensure_ascii=False), "editable": True}
    except TypeError:
        return {"text": str(value)[:_MAX_TEXT], "editable": False}


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor) and value.size <= MAX_SHOWN_VALUES:
        numbers = value.numpy().tolist()
        return numbers if value.dtype == np.float64 else _plain(numbers)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            single = np.float32(value)
        # 0.01 as a float32 is 0.009999999776482582 as a float64.
        return float(str(single)) if float(single) == value else value
    return value


def edit_in_words(edit: Edit) -> str:
    def shown(field: str, value: Any) -> str:
        if field == "npy" and value:
            return f"from a .npy file of {len(value.rstrip('=')) * 3 // 4:,} bytes"
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        text = text if len(text) <= _MAX_LISTED_TEXT else f"{text[:_MAX_LISTED_TEXT]}…"
        return f"{field} {text}"

    fields = [(key, value) for key, value in edit.items() if value not in ("", [], {})]
    listed = ", ".join(shown(key, value) for key, value in fields if key != "op")
    return f"{edit['op']}: {listed}" if listed else edit["op"]
