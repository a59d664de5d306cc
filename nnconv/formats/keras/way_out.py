"""What to tell a user whose model has a layer without a rule: the lines of a plug-in.

They will be pasted and run, so text from the file appears in them only as a quoted literal.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from keyword import iskeyword
from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lifting import check_options
from nnconv.formats.keras.registry import LayerRule

_READS_NOTHING = LayerRule(list, frozenset(), None, (), {}, takes_integers=False)
_TAKEN = ("layer", "build", "inputs", "nnconv", "__debug__")
_BODY = "raise NotImplementedError  # return the result, such as build.Relu(inputs[0])"


def way_out(kind: str, config: Mapping[str, Any], weights: Sequence[str]) -> str:
    """The reason for the refusal and, from the second line on, the advice."""
    keys = [key for key in config if _needs_reading(key)]
    options = [key for key in keys if _is_parameter(key)]
    arguments = [ascii(kind)]
    if weights:
        arguments.append(f"weights={list(weights)!a}")
    if others := [key for key in keys if key not in options]:
        arguments.append(f"ignores={others!a}")
    body = [f"weight_{place} = layer.weights[{role!a}]" for place, role in enumerate(weights)]
    return _advice("nnconv has no rule for this kind of layer", arguments, options, body)


def lambda_way_out(reason: str, name: str) -> str:
    return _advice(" ".join(reason.splitlines()), ["'Lambda'", f"name={name!a}"], [], [])


def _needs_reading(key: str) -> bool:
    try:
        check_options(_READS_NOTHING, {key: True})
    except UnsupportedError:
        return True
    return False


def _is_parameter(key: str) -> bool:
    return key.isascii() and key.isidentifier() and not iskeyword(key) and key not in _TAKEN


def _advice(reason: str, arguments: list[str], options: list[str], body: list[str]) -> str:
    lines = [
        reason,
        "Complete this rule, save it as rules.py and add --plugin rules.py:",
        "",
        "import nnconv",
        "",
        f"@nnconv.keras_layer({', '.join(arguments)})",
        f"def rule({', '.join(['layer', 'build', '*inputs', *options])}):",
        *[f"    {line}" for line in [*body, _BODY]],
    ]
    return "\n".join(lines)
