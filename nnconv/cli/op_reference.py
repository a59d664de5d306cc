"""docs/ops.md, which `nnconv ops --reference` prints."""

from __future__ import annotations

import textwrap

from nnconv.ir import Trait
from nnconv.ir.reference import entry
from nnconv.ops import CORE_OPS

_PREFACE = """# Core ops

`nnconv ops --reference` generates this page from the definitions. `nnconv ops Conv` and
`help(nnconv.ops.Conv)` show one entry. [Support](support.md) says which targets have a layer for
each op, and [Writing a pass](writing-passes.md) how to match and build them.

Operands come first, and attributes are keywords: `build.Softmax(x, axis=1)`. Images are
(batch, channel, height, width), whatever the source and the target. Axes count from 0 and are never
negative. A node always has all its attributes, and a layer always has its bias. A `Size` is an
`int` or an [expression in the free sizes](graph.md#sizes). Where an op names its data operands, the
others are its weights, which need not be constants.

Three more ops have no entry, since no pass builds them by name: `Input`, `Constant`, and `Output`,
the one node that reads the model's outputs."""


def page() -> str:
    names = sorted(CORE_OPS, key=str.lower)
    traits = [f"| `{trait.name}` | {trait.value} |" for trait in Trait]
    blocks = [
        _PREFACE,
        "## Traits",
        "\n".join(["| `nnconv.Trait` | Meaning |", "|---|---|", *traits]),
        "`ELEMENTWISE` implies `ANY_LAYOUT`, which implies `KEEPS_AXES`. Broadcasting is NumPy's,"
        "\nand the operands of arithmetic have one element type.",
        "## Ops",
        textwrap.fill(", ".join(f"[{name}](#{name.lower()})" for name in names), 100),
    ]
    blocks += [f"### {name}\n\n```text\n{entry(CORE_OPS[name])}\n```" for name in names]
    return "\n\n".join(blocks)
