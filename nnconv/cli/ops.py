"""`nnconv ops`"""

from __future__ import annotations

import argparse
import pkgutil
import textwrap
from collections.abc import Iterator, Sequence
from importlib import import_module

from nnconv import formats
from nnconv.cli.options import add_plugin_option, load_plugins
from nnconv.formats.interface import Support
from nnconv.installed import load_installed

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
    for title, names in _sections():
        if args.markdown:
            blocks += [f"## {title}", _wrapped([f"`{name}`" for name in names], "")]
        else:
            blocks.append(f"{title} ({len(names)}):\n{_wrapped(names, '  ')}")
    print("\n\n".join(blocks))
    return 0


def _sections() -> Iterator[tuple[str, list[str]]]:
    for package in pkgutil.iter_modules(formats.__path__):
        if package.ispkg:
            support: Support = import_module(f"nnconv.formats.{package.name}.support")
            for title, names in support.supported().items():
                yield title, sorted(names, key=lambda name: (name.lower(), name))


def _wrapped(names: list[str], indent: str) -> str:
    return textwrap.fill(", ".join(names), 100, initial_indent=indent, subsequent_indent=indent)
