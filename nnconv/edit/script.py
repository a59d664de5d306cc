"""Edit scripts: JSON that holds a list of edits, and never code."""

from __future__ import annotations

import json
import re
import reprlib
from collections.abc import Iterable, Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from nnconv.edit.session import OPERATIONS
from nnconv.errors import EditError, did_you_mean
from nnconv.limits import MAX_NESTING, MAX_SCRIPT_BYTES

FORMAT_VERSION = 1
_SURROGATE = re.compile("[\\ud800-\\udfff]")

Edit = Mapping[str, Any]
"""Its "op" names an operation, and the other keys are that operation's fields."""


class Step(NamedTuple):
    edit: Edit
    folder: Path | None = None
    """The folder of the script that it came from."""
    place: str = ""


def read_script(file: str | PathLike[str]) -> list[Step]:
    path = Path(file)
    try:
        if path.stat().st_size > MAX_SCRIPT_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_SCRIPT_BYTES:,} bytes")
        script = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise EditError(f"cannot read the script {str(path)!r}: {reason}") from None
    if not isinstance(script, dict) or not isinstance(script.get("edits"), list):
        raise EditError(f'{str(path)!r} is not an edit script: it has no list of "edits"')
    found = script.get("format_version")
    if type(found) is not int or found != FORMAT_VERSION:
        raise EditError(
            f"{str(path)!r} has format_version {found!r}, and this nnconv reads {FORMAT_VERSION}"
        )
    return [
        Step(edit, path.parent, f"step {number} of {path.name}")
        for number, edit in enumerate(script["edits"], 1)
    ]


def as_steps(edits: Iterable[Edit | Step]) -> list[Step]:
    steps = [edit if isinstance(edit, Step) else Step(edit) for edit in edits]
    return [step._replace(place=step.place or f"edit {i}") for i, step in enumerate(steps, 1)]


def checked_fields(edit: Any) -> dict[str, Any]:
    """An edit's fields, held against its operation's signature."""
    name = edit.get("op") if isinstance(edit, Mapping) else None
    if not isinstance(name, str):
        raise EditError('an edit is an object with an "op"')
    if name not in OPERATIONS:
        raise EditError(f"there is no operation {name!r}.{did_you_mean(name, OPERATIONS)}")
    hints = _field_types(name)
    fields = {key: value for key, value in edit.items() if key != "op"}
    if missing := hints.keys() - fields.keys() - (OPERATIONS[name].__kwdefaults__ or {}).keys():
        raise EditError(f"it needs the field {min(missing)!r}")
    for key, value in fields.items():
        if key not in hints:
            raise EditError(f"it has no field {key!r}.{did_you_mean(str(key), hints)}")
        is_sound = key == "values" or _can_be_stored(value)  # NumPy checks a weight's
        if not (is_sound and _fits(value, hints[key])):
            shown = value[:60] if isinstance(value, str) else reprlib.repr(value)
            raise EditError(f"its field {key!r} cannot be {shown!r}")
    return fields


@cache
def _field_types(operation: str) -> dict[str, Any]:
    hints = get_type_hints(OPERATIONS[operation])
    del hints["session"], hints["return"]
    return hints


def _can_be_stored(value: Any, depth: int = 0) -> bool:
    """JSON can express text, numbers and nesting that no model can hold."""
    if isinstance(value, dict | list | tuple):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < MAX_NESTING and all(_can_be_stored(item, depth + 1) for item in items)
    if isinstance(value, str):
        return not _SURROGATE.search(value)
    return not isinstance(value, int) or -(2**63) <= value < 2**63


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value in arguments
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is list:
        return isinstance(value, list | tuple) and all(_fits(item, arguments[0]) for item in value)
    return hint is Any or type(value) is (origin or hint)
