"""The attributes of nodes: read-only, and held against the annotations of their op."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from inspect import Parameter, signature, unwrap
from numbers import Real
from operator import index
from types import GenericAlias, NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin, get_type_hints

import numpy as np

from nnconv.sizes import Size

Convert = Callable[[Any], Any]
"""Gives a value in its one form, such as a tuple for a list, or raises an error."""

REQUIRED = Parameter.empty


class Attributes(dict[str, Any]):
    """Copies of a graph share these, so a change would reach them all."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a node's attributes are read-only; use `build.like` or `Rewriter.update`")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return Attributes, (dict(self),)


def keyword_defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """The keyword-only parameters, each with its default or `REQUIRED`."""
    parameters = signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


def keyword_hints(function: Callable[..., Any], from_defaults: bool = True) -> dict[str, Any]:
    """The type of each keyword-only parameter: its annotation, else that of its default."""
    parameters, names = signature(function).parameters, getattr(unwrap(function), "__globals__", {})
    hints: dict[str, Any] = {}
    for name, default in keyword_defaults(function).items():
        hints[name] = _type_of(default) if from_defaults else Any
        if (annotation := parameters[name].annotation) not in (REQUIRED, tuple, list):
            alone: Any = SimpleNamespace(__annotations__={name: annotation})
            with suppress(NameError):  # such as one that is imported only for type checkers
                hints[name] = get_type_hints(alone, names)[name]
    return hints


def _type_of(default: Any) -> Any:
    if isinstance(default, tuple | list):
        return GenericAlias(tuple, (_type_of(default[0]) if default else str, ...))
    return type(default) if isinstance(default, int | float | str | Enum) else Any


def converter(hint: Any) -> Convert:
    """For the annotations that ops use. Any other lets every value through."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return lambda value: _held(value, value in arguments)
    if origin in (Union, UnionType):
        return _either([converter(argument) for argument in arguments])
    if origin is tuple and arguments[-1] is ...:
        each = converter(arguments[0])
        return lambda value: tuple(map(each, value))
    if origin is tuple:
        return _record(tuple, arguments)
    if origin is dict:
        return Attributes
    if origin is np.dtype:
        return lambda value: np.dtype(_held(value, value is not None))
    if hint in _SCALARS:
        return _SCALARS[hint]
    if hasattr(hint, "_fields"):
        fields = _record(hint._make, tuple(get_type_hints(hint).values()))
        return lambda value: fields(_held(value, isinstance(value, hint)))
    if isinstance(hint, type) and hint is not Any:
        return lambda value: _held(value, isinstance(value, hint))
    return lambda value: value


def described(hint: Any) -> str:
    """An annotation as a person would write it."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return " | ".join(map(repr, arguments))
    if hint == Size:
        return "Size"
    if origin in (Union, UnionType):
        return " | ".join(map(described, arguments))
    if origin in (tuple, list):
        return f"{origin.__name__}[{', '.join(map(described, arguments))}]"
    return {...: "...", NoneType: "None"}.get(hint) or hint.__name__


def _held(value: Any, fits: bool) -> Any:
    if not fits:
        raise TypeError
    return value


def _record(make: Convert, hints: tuple[Any, ...]) -> Convert:
    fields = [converter(hint) for hint in hints]
    return lambda value: make([field(item) for field, item in zip(fields, value, strict=True)])


def _either(choices: list[Convert]) -> Convert:
    def convert(value: Any) -> Any:
        for choice in choices:
            try:
                return choice(value)
            except (TypeError, ValueError):
                continue
        raise TypeError

    return convert


def _number(value: Any) -> float:
    """A whole number that a float would round stays as it is."""
    number = float(_held(value, isinstance(value, float | Real)))
    return value if isinstance(value, int) and number != value else number


_SCALARS: dict[Any, Convert] = {
    int: index,
    float: _number,
    bool: lambda value: bool(_held(value, value in (0, 1))),
}
