"""`nnconv view`"""

from __future__ import annotations

import argparse
import gc
import webbrowser
from collections.abc import Sequence
from importlib.util import find_spec
from tempfile import NamedTemporaryFile

from nnconv.cli.options import (
    add_check_options,
    add_source_options,
    add_traceback_option,
    count,
    load_plugins,
    load_source,
)
from nnconv.edit.script import Edit, read_script, script_text
from nnconv.edit.weights import with_file_embedded
from nnconv.errors import NnconvError, about


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nnconv view", description="View and edit a model in the browser."
    )
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--script", metavar="FILE.json", help="start with the edits of a script")
    parser.add_argument("--port", type=count, default=0, help="by default, any free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    add_source_options(parser)
    add_check_options(parser)
    add_traceback_option(parser)
    args = parser.parse_args(arguments)
    if not all(map(find_spec, ("flask", "netron"))):
        raise NnconvError("the page needs flask and netron: pip install 'nnconv[view]'")
    from nnconv.viewer.server import Server
    from nnconv.viewer.workspace import Workspace

    load_plugins(args.plugin)
    source = load_source(args, args.model, without_data=True)
    workspace = Workspace(source)
    if args.script:
        with about(args.model):
            workspace.stage([with_file_embedded(source, step) for step in read_script(args.script)])
    first = workspace.now.draft
    verify_options = {
        name: getattr(args, name) for name in ("data", "seed", "tolerance", "timeout")
    }
    server = Server(workspace, args.port, verify_options | {"framework": not args.no_framework})
    # This command runs for long, but frequent collections would make edits lag.
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    print(f"{server.address}\nPress Ctrl-C to stop.", flush=True)
    if not args.no_browser:
        webbrowser.open(server.address)
    server.serve()
    last = workspace.now.draft
    if last is not first and (edits := (*last.edits, *last.staged)):
        _keep(edits)
    return 0


def _keep(edits: Sequence[Edit]) -> None:
    with NamedTemporaryFile("w", prefix="nnconv-edits-", suffix=".json", delete=False) as file:
        file.write(script_text(edits))
    print(f"\nTo go on with your edits, add --script {file.name}")
