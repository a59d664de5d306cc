"""The fields of edits as people type them, in an option or on the page."""

from __future__ import annotations

import json
import re
from typing import Any

from nnconv.errors import EditError

_WHOLE = re.compile(r"-?[0-9]{1,18}")
_NAME = re.compile(r"[^\W\d][^,\[\]]*")
_UNNAMED = ("?", "-1", "none", "null")


def parse_value(text: str) -> Any:
    """JSON, numbers with commas between them, or else plain text."""
    for form in (text, f"[{text}]") if text else ():
        try:
            return json.loads(form)
        except (ValueError, RecursionError):
            continue
    return text


def parse_size(text: str) -> int | str:
    text = text.strip()
    if _WHOLE.fullmatch(text):
        return int(text)
    if not _NAME.fullmatch(text):
        raise EditError(f"{text!r} is not a size: give a whole number, or a name such as N")
    return text


def parse_shape(text: str, tensor: str) -> list[int | str]:
    """Such as 1,3,H,W or [?, 28, 28] or 1x28x28. A ? is a free size named after `tensor`."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip().removesuffix(",")
    if re.fullmatch(r"[0-9?]+(\s*[x\s]\s*[0-9?]+)+", text):
        text = ",".join(re.findall(r"[0-9?]+", text))
    sizes = re.split("[,\N{MULTIPLICATION SIGN}]", text) if text else []
    return [
        f"{tensor}_{axis}" if size.strip().lower() in _UNNAMED else parse_size(size)
        for axis, size in enumerate(sizes)
    ]
