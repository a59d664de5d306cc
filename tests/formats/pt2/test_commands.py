"""The commands that take any source, and a plug-in's op."""

import json
import subprocess
import sys

import numpy as np

import nnconv
from nnconv.viewer.routes import Routes
from nnconv.viewer.workspace import Workspace
from tests.support.pt2_files import EXPORTS
from tests.support.runtimes import assert_close, run_onnx

SMALL = EXPORTS / "small.pt2"
PLUGIN = """
import nnconv

@nnconv.torch_op("demo::gain")
def gain(node, build, *, x, factor{more}):
    return build.Add(build.Mul(x, factor), {offset})
"""


def command(*arguments, status=0):
    line = [sys.executable, "-m", "nnconv", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_inspect_shows_calls_and_parameters():
    summary = json.loads(command("inspect", SMALL, "--json"))
    conv = next(layer for layer in summary["layers"] if layer["kind"] == "aten.conv2d")
    assert [weight["name"] for weight in conv["weights"]] == ["conv.weight", "conv.bias"]
    assert summary["format"] == "pt2"


def test_verify_runs_no_framework(tmp_path):
    said = command("--verify", SMALL, tmp_path / "out.param")
    assert "matches its source" in said and "nnconv's unoptimised reading" in said


def test_an_edit_changes_an_argument(tmp_path):
    out, saved = tmp_path / "out.onnx", np.load(EXPORTS / "bounded.npz")
    command("edit", EXPORTS / "bounded.pt2", out, "--set", "mul.other=6")
    assert_close(run_onnx(out, {"x": saved["0:x"]}, ["y"]), [saved["0:y"] * 3])


def test_an_edit_sets_an_argument_that_the_call_left_out(tmp_path):
    command("edit", SMALL, out := tmp_path / "out.param", "--set", "conv2d.stride=2,2")
    assert " 3=2" in next(line for line in out.read_text().splitlines() if line.startswith("Conv"))
    assert "no effect" in command("edit", SMALL, out, "--set", "conv2d.output_padding=1", status=1)


def test_the_page_shows_the_calls():
    routes = Routes(Workspace(nnconv.load(SMALL)), {}).by_name()
    assert "aten.conv2d" in json.dumps(routes["state"]())


def test_a_plugin_adds_an_op_and_must_read_its_arguments(tmp_path):
    source, out, plugin = EXPORTS / "custom.pt2", tmp_path / "out.onnx", tmp_path / "gain.py"
    assert "@nnconv.torch_op" in command(source, out, status=1)
    plugin.write_text(PLUGIN.format(more="", offset="0"))
    assert "argument 'offset' is unknown" in command("--plugin", plugin, source, out, status=1)
    plugin.write_text(PLUGIN.format(more=", offset=0.0", offset="offset"))
    command("--plugin", plugin, source, out)
    saved, names = np.load(EXPORTS / "custom.npz"), ["y", "shifted"]
    assert_close(run_onnx(out, {"x": saved["0:x"]}, names), [saved[f"0:{n}"] for n in names])
