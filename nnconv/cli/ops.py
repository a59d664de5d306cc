"""`nnconv ops`"""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from nnconv import formats
from nnconv.cli.options import add_plugin_option, load_plugins
from nnconv.installed import load_installed
from nnconv.ops import CORE_OPS

_PREFACE = """# What is supported

`nnconv ops --markdown` generates this page. A listed name may still have options or ranks that
are refused, with the reason. For anything else, see [custom layers](keras-custom.md)."""


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nnconv ops", description="List what each source and target supports."
    )
    parser.add_argument("--markdown", action="store_true", help="print a documentation page")
    add_plugin_option(parser)
    args = parser.parse_args(arguments)
    load_plugins(args.plugin)
    load_installed()
    blocks = [_PREFACE] if args.markdown else []
    for title, unsorted in _sections():
        names = sorted(unsorted, key=lambda name: (name.lower(), name))
        if args.markdown:
            blocks += [f"## {title}", _wrapped([f"`{name}`" for name in names], "")]
        else:
            blocks.append(f"{title} ({len(names)}):\n{_wrapped(names, '  ')}")
    print("\n\n".join(blocks))
    return 0


def _sections() -> Iterator[tuple[str, Iterable[str]]]:
    for _, format in sorted(formats.FORMATS.items()):
        for title, names in format.supported().items():
            yield f"From {format.title}: {title}", names
        if format.target:
            target = format.target()
            rewritten = {op for rule in target.rules for op in rule.matches}
            direct = {name for name, op in CORE_OPS.items() if op in target.ops}
            expanded = {name for name, op in CORE_OPS.items() if op.expand or op in rewritten}
            yield f"To {format.title}: core ops with layers of their own", direct
            yield f"To {format.title}: core ops expanded into others", expanded - direct


def _wrapped(names: list[str], indent: str) -> str:
    return textwrap.fill(", ".join(names), 100, initial_indent=indent, subsequent_indent=indent)
