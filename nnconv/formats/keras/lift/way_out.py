"""What to tell a user whose model has a layer without a rule: the lines of a plug-in.

They will be pasted and run, so text from the file appears in them only as a quoted literal.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from keyword import iskeyword
from typing import Any, NamedTuple

from nnconv.formats.keras.model.registry import KerasRule
from nnconv.tensor import Tensor

_READS_NOTHING = KerasRule(lambda: None)
_TAKEN = ("layer", "build", "inputs", "nnconv", "__debug__")
_BODY = "raise NotImplementedError  # return the result, such as build.Relu(inputs[0])"


class LayerUse(NamedTuple):
    """One call of a layer. One rule has to serve all those of a class."""

    config: Mapping[str, Any]
    kwargs: Mapping[str, Any]
    weights: Mapping[str, Tensor]


def way_out(kind: str, uses: Sequence[LayerUse], is_masked: bool = False) -> str:
    """The reason for the refusal and, from the second line on, the advice."""
    keys = dict.fromkeys(key for use in uses for key in (*use.config, *use.kwargs))
    needed = [key for key in keys if not _READS_NOTHING.has_no_effect(key)]
    if any(use.kwargs.get("mask") is not None for use in uses):
        needed.append("mask")
    options = [
        key if all(key in use.config or key in use.kwargs for use in uses) else f"{key}=None"
        for key in needed
        if _is_parameter(key)
    ]
    arguments, table, body = [ascii(kind)], list[str](), list[str]()
    if roles := [role for use in uses for role in use.weights]:
        table, argument = _weight_table(uses)
        arguments.append(argument)
        body.append(f"# A weight: layer.weights[{roles[0]!a}]")
    if part := next((role.rpartition("/")[0] for role in roles if "/" in role), None):
        body.append(f"# A sublayer: layer.apply(build, {part!a}, 'ItsClass', inputs[0], **options)")
    if is_masked:
        body.append("# Its input has a mask, layer.mask(inputs[0]); keeps_mask=True passes it on")
    if others := [key for key in needed if not _is_parameter(key)]:
        arguments.append(f"ignores={others!a}")
    return _advice("nnconv has no rule for this kind of layer", table, arguments, options, body)


def lambda_way_out(reason: str, name: str) -> str:
    return _advice(" ".join(reason.splitlines()), [], ["'Lambda'", f"name={name!a}"], [], [])


def _weight_table(uses: Sequence[LayerUse]) -> tuple[list[str], str]:
    """The lines that list the weights, and the argument that hands them to the rule."""

    def listed(use: LayerUse, indent: str) -> list[str]:
        return [f"{indent}{role!a},  # {list(w.shape)}" for role, w in use.weights.items()]

    is_alike = all(list(use.weights) == list(uses[0].weights) for use in uses)
    if is_alike or not all("name" in use.config for use in uses):
        return ["weights = [", *listed(uses[0], "    "), "]", ""], "weights=weights"
    lines = ["weights = {"]
    for name, use in {str(use.config["name"]): use for use in uses}.items():
        lines += [f"    {name!a}: [", *listed(use, " " * 8), "    ],"]
    # The default keeps this table if a later rule in the same file has its own.
    return [*lines, "}", ""], "weights=lambda config, table=weights: table[config['name']]"


def _is_parameter(key: str) -> bool:
    return key.isascii() and key.isidentifier() and not iskeyword(key) and key not in _TAKEN


def _advice(
    reason: str, table: list[str], arguments: list[str], options: list[str], body: list[str]
) -> str:
    lines = [
        reason,
        "Complete this rule, save it as rules.py and add --plugin rules.py:",
        "",
        "import nnconv",
        "",
        *table,
        f"@nnconv.keras_layer({', '.join(arguments)})",
        f"def rule({', '.join(['layer', 'build', '*inputs', *options])}):",
        *[f"    {line}" for line in [*body, _BODY]],
    ]
    return "\n".join(lines)
