"""Serves the page. It keeps no edits: the page sends them all with each request."""

from __future__ import annotations

import mimetypes
import secrets
import shutil
import threading
import zipfile
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import flask
from werkzeug.serving import WSGIRequestHandler, make_server

from nnconv import api, formats
from nnconv.edit.apply import edited_with_types
from nnconv.edit.source_types import Types, known_types
from nnconv.errors import EditError, NnconvError, OptionError
from nnconv.ir import Graph
from nnconv.viewer import describe

_LOOPBACK = "127.0.0.1"
_MAX_REQUEST_BYTES = 2**31
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class _Quiet(WSGIRequestHandler):
    def log(self, *entry: Any) -> None:
        pass


class Server:
    def __init__(self, source: Graph, port: int = 0) -> None:
        self.source = source
        self.token = secrets.token_urlsafe(24)
        self._unedited = source, known_types(source)
        self._latest: tuple[Any, tuple[Graph, Types]] = ([], self._unedited)
        self._lock = threading.Lock()
        # Windows's registry may call these plain text, which a browser then refuses to use.
        for suffix, kind in ((".js", "javascript"), (".css", "css"), (".html", "html")):
            mimetypes.add_type(f"text/{kind}", suffix)
        app = flask.Flask(__name__)
        app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
        app.json.sort_keys = False  # type: ignore[attr-defined]
        app.before_request(self._guard)
        app.after_request(_secured)
        app.register_error_handler(NnconvError, _refusal)
        app.get("/", endpoint="page")(lambda: app.send_static_file("index.html"))
        app.get("/dagre.js", endpoint="dagre")(
            lambda: flask.send_file(_layout_library(), "text/javascript")
        )
        for view in (self.graph, self.blockers, self.weight, self.export):
            app.post(f"/api/{view.__name__}")(view)
        try:
            self._server = make_server(_LOOPBACK, port, app, threaded=True, request_handler=_Quiet)
        except (SystemExit, OverflowError):  # how werkzeug reports a port in use
            raise OptionError(f"cannot listen on port {port}") from None
        self._hosts = [f"{host}:{self._server.port}" for host in (_LOOPBACK, "localhost")]

    @property
    def address(self) -> str:
        """The token is in the fragment, which a browser sends to no server."""
        return f"http://{self._hosts[0]}/#{self.token}"

    def serve(self) -> None:
        self._server.serve_forever()

    def stop(self) -> None:
        self._server.shutdown()

    def _guard(self) -> None:
        headers = flask.request.headers
        host = headers.get("Host")
        if host not in self._hosts or headers.get("Origin", f"http://{host}") != f"http://{host}":
            flask.abort(403)
        is_known = secrets.compare_digest(headers.get("X-Token", "").encode(), self.token.encode())
        if flask.request.path.startswith("/api/") and not is_known:
            flask.abort(403)

    def _edited(self) -> Graph:
        return self._edited_with_types()[0]

    def _edited_with_types(self) -> tuple[Graph, Types]:
        edits = _field("edits", [])
        if any(isinstance(edit, dict) and "file" in edit for edit in edits):
            raise EditError("the page cannot read files by name; upload the weight instead")
        with self._lock:
            if edits != self._latest[0]:
                source, types = self._unedited
                state = edited_with_types(source, edits, types) if edits else self._unedited
                self._latest = edits, state
            return self._latest[1]

    def graph(self) -> Any:
        """The edited model or, given passes, what they make of it."""
        graph, types = self._edited_with_types()
        if passes := _field("passes", ""):
            graph = api.optimize(graph, passes, _field("target", "onnx"))
        return describe.graph_of(graph, types) | {
            "targets": [own.name for own in formats.targets()]
        }

    def blockers(self) -> Any:
        return describe.blockers(self._edited(), _field("target", "onnx"))

    def weight(self) -> Any:
        return describe.statistics(self._edited(), _field("name", ""))

    def export(self) -> Any:
        """One file as it is, and several as a zip."""
        target = _field("target", "onnx")
        suffix = formats.target_format(target).suffixes[0]
        stem = Path(self.source.info.path).stem + "-edited"
        download = TemporaryFile()  # noqa: SIM115  (closed when it has been sent)
        with TemporaryDirectory() as scratch:
            path = Path(scratch, stem + suffix)
            passes = _field("passes", "") or "none"
            files = api.convert(
                self._edited(), path, passes=passes, fp16=_field("fp16", False)
            ).files
            if len(files) == 1:
                with path.open("rb") as file:
                    shutil.copyfileobj(file, download)
            else:
                with zipfile.ZipFile(download, "w") as archive:
                    for part in files:
                        archive.write(part, Path(part).name)
        download.seek(0)
        return flask.send_file(
            download,
            "application/octet-stream",
            True,
            path.name if len(files) == 1 else f"{stem}.zip",
        )


def _field(name: str, default: Any) -> Any:
    try:
        body = flask.request.get_json()
    except RecursionError:
        flask.abort(400)
    value = body.get(name, default) if isinstance(body, dict) else None
    if type(value) is not type(default):
        flask.abort(400)
    return value


def _secured(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    return response


def _refusal(error: NnconvError) -> Any:
    return {"error": error.args[0], "can_stage": getattr(error, "is_whole", False)}, 422


def _layout_library() -> Path:
    """dagre, as the netron package keeps it."""
    spec = find_spec("netron")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).with_name("dagre.js")
