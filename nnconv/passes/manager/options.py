"""The options of a pass: its keyword-only parameters, read from text as their annotations say."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from nnconv.ir.attributes import converter, described

_QUOTED = r""""(?:[^"]|"")*"|'(?:[^']|'')*'"""
_ITEM = re.compile(rf"(?:=(?:{_QUOTED})|[^,])+")
_SETTING = re.compile(rf":([^:=]*)(?:=(?:({_QUOTED})(?=:|$)|(.*?)(?=:[\w-]+=|$)))?", re.DOTALL)
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def items_of(text: str) -> list[str]:
    """Split at the commas that are not inside a quoted value."""
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def settings_of(item: str) -> dict[str, str]:
    """Those of `name:key=value:key="value"`. A colon that no `key=` follows is part of a value."""
    return {
        key.replace("-", "_"): quoted[1:-1].replace(quoted[0] * 2, quoted[0]) if quoted else plain
        for key, quoted, plain in _SETTING.findall(item)
    }


def setting(key: str, value: Any) -> str:
    """An option as `--passes` takes it."""
    value = value.value if isinstance(value, Enum) else value
    text = "/".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    if re.search(r"""[,:="']|\s$""", text):
        text = '"' + text.replace('"', '""') + '"'
    return f":{key}={text}"


def option_value(hint: Any, given: Any) -> Any:
    """From text, or from a value given in Python. Raises TypeError or ValueError."""
    return _parsed(hint, given) if isinstance(given, str) else converter(hint)(given)


def in_words(hint: Any) -> str:
    is_list = get_origin(hint) in (tuple, list, Sequence)
    return described(hint) + (", written like 1/2/3" if is_list else "")


def _parsed(hint: Any, text: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        if NoneType in arguments and text.lower() == "none":
            return None
        for choice in arguments:
            with suppress(TypeError, ValueError):
                return _parsed(choice, text)
        raise ValueError(text)
    if origin is Literal:
        return arguments[list(map(str, arguments)).index(text)]
    if origin in (tuple, list, Sequence):
        parts = text.split("/") if text else []
        is_record = origin is tuple and arguments[-1] is not ...
        hints = arguments if is_record else arguments[:1] * len(parts)
        values = [_parsed(each, part) for each, part in zip(hints, parts, strict=True)]
        return values if origin is list else tuple(values)
    if hint is bool:
        return converter(bool)(_TRUTHS.get(text.lower()))
    return hint(text) if isinstance(hint, type) and hint not in (Any, object) else text
