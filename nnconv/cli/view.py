"""`nnconv view`"""

from __future__ import annotations

import argparse
import gc
import webbrowser
from collections.abc import Sequence
from importlib.util import find_spec

from nnconv.cli.options import (
    add_source_options,
    add_traceback_option,
    count,
    load_plugins,
    load_source,
)
from nnconv.errors import NnconvError


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nnconv view", description="View and edit a model in the browser."
    )
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--port", type=count, default=0, help="by default, any free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    add_source_options(parser, cuts=False)
    add_traceback_option(parser)
    args = parser.parse_args(arguments)
    if not all(map(find_spec, ("flask", "netron"))):
        raise NnconvError("the page needs flask and netron: pip install 'nnconv[view]'")
    from nnconv.viewer.server import Server

    load_plugins(args.plugin)
    server = Server(load_source(args, args.model, without_data=True), args.port)
    # This command runs for long, but frequent collections would make edits lag.
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    print(f"{server.address}\nPress Ctrl-C to stop.", flush=True)
    if not args.no_browser:
        webbrowser.open(server.address)
    server.serve()
    return 0
