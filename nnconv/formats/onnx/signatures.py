"""How ONNX's forms begin, none of which has a magic number."""

from __future__ import annotations

import re

_MODEL_KEYS = rb"(ir_?[vV]ersion|producer_?[nN]ame|opset_?[iI]mport)"
_OTHER_KEYS = (
    rb"(graph|functions|domain|doc_?[sS]tring|(model|producer)_?[vV]ersion|metadata_?[pP]rops)"
)
_ANY_KEY = rb"(" + _MODEL_KEYS + rb"|" + _OTHER_KEYS + rb")"
_TEXT_FORMS = {
    "json": rb'\{(.*"' + _MODEL_KEYS + rb'|\s*"' + _OTHER_KEYS + rb')"\s*:',
    "onnxtxt": rb"<\s*" + _ANY_KEY + rb"\s*:",
    "textproto": _ANY_KEY + rb"\s*[:{]",
}
# The IR version, then another field.
_BINARY = rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72\xca]"


def onnx_text_form(head: bytes) -> str | None:
    """The name that the `onnx` package gives to the text form, if the file is in one."""
    for form, pattern in _TEXT_FORMS.items():
        if re.match(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*" + pattern, head, re.DOTALL):
            return form
    return None


def is_onnx(head: bytes) -> bool:
    return bool(re.match(_BINARY, head) or onnx_text_form(head))
