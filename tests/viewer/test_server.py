import io
import json
import signal
import zipfile
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from onnxruntime.quantization import QuantFormat

import nnconv
from nnconv import formats
from nnconv.viewer.routes import Routes
from nnconv.viewer.workspace import Workspace
from tests.support.quantised import static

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


def act(address, name, /, **body):
    """Asks as a page that is up to date."""
    revision = json.loads(ask(address, "/api/state", {})[1])["revision"]
    return ask(address, f"/api/{name}", body | {"revision": revision})


def script(*edits):
    return json.dumps({"format_version": 1, "edits": edits})


def test_only_the_page_is_answered(serve, tiny):
    address = serve(tiny).address
    url = urlsplit(address)
    assert url.hostname == "127.0.0.1"
    for path in (f"/api/{name}" for name in ("state", "costs", "weight", "script", "export")):
        body = {"name": "conv/kernel", "revision": 0}
        assert ask(address, path, body, Origin=f"http://{url.netloc}")[0] == 200
        for wrong in (
            {"Host": f"other.invalid:{url.port}"},
            {"Origin": "http://other.invalid"},
            {"Origin": "http://127.0.0.1"},
            {"Origin": "null"},
            {"X_Token": ""},
            {"X_Token": "é"},
            {"X_Token": serve(tiny).token if path == "/api/state" else url.fragment[:-1]},
        ):
            assert ask(address, path, body, **wrong)[0] == 403, (path, wrong)
    for name in Routes(Workspace(nnconv.load(tiny)), {}).by_name():
        assert ask(address, f"/api/{name}", {"revision": 0}, X_Token="")[0] == 403
    assert ask(address, "/", Host="other.invalid")[0] == 403
    status, page = ask(address, "/", X_Token="")
    assert status == 200 and url.fragment.encode() not in page


def test_no_file_is_read_by_name(serve, tiny, tmp_path):
    address = serve(tiny).address
    np.save(tmp_path / "bias.npy", np.zeros(10, np.float32))
    edit = {"op": "set_weight", "name": "probs/bias", "file": str(tmp_path / "bias.npy")}
    for edits in ([edit], [[edit, None, ""]]):
        for stage in (False, True):
            assert act(address, "load", text=script(*edits), stage=stage)[0] == 422
    assert b"upload" in act(address, "edit", edit=edit)[1]
    typed = {"file": edit["file"]}
    assert b"upload" in act(address, "edit", edit=edit | {"file": None}, typed=typed)[1]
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
    bodies = [b"", b"{", b"\xff", b"[" * 100_000, [], {"revision": "0"}]
    assert {ask(address, "/api/edit", body)[0] for body in bodies} == {400}
    settings = [{"target": "x"}, {"passes": "x"}, {"passes": 1}, {"fp16": "yes"}]
    asked = [("configure", body) for body in settings]
    asked += [("edit", {"edit": edit}) for edit in edits]
    asked += [("edit", {"edit": RENAME, "typed": typed}) for typed in ([], {"new": 1})]
    asked += [("load", {"text": text}) for text in ("", "[" * 100_000, "{}", *map(script, edits))]
    statuses = [(act(address, name, **body)[0], repr(body)[:99]) for name, body in asked]
    assert [found for found in statuses if found[0] not in (400, 422)] == []
    assert json.loads(ask(address, "/api/state", {})[1])["revision"] == 0
    assert ask(address, "/api/weight", {"name": "image"})[0] == 422


@pytest.mark.parametrize("target", [format.name for format in formats.targets()])
def test_export_is_a_conversion(serve, tiny, tmp_path, target):
    address = serve(tiny).address
    act(address, "edit", edit=RENAME)
    act(address, "configure", target=target)
    status, answer = act(address, "export")
    data = answer.partition(b"\n")[2]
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
    tensors = json.loads(act(address, "state")[1])["graph"]["tensors"]
    shapes = {tensor["name"]: "".join(tensor["shape"]) for tensor in tensors}
    assert (shapes["w"], shapes["features"]) == ("4333", "1466")
    for target in [format.name for format in formats.targets()]:
        assert act(address, "configure", target=target)[0] == act(address, "blockers")[0] == 200
        for status, answer in (act(address, "export"), act(address, "weight", name="w")):
            assert status == 422 and "gone.data" in json.loads(answer)["error"], target


def test_ctrl_c_ends_the_command(command, tiny, tmp_path):
    process = command(tiny)
    assert act(process.address, "state")[0] == 200
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("", 0)
    assert list(tmp_path.iterdir()) == []


def test_a_faulty_script_stops_the_command(command, tiny, tmp_path):
    (tmp_path / "edits.json").write_text(script(RENAME, RENAME))
    process = command(tiny, "--script", tmp_path / "edits.json")
    message = process.communicate()[1]
    assert process.returncode == 1 and "no tensor 'image'" in message and "Traceback" not in message


def test_quantised_layers_are_marked_and_counted(serve):
    address = serve(static(QuantFormat.QOperator)).address
    layers = json.loads(ask(address, "/api/state", {})[1])["graph"]["layers"]
    convolution = next(layer for layer in layers if layer["kind"] == "QLinearConv")
    assert convolution["quantised"] == "activations" and layers[0]["quantised"] is None
    costs = json.loads(act(address, "costs")[1])["layers"]
    assert costs[convolution["id"]] == 16 * 8 * 9 * 12 * 12
