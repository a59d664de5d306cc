import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from playwright.sync_api import Error, expect, sync_playwright

import nnconv
from nnconv.viewer.server import Server
from nnconv.viewer.workspace import Workspace
from tests.support.page import DOWNLOADS, PATIENCE, visit


@pytest.fixture
def serve():
    servers = []

    def start(path):
        server = Server(Workspace(nnconv.load(path, without_data=True)), 0, {"framework": False})
        threading.Thread(target=server.serve, daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        threading.Thread(target=server.stop).start()  # each takes up to half a second


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Starts `nnconv view`. The process has the `address` that it printed."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    processes = []

    def start(*arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", "nnconv", "view", "--no-browser", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A test run in the background would pass on its own deafness to the signal.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        process.address = process.stdout.readline().strip()
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture(scope="package", params=["chromium", "firefox-esr"])
def context(request):
    if not (path := shutil.which(request.param)):
        pytest.skip(f"needs {request.param}")
    places = {"executable_path": path, "downloads_path": DOWNLOADS.name}
    with sync_playwright() as playwright:
        if request.param == "chromium":
            browser = playwright.chromium.launch(**places)
        else:
            # Its list of downloads would take the focus, which a driven click does not win back.
            quiet = {"browser.download.alwaysOpenPanel": False}
            browser = playwright.firefox.launch(
                channel="moz-firefox", firefox_user_prefs=quiet, **places
            )
        try:
            context = browser.new_context(viewport={"width": 1280, "height": 760})
        except Error as error:
            if "unknown command" not in error.message:
                raise
            pytest.skip(f"this Playwright cannot drive this browser: {error.message}")
        context.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        yield context


@pytest.fixture
def page(context):
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    for opened in context.pages:
        opened.close()
    assert errors == []


@pytest.fixture
def view(page, serve):
    return lambda path: visit(page, serve(path).address)


@pytest.fixture
def tiny():
    return Path(__file__).parents[2] / "examples" / "tiny.h5"


@pytest.fixture
def onnx_file(tmp_path):
    """Makes a convolution and then one op of the given type and name."""

    def make(op="Relu", name="last", **saving):
        weight = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype(np.float32)
        shape = [1, 4] if op == "Det" else [1, 4, 6, 6]
        graph = helper.make_graph(
            [
                helper.make_node("Conv", ["x", "w"], ["features"], "conv", strides=[1, 1]),
                helper.make_node(op, ["features"], ["y"], name),
            ],
            "small",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, 8, 8])],
            [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, shape)],
            [numpy_helper.from_array(weight, "w")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, tmp_path / "small.onnx", **saving)
        return tmp_path / "small.onnx"

    return make
