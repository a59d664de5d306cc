"""Plug-ins that are installed as entry points.

Finding them takes as long as converting a small model, so it waits until a name is unknown. They
therefore only add names: one that replaced a known name would apply in some runs and not in others.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import TypeVar

from nnconv.blame import blaming

ENTRY_POINT_GROUP = "nnconv.plugins"

Entry = TypeVar("Entry")

_is_loaded = _is_loading = _has_run = False


def load_installed() -> None:
    global _is_loaded, _is_loading, _has_run
    if _is_loaded or _is_loading:
        return
    from importlib.metadata import entry_points

    _is_loading = True
    try:
        for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
            _has_run = True
            with blaming(f"loading the plug-in {entry.name!r}"):
                entry.load()
        _is_loaded = True
    finally:
        _is_loading = False


def has_run_installed() -> bool:
    return _has_run


def look_up(table: Mapping[str, Entry], name: str) -> Entry | None:
    if name not in table:
        load_installed()
    return table.get(name)


def may_register(table: Container[str], name: str) -> bool:
    return not (_is_loading and name in table)
