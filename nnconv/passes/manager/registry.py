"""Passes by name, and the `--passes` language."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from nnconv.blame import is_built_in
from nnconv.errors import OptionError, PassError, did_you_mean
from nnconv.installed import load_installed, may_register
from nnconv.ir.attributes import REQUIRED, keyword_defaults, keyword_hints
from nnconv.passes.manager.options import in_words, items_of, option_value, setting, settings_of
from nnconv.rewrite import Rule, apply_rules

Function = TypeVar("Function", bound=Callable[..., Any])

Passes: TypeAlias = str | Callable[..., Any] | Rule | Iterable[str | Callable[..., Any] | Rule]
"""As for `--passes`, or a list of such strings, functions of a graph, and rules."""

RESERVED = {"default", "none", "all"}
"""The names that no plug-in can have. Those of the built-in passes and groups join them."""


class Pass(NamedTuple):
    name: str
    function: Callable[..., Any]
    summary: str
    options: Mapping[str, Any]
    """The function's keyword-only parameters, with their defaults or the values given."""
    built_in: bool
    on_request: bool = False
    """Whether it changes what the model computes, so that no search may add it unasked."""

    @property
    def missing(self) -> list[str]:
        """The options that have no default, and were not given."""
        return [key for key, value in self.options.items() if value is REQUIRED]

    def __str__(self) -> str:
        defaults = keyword_defaults(self.function) if self.options else {}
        given = [
            setting(key, value)
            for key, value in self.options.items()
            if repr(value) != repr(defaults[key])  # an array's == has no truth
        ]
        return self.name + "".join(given)


class Group(NamedTuple):
    summary: str
    members: tuple[str, ...]


PASSES: dict[str, Pass] = {}
GROUPS: dict[str, Group] = {}


def register_pass(name: str, *, on_request: bool = False) -> Callable[[Function], Function]:
    """Make `function(graph)` a pass. Its keyword-only parameters become its options."""
    if not isinstance(name, str):
        raise PassError("write @nnconv.register_pass('name')")

    def register(function: Function) -> Function:
        if not callable(function):
            raise PassError("a pass is a function of a graph; for rules, use register_rules")
        _add(PASSES, name, _function_pass(name, function)._replace(on_request=on_request))
        return function

    return register


def register_rules(name: str, summary: str, *rules: Rule) -> None:
    """Make a pass that runs rules to a fixpoint."""
    if not all(isinstance(rule, Rule) for rule in rules) or not isinstance(summary, str):
        raise PassError("write register_rules(name, summary, *rules), with @nnconv.rule(...) rules")
    _add(PASSES, name, _rules_pass(name, summary, rules))


def register_group(name: str, summary: str, *members: str) -> None:
    """Let one name stand for a list of passes. Each member is written as for `--passes`."""
    if not members or not all(isinstance(text, str) for text in (summary, *members)):
        raise PassError("write register_group(name, summary, 'pass', 'pass:key=value', ...)")
    _add(GROUPS, name, Group(summary, members))


def _function_pass(name: str, function: Callable[..., Any]) -> Pass:
    summary = (function.__doc__ or "").strip().partition("\n")[0]
    return Pass(name, function, summary, keyword_defaults(function), is_built_in(function))


def _rules_pass(name: str, summary: str, rules: tuple[Rule, ...]) -> Pass:
    built_in = all(is_built_in(rule.apply) for rule in rules)
    return Pass(name, lambda graph: apply_rules(graph, rules), summary, {}, built_in)


def _add(table: dict[str, Any], name: str, entry: Pass | Group) -> None:
    if not name or name[0] == "-" or set(name) & set(",:= "):
        raise PassError(f"{name!r} cannot be the name of a pass")
    if name in RESERVED or name in (GROUPS if table is PASSES else PASSES):
        raise PassError(f"the pass name {name!r} is taken")
    if may_register(table, name):
        table[name] = entry


def listed_passes(passes: Passes) -> list[Any]:
    """The items of any form of `passes=`, which may be an iterator."""
    is_list = isinstance(passes, Iterable) and not isinstance(passes, str | Rule)
    return list(passes) if is_list else [passes]  # type: ignore[arg-type]


def parse_passes(spec: Passes, default: str) -> list[Pass]:
    """Resolve a list such as `default,-fuse-pad,mine:key=value`."""
    chosen = _resolved(listed_passes(spec), default, ())
    for found in chosen:
        if found.missing:
            example = found.name + "".join(f":{key}=..." for key in found.missing)
            raise OptionError(f"pass {found.name!r} needs a value: write {example}")
    return chosen


def group_members(name: str) -> list[str]:
    """The passes of a group and of the groups inside it, leaving out the target's default."""
    return [found.name for found in _named(name, "", ())]


def _resolved(entries: Iterable[Any], default: str, within: tuple[str, ...]) -> list[Pass]:
    chosen: list[Pass] = []
    for entry in entries:
        if not isinstance(entry, str):
            chosen.append(_unnamed(entry))
            continue
        for item in items_of(entry):
            name = item.removeprefix("-").partition(":")[0]
            named = _named(name, default, within)
            if item.startswith("-"):
                dropped = {gone.name for gone in named}
                chosen = [kept for kept in chosen if kept.name not in dropped]
            else:
                chosen += _configured(name, named, settings_of(item))
    return chosen


def _named(name: str, default: str, within: tuple[str, ...]) -> list[Pass]:
    if name not in (*RESERVED, *GROUPS, *PASSES):
        load_installed()
    if name in within:
        raise OptionError(f"the group {name!r} contains itself")
    if name == "default":
        return _resolved([default], "", (*within, name))
    if name in GROUPS:
        return _resolved(GROUPS[name].members, default, (*within, name))
    if name in PASSES:
        return [PASSES[name]]
    if name == "none":
        return []
    hint = did_you_mean(name, [*PASSES, *GROUPS, "default", "none"])
    group = f", which the group {within[-1]!r} names" if within else ""
    raise OptionError(f"there is no pass {name!r}{group}.{hint} `nnconv passes` lists them.")


def _unnamed(entry: object) -> Pass:
    """A rule, a function, or a `functools.partial` that gives a function its options."""
    if isinstance(entry, Rule):
        return _rules_pass(entry.name.replace("_", "-"), "", (entry,))
    if isinstance(entry, partial) and not entry.args:
        found = _unnamed(entry.func)
        return _configured(found.name, [found], entry.keywords)[0]
    if not callable(entry):
        raise OptionError(f"a pass is a name, a function of a graph or a rule, not {entry!r}")
    name = getattr(entry, "__name__", type(entry).__name__).replace("_", "-")
    registered = (found for found in PASSES.values() if found.function is entry)
    return next(registered, None) or _function_pass(name, entry)


def _configured(name: str, passes: list[Pass], settings: Mapping[str, Any]) -> list[Pass]:
    """An option of a group goes to each member that has it."""
    known = {key: None for found in passes for key in found.options}
    for key in settings:
        if key not in known:
            has = ", ".join(known) or "none"
            is_own = any(not found.built_in for found in passes)
            hint = "; a pass's options are its parameters after `*`" if is_own and not known else ""
            raise OptionError(f"pass {name!r} has no option {key!r} (it has {has}){hint}")
    return [
        found._replace(
            options={
                key: _value(found, key, settings[key]) if key in settings else value
                for key, value in found.options.items()
            }
        )
        for found in passes
    ]


def _value(found: Pass, key: str, given: Any) -> Any:
    hint = keyword_hints(found.function)[key]
    try:
        return option_value(hint, given)
    except (TypeError, ValueError, ArithmeticError):
        message = f"option {key!r} of pass {found.name!r} must be {in_words(hint)}, not {given!r}"
        raise OptionError(message) from None
