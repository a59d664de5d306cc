import json
import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from nnconv.cli import main
from tests.support.handmade_h5 import write_classifier

pytestmark = pytest.mark.usefixtures("source")

PLUGIN = """
import nnconv

@nnconv.register_pass("count-nodes")
def count_nodes(graph: nnconv.Graph) -> None:
    print(graph.nx.number_of_nodes())
"""


@pytest.fixture
def run(capsys):
    def run(command):
        assert main(command.split()) == 0
        return capsys.readouterr().out

    return run


def process(*arguments, **environment):
    command, env = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def files():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def test_the_report_says_how_to_feed_the_model(run):
    assert "wrote out.param (" in run("model.h5 --report r.json out.param")
    assert files() == ["model.h5", "out.bin", "out.param", "r.json"]
    report = json.loads(Path("r.json").read_text())
    keys = ("name", "source_name", "source_shape", "axes", "dtype")
    assert [[port[key] for key in keys] for port in report["inputs"] + report["outputs"]] == [
        ["image", "image", [None, 6, 8, 3], [3, 1, 2], "float32"],
        ["dense", "dense", [None, 5], [1], "float32"],
    ]


def test_keras2ncnn_form(run):
    Path("dir").mkdir()
    run("--input_file model.h5")
    assert files() == ["model.h5"]
    run("-i model.h5 -o dir")
    assert files() == ["dir/model.bin", "dir/model.param", "model.h5"]
    assert {"image_blob", "dense_Softmax_blob"} <= set(Path("dir/model.param").read_text().split())


def test_pnnx_names_and_quiet(run):
    assert run("-q --blob-names pnnx model.h5 out.param") == ""
    assert {"in0", "out0"} <= set(Path("out.param").read_text().split())


def test_print_pipeline(run):
    steps = "read lift layout prune fold legalize lower split toposort write"
    assert run("--passes prune,fold --print-pipeline").strip().split(" -> ") == steps.split()


def test_print_ir_after_and_time_passes(run):
    out = run("-q --print-ir-after fuse model.h5 out.param")
    assert out.count("# after") == 1
    assert re.search(r"layer\('conv'.* @ layer\('norm'.* @ layer\('relu'", out)
    assert run("-q --passes none --print-ir-after all model.h5 out.param").count("# after") == 7
    lines = run("-q --passes prune --time-passes model.h5 out.param").splitlines()
    timed = [line.split()[2] for line in lines]
    assert timed == [*run("--passes prune --print-pipeline").split()[::2], "total"]


def test_no_rewrites_is_no_passes(run):
    run("--max-rewrites 0 model.h5 a.param")
    run("--passes none model.h5 b.param")
    assert Path("a.param").read_text() == Path("b.param").read_text()


def test_the_smallest_plugin(run):
    Path("mine.py").write_text(PLUGIN)
    assert run("-q --plugin mine.py model.h5 out.param") == ""
    assert int(run("-q --plugin mine.py --passes default,count-nodes model.h5 out.param")) > 4
    listed = {line.partition(" ")[0] for line in run("passes --plugin mine.py").splitlines()}
    assert {"count-nodes", "prune", "fold", "pool-reshape", "fuse", "layout", "split"} <= listed


@pytest.mark.parametrize(
    "command",
    ["", "model.h5", "-o dir", "-i model.h5 a b", "a b --max-rewrites x", "a b --input-shape a=b"],
)
def test_bad_usage_exits_with_2(command):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())


def test_processes_write_the_same_bytes(source):
    write_classifier(source, (None, None, 3))
    results = set()
    for seed in "123":
        assert process("-m", "nnconv", source, "out.param", PYTHONHASHSEED=seed).returncode == 0
        results.add((Path("out.param").read_bytes(), Path("out.bin").read_bytes()))
    assert len(results) == 1


def test_a_process_refuses_with_1_and_one_line():
    done = process("-m", "nnconv", "absent.h5", "out.param")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)


def test_converting_imports_nothing_heavy():
    code = "import nnconv, sys; nnconv.convert('model.h5', 'out.param'); print(*sys.modules)"
    modules = set(process("-c", code).stdout.split())
    assert "nnconv.formats.keras.file.hdf5" in modules
    assert not modules & {"h5py", "onnx", "keras", "tensorflow", "ncnn"}


@pytest.mark.parametrize("suffix", ["param", "onnx", "nn"])
def test_text_that_is_not_utf8(suffix):
    write_classifier("odd.h5", (6, 8, 3) if suffix == "nn" else (None, None, 3))
    with h5py.File("odd.h5", "r+") as file:
        file.attrs["keras_version"] = np.bytes_(b"2.15\xed")
        config = file.attrs["model_config"]
        file.attrs["model_config"] = config.replace('"image"', r'"im\ud800age"')
    command = [sys.executable, "-m", "nnconv", "odd.h5", f"out.{suffix}", "--report", "out.json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    name = json.loads(Path("out.json").read_text())["inputs"][0]["name"]
    assert name in ("im?age", "im_age")
    assert name.encode() in Path(f"out.{suffix}").read_bytes()
