"""A plug-in's format, as a source and as a target."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnconv
from nnconv import formats, installed
from tests.support.onnx_models import model, session_of

EXAMPLE = Path(__file__).parents[2] / "examples/chain.py"
PLUGIN = f"--plugin={EXAMPLE}"
CHAIN = {"chain": ["Neg", "Tanh", "Relu"], "size": 4}


@pytest.fixture(autouse=True)
def models(command):
    Path("m.chain").write_text(json.dumps(CHAIN))
    text = "(float[1, 4] x) => (float[1, 4] y) { a = Neg(x) b = Tanh(a) y = Relu(b) }"
    onnx.save(model(text), "m.onnx")
    onnx.save(model(text.replace("Relu", "Sin")), "sine.onnx")


def test_a_source_converts_and_is_verified_in_its_own_runtime(command):
    assert "the source, in numpy" in command(PLUGIN, "m.chain", "out.onnx", "--verify")
    x = np.float32([[-2, -1, 0, 1]])
    (y,) = session_of(Path("out.onnx")).run(None, {"x": x})
    np.testing.assert_allclose(y, np.tanh(np.maximum(-x, 0)), rtol=1e-6)
    assert "3 chain layers" in command(PLUGIN, "m.chain", "out.param", "--verify")
    assert "run by: the source, in numpy" in command("run", PLUGIN, "m.chain")


def test_a_target_is_written_verified_and_timed(command):
    assert "run in:    numpy" in command(PLUGIN, "m.onnx", "out.chain", "--verify")
    assert json.loads(Path("out.chain").read_text()) == CHAIN
    Path("wrong.chain").write_text(json.dumps(CHAIN | {"chain": ["Relu", "Tanh"]}))
    assert "does NOT match" in command("verify", PLUGIN, "m.onnx", "wrong.chain", status=1)
    assert "In numpy" in command("tune", PLUGIN, "m.onnx", "--to=chain", "--rounds=7")


def test_a_target_refuses_what_it_lacks(command):
    assert "chain has no layer for Sin" in command(PLUGIN, "sine.onnx", "out.chain", status=1)
    onnx.save(model("(int32[1, 4] x) => (int32[1, 4] y) { y = Neg(x) }"), "whole.onnx")
    assert "int32, which chain lacks" in command(PLUGIN, "whole.onnx", "out.chain", status=1)
    assert not Path("out.chain").exists()


def test_inspect_ops_and_edit(command):
    found = json.loads(command("inspect", PLUGIN, "m.chain", "--json"))
    assert found["format"] == "chain"
    assert [layer["kind"] for layer in found["layers"]] == CHAIN["chain"]
    assert all(found["targets"][name]["converts"] for name in ("chain", "ncnn", "onnx"))
    assert "does not convert to chain" in command("inspect", PLUGIN, "sine.onnx")
    listing = command("ops", PLUGIN)
    assert "From Chain: functions (3):\n  Neg, Relu, Tanh" in listing
    assert "To Chain: core ops with layers of their own (3):\n  Neg, Relu, Tanh" in listing
    command("edit", PLUGIN, "m.chain", "out.chain", "--delete=step1")
    assert json.loads(Path("out.chain").read_text())["chain"] == ["Neg", "Relu"]


def test_batch(command):
    with pytest.raises(SystemExit):
        command("batch", "--to=chain", "-o", "out", "m.onnx")
    printed = command("batch", PLUGIN, "--to=chain", "-o", "out", "m.onnx", "sine.onnx", status=1)
    assert "1 of 2 failed" in printed
    assert [path.name for path in Path("out").iterdir()] == ["m.chain"]


def test_a_format_with_no_runtime_is_read_back_and_run_as_onnx(command):
    nnconv.load_plugin(EXAMPLE)
    nnconv.register_format(formats.FORMATS["chain"]._replace(runtime=None))
    assert "Chain cannot run here" in command("m.onnx", "out.chain", "--verify")
    assert "unoptimised reading" in command("m.chain", "out.onnx", "--verify")
    nnconv.register_format(formats.FORMATS["chain"]._replace(read=None))
    assert "cannot read Chain files" in command("m.onnx", "out.chain", "--verify", status=1)


@pytest.mark.parametrize("arguments", [("m.chain", "out.onnx"), ("m.onnx", "out.chain")])
def test_an_installed_format_loads_when_it_is_needed(command, monkeypatch, arguments):
    Path("chain-1.dist-info").mkdir()
    Path("chain-1.dist-info/METADATA").write_text("Name: chain\nVersion: 1\n")
    module = f"chain_from_{Path(arguments[0]).suffix[1:]}"
    Path("chain-1.dist-info/entry_points.txt").write_text(f"[nnconv.plugins]\nchain = {module}\n")
    Path(f"{module}.py").write_text(EXAMPLE.read_text())
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(installed, "_is_loaded", False)
    command("m.onnx", "out.param")
    assert "chain" not in formats.FORMATS
    command(*arguments)


def test_the_fault_of_a_format_is_laid_at_its_door(command):
    Path("m.chain").write_text('{"chain": []}')
    printed = command(PLUGIN, "m.chain", "out.onnx", status=1)
    assert "m.chain: `read` of the format 'chain' failed: KeyError" in printed


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "onnx", "read": print}, "name 'onnx' is taken"),
        ({"name": "mine"}, "needs `read`"),
        ({"name": "mine", "write": print}, "needs `read`"),
        ({"name": "mine", "target": print, "write": print, "suffixes": [".nn"]}, "by barracuda"),
    ],
)
def test_faulty_records(fields, cause):
    with pytest.raises(nnconv.PassError, match=cause):
        nnconv.register_format(nnconv.Format(title="Mine", **fields))
