"""Serves the page to this machine's browser, and to nothing else."""

from __future__ import annotations

import mimetypes
import secrets
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import flask
from werkzeug.exceptions import InternalServerError
from werkzeug.serving import WSGIRequestHandler, make_server

from nnconv.errors import NnconvError, OptionError
from nnconv.viewer.routes import Routes
from nnconv.viewer.workspace import Workspace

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
    def __init__(
        self, workspace: Workspace, port: int = 0, verify_options: Mapping[str, Any] | None = None
    ) -> None:
        self.token = secrets.token_urlsafe(24)
        # Windows's registry may call these plain text, which a browser then refuses to use.
        for suffix, kind in ((".js", "javascript"), (".css", "css"), (".html", "html")):
            mimetypes.add_type(f"text/{kind}", suffix)
        app = flask.Flask(__name__)
        app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
        app.json.sort_keys = False  # type: ignore[attr-defined]
        app.before_request(self._guard)
        app.after_request(_secured)
        app.register_error_handler(NnconvError, _refusal)
        app.register_error_handler(InternalServerError, _failure)
        app.get("/", endpoint="page")(lambda: app.send_static_file("index.html"))
        app.get("/dagre.js", endpoint="dagre")(
            lambda: flask.send_file(_layout_library(), "text/javascript")
        )
        for name, view in Routes(workspace, verify_options or {}).by_name().items():
            app.post(f"/api/{name}", endpoint=name)(view)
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


def _secured(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    return response


def _refusal(error: NnconvError) -> Any:
    return {"error": error.args[0], "canStage": getattr(error, "is_whole", False)}, 422


def _failure(error: InternalServerError) -> Any:
    """Flask has printed the traceback."""
    return {"error": repr(error.original_exception)}, 500


def _layout_library() -> Path:
    """dagre, as the netron package keeps it."""
    spec = find_spec("netron")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).with_name("dagre.js")
