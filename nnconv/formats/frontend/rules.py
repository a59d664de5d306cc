"""What the formats' tables of rules have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What a rule raises when a file gives it an option of the wrong kind or length."""


def in_plain_words(error: Exception) -> str:
    """What one of those says about the file. Python's own words describe the rule's code."""
    if isinstance(error, KeyError):
        return f"{error} is missing or unknown"
    if isinstance(error, IndexError):
        return "a list or shape is too short, or an axis is out of range"
    if isinstance(error, ArithmeticError):
        return "a size or step is zero or too large"
    if "positional argument" in str(error):
        return "the number of inputs is wrong"
    return "a value has the wrong type or size"


def keyword_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """A rule's keyword-only parameters, which are the options that it reads."""
    code = getattr(function, "__wrapped__", function).__code__
    return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
