"""`nnconv ops`"""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from nnconv import formats
from nnconv.cli.op_reference import page
from nnconv.cli.options import add_plugin_option, add_traceback_option, load_plugins
from nnconv.errors import OptionError, did_you_mean
from nnconv.installed import load_installed
from nnconv.ir.reference import entry
from nnconv.ops import CORE_OPS

_PREFACE = """# What is supported

`nnconv ops --markdown` generates this page. A listed name may still have options or ranks that
are refused, with the reason. For anything else, see [custom layers](keras-custom.md)."""


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nnconv ops",
        description="List what each source and target supports, or describe core ops.",
    )
    parser.add_argument("names", nargs="*", metavar="OP", help="core ops to describe, such as Conv")
    parser.add_argument("--reference", action="store_true", help="describe all, as a page")
    parser.add_argument("--markdown", action="store_true", help="print a documentation page")
    add_plugin_option(parser)
    add_traceback_option(parser)
    args = parser.parse_intermixed_args(arguments)
    load_plugins(args.plugin)
    load_installed()
    if args.names or args.reference:
        print("\n\n".join(map(_entry, args.names)) or page())
        return 0
    blocks = [_PREFACE] if args.markdown else []
    for title, unsorted in _sections():
        names = sorted(unsorted, key=lambda name: (name.lower(), name))
        if args.markdown:
            blocks += [f"## {title}", _wrapped([f"`{name}`" for name in names], "")]
        else:
            blocks.append(f"{title} ({len(names)}):\n{_wrapped(names, '  ')}")
    print("\n\n".join(blocks))
    return 0


def _entry(name: str) -> str:
    op = CORE_OPS.get(name) or {key.lower(): op for key, op in CORE_OPS.items()}.get(name.lower())
    if op is None:
        raise OptionError(f"there is no core op {name!r}.{did_you_mean(name, CORE_OPS)}")
    return entry(op)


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
