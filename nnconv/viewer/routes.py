"""The requests that the page makes. Each is a POST of JSON to /api/NAME."""

from __future__ import annotations

import json
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import flask

from nnconv.edit.script import Edit, parse_script, script_text
from nnconv.errors import EditError
from nnconv.viewer import analyses, describe, exporting
from nnconv.viewer.fields import typed_edit
from nnconv.viewer.workspace import Settings, Snapshot, Workspace


class Routes:
    def __init__(self, workspace: Workspace, verify_options: Mapping[str, Any]) -> None:
        self._workspace = workspace
        self._verify_options = verify_options
        self._lock = threading.Lock()

    def by_name(self) -> dict[str, Callable[[], Any]]:
        workspace = self._workspace
        changes: dict[str, Callable[[], None]] = {
            "edit": lambda: self._add([_typed_edit()]),
            "load": lambda: self._add(parse_script(_field("text", ""), _field("name", ""))),
            "undo": lambda: workspace.travel(-1),
            "redo": lambda: workspace.travel(1),
            "reset": workspace.reset,
            "discard": workspace.discard_staged,
            "configure": self._configure,
        }
        questions: dict[str, Callable[[Snapshot], dict[str, Any]]] = {
            "blockers": lambda now: analyses.blockers(now.edited, now.settings.target),
            "costs": lambda now: analyses.costs(now.shown),
            "weight": lambda now: analyses.statistics(now.edited, _field("name", "")),
            "verify": lambda now: exporting.verified(now, self._verify_options),
        }
        return {
            **{name: partial(self._change, change) for name, change in changes.items()},
            **{name: partial(self._answer, question) for name, question in questions.items()},
            "state": lambda: describe.state_of(workspace.now),
            "script": lambda: flask.Response(
                script_text(self._on_screen().draft.edits), mimetype="application/json"
            ),
            "export": self._export,
        }

    def _on_screen(self) -> Snapshot:
        """Refuses a page that shows an earlier state, such as a second tab."""
        now = self._workspace.now
        if _field("revision", -1) != now.revision:
            flask.abort(409)
        return now

    def _change(self, change: Callable[[], None]) -> dict[str, Any]:
        with self._lock:
            self._on_screen()
            change()
            return describe.state_of(self._workspace.now)

    def _answer(self, question: Callable[[Snapshot], dict[str, Any]]) -> dict[str, Any]:
        """These are slow and hold up no edit, so each says which model it is about."""
        now = self._workspace.now
        return question(now) | {"exportKey": now.export_key}

    def _add(self, edits: Sequence[Any]) -> None:
        if not all(isinstance(edit, dict) for edit in edits):
            raise EditError('an edit is an object with an "op"')
        if any(edit.get("file") is not None for edit in edits):
            raise EditError(
                "the page cannot read files by name; upload the weight instead, "
                "or give the script to `nnconv view --script`"
            )
        add = self._workspace.stage if _field("stage", False) else self._workspace.apply
        add(edits)

    def _configure(self) -> None:
        old = self._workspace.now.settings._asdict()
        self._workspace.configure(Settings(*(_field(name, value) for name, value in old.items())))

    def _export(self) -> flask.Response:
        """A line of JSON, which may be too long for a header, and then the file."""
        download = TemporaryFile()  # noqa: SIM115  (closed when it has been sent)
        with exporting.exported(self._on_screen()) as (path, report), path.open("rb") as file:
            length = download.write(json.dumps(report).encode() + b"\n")
            shutil.copyfileobj(file, download)
        download.seek(0)
        response = flask.send_file(download, "application/octet-stream")
        response.headers["X-Report-Length"] = str(length)
        return response


def _typed_edit() -> Edit:
    typed = _field("typed", {})
    if not all(isinstance(text, str) for text in typed.values()):
        flask.abort(400)
    return typed_edit(_field("edit", {}), typed)


def _field(name: str, default: Any) -> Any:
    try:
        body = flask.request.get_json()
    except RecursionError:
        flask.abort(400)
    value = body.get(name, default) if isinstance(body, dict) else None
    if type(value) is not type(default):
        flask.abort(400)
    return value
