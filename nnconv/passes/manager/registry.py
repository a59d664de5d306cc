"""Passes by name, and the `--passes` language."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from nnconv.errors import OptionError, PassError, did_you_mean
from nnconv.installed import load_installed, may_register
from nnconv.rewrite import Rule, apply_rules
from nnconv.rewrite.driver import is_built_in

Function = TypeVar("Function", bound=Callable[..., Any])

_RESERVED = ("default", "none", "all")


class Pass(NamedTuple):
    name: str
    function: Callable[..., Any]
    summary: str
    options: Mapping[str, Any]
    """The function's keyword-only parameters, with their defaults or the values given."""
    built_in: bool

    def __str__(self) -> str:
        defaults = self.function.__kwdefaults__ or {}
        given = [
            setting(key, value) for key, value in self.options.items() if value != defaults[key]
        ]
        return self.name + "".join(given)


def setting(key: str, value: Any) -> str:
    """An option as `--passes` takes it."""
    return f":{key}={'/'.join(map(str, value)) if isinstance(value, tuple) else value}"


class Group(NamedTuple):
    summary: str
    members: tuple[str, ...]


PASSES: dict[str, Pass] = {}
GROUPS: dict[str, Group] = {}


def register_pass(name: str) -> Callable[[Function], Function]:
    """Make `function(graph)` a pass. Keyword-only parameters with defaults become its options."""
    if not isinstance(name, str):
        raise PassError("write @nnconv.register_pass('name')")

    def register(function: Function) -> Function:
        summary = (function.__doc__ or "").strip().partition("\n")[0]
        _add(Pass(name, function, summary, function.__kwdefaults__ or {}, is_built_in(function)))
        return function

    return register


def register_rules(name: str, summary: str, *rules: Rule) -> None:
    """Make a pass that runs rules to a fixpoint."""
    if not all(isinstance(rule, Rule) for rule in rules) or not isinstance(summary, str):
        raise PassError("write register_rules(name, summary, *rules), with @nnconv.rule(...) rules")
    built_in = all(is_built_in(rule.apply) for rule in rules)
    _add(Pass(name, lambda graph: apply_rules(graph, rules), summary, {}, built_in))


def register_group(name: str, summary: str, *members: str) -> None:
    """Let one name stand for some passes, in this order."""
    _check_name(name)
    GROUPS[name] = Group(summary, members)


def _add(new: Pass) -> None:
    _check_name(new.name)
    if may_register(PASSES, new.name):
        PASSES[new.name] = new


def _check_name(name: str) -> None:
    if not name or name[0] == "-" or set(name) & set(",:= "):
        raise PassError(f"{name!r} cannot be the name of a pass")
    if name in _RESERVED or name in GROUPS or (name in PASSES and PASSES[name].built_in):
        raise PassError(f"the pass name {name!r} is taken")


def parse_passes(spec: str | Iterable[str], default: str) -> list[Pass]:
    """Resolve a list such as `default,-fuse-pad,mine:key=value`."""
    chosen: list[Pass] = []
    items = spec.split(",") if isinstance(spec, str) else ",".join(spec).split(",")
    for item in filter(None, map(str.strip, items)):
        name, *settings = item.removeprefix("-").split(":")
        named = list(_named(name, default))
        if item.startswith("-"):
            dropped = {gone.name for gone in named}
            chosen = [kept for kept in chosen if kept.name not in dropped]
        else:
            chosen += [_configured(found, settings) for found in named]
    return chosen


def _named(name: str, default: str) -> Iterator[Pass]:
    if name not in (*_RESERVED, *GROUPS, *PASSES):
        load_installed()
    if name == "default":
        yield from parse_passes(default, "")
    elif name in GROUPS:
        yield from (PASSES[member] for member in GROUPS[name].members)
    elif name in PASSES:
        yield PASSES[name]
    elif name != "none":
        hint = did_you_mean(name, [*PASSES, *GROUPS, "default", "none"])
        raise OptionError(f"there is no pass {name!r}.{hint} `nnconv passes` lists them.")


def _configured(found: Pass, settings: list[str]) -> Pass:
    options = dict(found.options)
    for given in settings:
        key, _, text = given.partition("=")
        key = key.replace("-", "_")
        if key not in options:
            known = ", ".join(options) or "none"
            raise OptionError(f"pass {found.name!r} has no option {key!r} (it has {known})")
        kind = type(options[key])
        try:
            if kind is bool:
                options[key] = {"true": True, "1": True, "false": False, "0": False}[text.lower()]
            elif kind is tuple:
                element = type(options[key][0]) if options[key] else str
                options[key] = tuple(map(element, text.split("/")))
            else:
                options[key] = kind(text) if kind in (int, float) else text
        except (KeyError, ValueError):
            wanted = "numbers like 1/2/3" if kind is tuple else kind.__name__
            message = f"option {key!r} of pass {found.name!r} must be {wanted}, not {text!r}"
            raise OptionError(message) from None
    return found._replace(options=options)
