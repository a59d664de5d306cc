"""What the formats' tables of rules have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What a rule raises when a file gives it an option of the wrong kind or length."""


def keyword_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """A rule's keyword-only parameters, which are the options that it reads."""
    code = getattr(function, "__wrapped__", function).__code__
    return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
