import io
import json
import signal
import subprocess
import sys
import zipfile
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest

import nnconv
from nnconv import formats

RENAME = {"op": "rename", "old": "image", "new": "pixels"}


def ask(address, path, body=None, **headers):
    """Posts a body, or else gets. Returns the status and the answer."""
    url = urlsplit(address)
    headers = {"Content-Type": "application/json", "X-Token": url.fragment} | {
        key.replace("_", "-"): value for key, value in headers.items()
    }
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    connection = HTTPConnection(url.netloc)
    connection.request("GET" if body is None else "POST", path, data, headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_only_the_page_is_answered(serve, tiny):
    address = serve(tiny).address
    url = urlsplit(address)
    assert url.hostname == "127.0.0.1"
    for path in ("/api/graph", "/api/blockers", "/api/weight", "/api/export"):
        body = {"name": "conv/kernel"}
        assert ask(address, path, body, Origin=f"http://{url.netloc}")[0] == 200
        for wrong in (
            {"Host": f"other.invalid:{url.port}"},
            {"Origin": "http://other.invalid"},
            {"Origin": "http://127.0.0.1"},
            {"Origin": "null"},
            {"X_Token": ""},
            {"X_Token": "é"},
            {"X_Token": serve(tiny).token if path == "/api/graph" else url.fragment[:-1]},
        ):
            assert ask(address, path, body, **wrong)[0] == 403, (path, wrong)
    assert ask(address, "/", Host="other.invalid")[0] == 403
    status, page = ask(address, "/", X_Token="")
    assert status == 200 and url.fragment.encode() not in page


def test_no_file_is_read_by_name(serve, tiny, tmp_path):
    address = serve(tiny).address
    np.save(tmp_path / "bias.npy", np.zeros(10, np.float32))
    edit = {"op": "set_weight", "name": "probs/bias", "file": str(tmp_path / "bias.npy")}
    for edits in ([edit], [[edit, None, ""]]):
        assert ask(address, "/api/export", {"edits": edits})[0] == 422
    assert b"upload" in ask(address, "/api/graph", {"edits": [edit]})[1]
    for path in ("/static/../server.py", "/static/%2e%2e/server.py", "/tiny.h5"):
        assert ask(address, path)[0] == 404


def test_malformed_bodies_are_refused(serve, tiny):
    address = serve(tiny).address
    weight = {"op": "set_weight", "name": "probs/bias"}
    edits = [
        None,
        {},
        {"op": []},
        {"op": "rename"},
        RENAME | {"new": 3},
        {"op": "batch", "size": 10**30},
        weight | {"npy": "!"},
        weight | {"npy": "AAAA"},
        weight | {"values": [[1], [2, 3]]},
        weight | {"values": {"a": 1}},
        {"op": "set_attribute", "node": "conv", "name": "strides", "value": "x"},
        {"op": "rewire", "node": "conv", "input": 9, "tensor": "image"},
    ]
    bodies = [b"", b"{", b"\xff", b"[" * 100_000, [], {"edits": 1}, {"target": "x"}]
    bodies += [{"passes": "x"}, {"passes": 1}, {"fp16": "yes"}]
    bodies += [{"edits": [edit]} for edit in edits]
    statuses = [(ask(address, "/api/export", body)[0], repr(body)[:99]) for body in bodies]
    assert [found for found in statuses if found[0] not in (400, 422)] == []
    assert ask(address, "/api/weight", {"name": "image"})[0] == 422
    assert ask(address, "/api/blockers", {"target": "x"})[0] < 500
    assert ask(address, "/api/graph", {"passes": "default", "target": "x"})[0] == 422


@pytest.mark.parametrize("target", [format.name for format in formats.targets()])
def test_export_is_a_conversion(serve, tiny, tmp_path, target):
    status, data = ask(serve(tiny).address, "/api/export", {"edits": [RENAME], "target": target})
    assert status == 200
    path = tmp_path / f"tiny-edited{formats.target_format(target).suffixes[0]}"
    nnconv.convert(nnconv.apply_edits(nnconv.load(tiny), [RENAME]), path, passes="none")
    found = {path.name: data}
    if target == "ncnn":
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            found = {name: archive.read(name) for name in archive.namelist()}
    assert found == {file.name: file.read_bytes() for file in tmp_path.iterdir()}


def test_a_model_without_its_data_is_shown_but_not_exported(serve, onnx_file):
    path = onnx_file(save_as_external_data=True, location="gone.data", size_threshold=0)
    path.with_name("gone.data").unlink()
    address = serve(path).address
    status, answer = ask(address, "/api/graph", {})
    shapes = {tensor["name"]: tensor["shape"] for tensor in json.loads(answer)["tensors"]}
    assert (status, shapes["w"], shapes["features"]) == (200, [4, 3, 3, 3], [1, 4, 6, 6])
    assert ask(address, "/api/blockers", {"target": "ncnn"})[0] == 200
    asked = [
        ("/api/export", {"target": target})
        for target in [format.name for format in formats.targets()]
    ]
    for route, body in [*asked, ("/api/weight", {"name": "w"})]:
        status, answer = ask(address, route, body)
        assert status == 422 and "gone.data" in json.loads(answer)["error"], body


def test_ctrl_c_ends_the_command(tiny):
    with subprocess.Popen(
        [sys.executable, "-m", "nnconv", "view", tiny, "--no-browser"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on its own deafness to the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert ask(process.stdout.readline().strip(), "/api/graph", {})[0] == 200
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("", 0)
