"""`nnconv passes`"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from nnconv import formats
from nnconv.cli.options import add_plugin_option, add_traceback_option, load_plugins
from nnconv.installed import load_installed
from nnconv.passes.manager.options import setting
from nnconv.passes.manager.registry import GROUPS, PASSES


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="nnconv passes", description="List the passes.")
    add_plugin_option(parser)
    add_traceback_option(parser)
    load_plugins(parser.parse_args(arguments).plugin)
    load_installed()
    rows = {name: f"{group.summary} ({', '.join(group.members)})" for name, group in GROUPS.items()}
    for name, found in PASSES.items():
        options = [
            f" :{key}=..." if key in found.missing else f" [{setting(key, value)}]"
            for key, value in found.options.items()
        ]
        rows[name] = found.summary + "".join(options)
    width = max(map(len, rows))
    for name in sorted(rows):
        print(f"{name:<{width}}  {rows[name]}")
    print()
    for format in formats.targets():
        print(f"default for {format.name}: {formats.target(format.name).default_passes}")
    return 0
