"""Which orders of passes to try."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any

from nnconv import formats
from nnconv.errors import OptionError
from nnconv.installed import load_installed
from nnconv.passes.manager.options import items_of
from nnconv.passes.manager.registry import PASSES, Passes, listed_passes, parse_passes

MAX_PERMUTED = 6
_ALWAYS_RUN_LAST = ("split", "toposort")


class Orders:
    """Gives each order a name, which is what `--passes` takes unless it has a function in it."""

    def __init__(self, target: str) -> None:
        self._default = formats.target(target).default_passes
        self._entries: dict[str, list[Any]] = {}
        self._functions: dict[str, Callable[..., Any]] = {}

    def named(self, order: Passes) -> str:
        """Raises if it has a pass or option that does not exist."""
        texts = [self._text(entry) for entry in listed_passes(order)]
        name = ",".join(texts) or "none"
        parse_passes(entries := [self._functions.get(text, text) for text in texts], self._default)
        self._entries.setdefault(name, entries)
        return name

    def passes(self, name: str) -> list[Any]:
        return self._entries[name]

    def _text(self, entry: Any) -> str:
        if isinstance(entry, str):
            return entry
        (found,) = parse_passes([entry], self._default)
        if found.name not in PASSES:
            if self._functions.setdefault(str(found), entry) is entry:
                return str(found)
        elif PASSES[found.name].function is found.function:
            return str(found)
        raise OptionError(f"two different passes are called {str(found)!r}; rename one")

    def steps(self, name: str) -> list[str]:
        return [str(step) for step in parse_passes(self._entries[name], self._default)]

    def permutations(self, passes: Passes) -> list[str]:
        entries = items_of(passes) if isinstance(passes, str) else listed_passes(passes)
        if len(entries) > MAX_PERMUTED:
            limit = f"at most {MAX_PERMUTED} passes can be permuted"
            raise OptionError(f"{limit}; search with a budget")
        return [self.named(order) for order in permutations(entries)]

    def distinct_steps(self, names: Iterable[str]) -> list[str]:
        """The passes of all these orders, each where it first appears."""
        return list(dict.fromkeys(step for name in names for step in self.steps(name)))

    def plugin_passes(self) -> list[str]:
        """Those that the orders name, with their options, and the others that need no option."""
        load_installed()
        named = [step for order in self._entries.values() for step in parse_passes(order, "")]
        found = [step for step in named if not step.built_in]
        for name in _searched(built_in=False):
            if name not in [step.name for step in found]:
                with suppress(OptionError):
                    found += parse_passes(name, "")
        return list(dict.fromkeys(self.named([str(step)]) for step in found))

    def neighbours(self, starts: Sequence[str], seed: int) -> Iterator[str]:
        """Orders near the first of `starts`, and then random small changes to any, without end.

        It reads `starts` anew for each, so that the caller can steer it towards the best so far.
        """
        plugins = self.plugin_passes()
        for plugin in plugins:
            if plugin not in self.steps(base := starts[0]):
                yield self.named([*self._entries[base], plugin])
                yield self.named([plugin, *self._entries[base]])
        for step in self.distinct_steps(starts[:1]):
            yield self._without(starts[0], step)
        for plugin in plugins:
            others = [step for step in self.steps(starts[0]) if step != plugin]
            for place in range(len(others) + 1):
                yield self.named([*others[:place], plugin, *others[place:]])
        built_in = [name for name in _searched(built_in=True) if name not in _ALWAYS_RUN_LAST]
        rng = random.Random(seed)
        while True:
            yield self.named(_changed(self.steps(rng.choice(starts)), built_in + plugins, rng))

    def _without(self, order: str, step: str) -> str:
        if step in self._functions:
            return self.named([other for other in self.steps(order) if other != step])
        return self.named([*self._entries[order], f"-{step.partition(':')[0]}"])


def _searched(built_in: bool) -> list[str]:
    return [name for name, own in PASSES.items() if own.built_in == built_in and not own.on_request]


def _changed(order: list[str], optional: Sequence[str], rng: random.Random) -> list[str]:
    """With up to three passes moved, added or removed."""
    for _ in range(rng.randint(1, 3)):
        taken = order.pop(rng.randrange(len(order))) if order and rng.random() < 0.7 else None
        if taken is None or rng.random() < 0.6:
            order.insert(rng.randint(0, len(order)), taken or rng.choice(optional))
    return order
