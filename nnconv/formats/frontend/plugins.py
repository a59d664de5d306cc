"""Registers a plug-in's rules for layers, and checks what they return."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from nnconv.blame import blaming, place_of
from nnconv.errors import ModelError, PassError, UnsupportedError
from nnconv.formats.frontend.rules import RuleTable
from nnconv.installed import may_register
from nnconv.ir import Origin, Value
from nnconv.ops import Builder


@contextmanager
def layer_rule(function: Callable[..., Any], origins: Sequence[Origin]) -> Iterator[None]:
    """Around a plug-in's rule for one layer. A ModelError may be the fault of either."""
    rule = f"the rule {function.__name__!r}"
    what = f"layer {origins[0].name!r} ({origins[0].kind}): {rule}" if origins else rule
    try:
        with blaming(what, function, but=(ModelError, UnsupportedError, MemoryError)):
            yield
    except ModelError as error:
        raise ModelError(f"in {rule} ({place_of(error, function)}): {error}") from error


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is given a builder, and returns what it built."""

    @wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        build = next(arg for arg in args if isinstance(arg, Builder))
        with layer_rule(function, build.origins):
            result = function(*args, **options)
            for value in result if isinstance(result, list | tuple) and result else [result]:
                if not isinstance(value, Value) or value.producer not in build.graph:
                    kind = type(value).__name__
                    raise PassError(f"it returned a {kind}, not a result of `build`")
        return result

    return checked


def plug_in(table: RuleTable[Any], kind: str, function: Callable[..., Any], **fields: Any) -> None:
    """Make a plug-in's function the rule for a kind of layer, in place of any built-in one."""
    if may_register(table, kind):
        table.rule(kind, is_plugin=True, **fields)(guarded(function))
