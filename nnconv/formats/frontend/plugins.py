"""Registers a plug-in's rules, and lays their faults at its own door rather than the model's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from nnconv.errors import ModelError, NnconvError, PassError
from nnconv.formats.frontend.rules import RuleTable
from nnconv.installed import may_register
from nnconv.ir import Origin, Value
from nnconv.ops import Builder


@contextmanager
def blaming(function: Callable[..., Any], origins: Sequence[Origin]) -> Iterator[str]:
    """Gives the start of a message about the function."""
    code = function.__code__
    culprit = f"the rule {function.__name__!r} ({code.co_filename}, line {code.co_firstlineno})"
    where = f"layer {origins[0].name!r} ({origins[0].kind}): {culprit}" if origins else culprit
    try:
        yield where
    except ModelError as error:
        raise ModelError(f"in {culprit}: {error}") from error
    except (NnconvError, MemoryError):
        raise
    except Exception as error:
        raise PassError(f"{where} raised {error!r}") from error


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is given a builder, and returns what it built."""

    @wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        build = next(arg for arg in args if isinstance(arg, Builder))
        with blaming(function, build.origins) as where:
            result = function(*args, **options)
        for value in result if isinstance(result, list | tuple) and result else [result]:
            if not isinstance(value, Value) or value.producer not in build.graph:
                kind = type(value).__name__
                raise PassError(f"{where} returned a {kind}, not a result of `build`")
        return result

    return checked


def plug_in(table: RuleTable[Any], kind: str, function: Callable[..., Any], **fields: Any) -> None:
    """Make a plug-in's function the rule for a kind of layer, in place of any built-in one."""
    if may_register(table, kind):
        table.rule(kind, is_plugin=True, **fields)(guarded(function))
