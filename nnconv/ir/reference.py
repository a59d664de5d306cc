"""An op's entry in the reference, made from its definition."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import Parameter, cleandoc, signature
from textwrap import fill, indent
from typing import TYPE_CHECKING, Any

from nnconv.ir.attributes import REQUIRED, described

if TYPE_CHECKING:
    from nnconv.ir.op import Op

_WIDTH = 96


class Docstring:
    """A `__doc__` that gives each op its own entry, so that `help` shows it."""

    def __init__(self, of_class: str | None) -> None:
        self.of_class = of_class

    def __get__(self, op: Op | None, owner: type) -> str | None:
        return entry(op) if op and op.infer else self.of_class


def entry(op: Op) -> str:
    operands, attributes = parameters(op)
    call = ", ".join([*operands, *(["*"] if attributes else []), *attributes])
    call = call.replace(", *,", ",") if "*" in "".join(operands) else call
    head = fill(f"{op.name}({call})", _WIDTH, subsequent_indent=" " * (len(op.name) + 1))
    paragraphs = [fill(text, _WIDTH - 4) for text in meaning(op).split("\n\n")]
    facts = [fill(fact, _WIDTH - 4, subsequent_indent="    ") for fact in _facts(op)]
    blocks = filter(None, [*paragraphs, "\n".join(facts)])
    return f"{head}\n" + indent("\n\n".join(blocks), "    ")


def meaning(op: Op) -> str:
    return cleandoc(op.infer.__doc__ or "")


def parameters(op: Op) -> tuple[list[str], list[str]]:
    """The names of the operands, with a star before one that repeats, and of the attributes."""
    assert op.infer is not None
    declared = signature(op.infer).parameters.values()
    operands = [
        f"*{each.name}" if each.kind is Parameter.VAR_POSITIONAL else each.name
        for each in declared
        if each.kind not in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD)
    ]
    named = [each.name for each in declared if each.kind is Parameter.KEYWORD_ONLY]
    return operands, named or list(op.defaults)


def _facts(op: Op) -> Iterator[str]:
    operands, attributes = parameters(op)
    for name in attributes:
        default = op.defaults.get(name, REQUIRED)
        given = "" if default is REQUIRED else f" = {default!r}"
        yield f"{name}: {described(op.hints.get(name, Any))}{given}"
    if op.data_operands is not None:
        is_counted = op.data_operands > sum(not name.startswith("*") for name in operands)
        data = f"the first {op.data_operands}" if is_counted else None
        yield f"Data operands: {data or ', '.join(operands[: op.data_operands]) or 'none'}"
    if op.traits:
        yield f"Traits: {', '.join(trait.name for trait in op.traits)}"
    abilities = {"folds on constants": op.fold or op.view, "expands into other ops": op.expand}
    if able := [ability for ability, function in abilities.items() if function]:
        yield f"It {' and '.join(able)}."
