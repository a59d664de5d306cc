import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from nnconv.cli import main
from tests.support.handmade_h5 import write_classifier
from tests.support.onnx_models import node, weights

pytestmark = pytest.mark.usefixtures("source")


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize(
    ("to", "suffixes"), [("ncnn", [".param", ".bin"]), ("onnx", [".onnx"]), ("nn", [".nn"])]
)
def test_each_model_gets_the_bytes_that_it_gets_alone(to, suffixes):
    write_classifier("other.v2.h5", (5, 7, 3), gain=2)
    assert main(["other.v2.h5", "third.onnx"]) == 0
    models = ["model.h5", "other.v2.h5", "third.onnx"]
    assert main(["batch", "--to", to, "--fp16", "-o", "new/out", *models, "./model.h5"]) == 0
    assert len(names("new/out")) == len(models) * len(suffixes)
    for model in models:
        assert main(["--fp16", model, f"alone{suffixes[0]}"]) == 0
        for suffix in suffixes:
            together = Path("new/out", Path(model).stem + suffix)
            assert together.read_bytes() == Path(f"alone{suffix}").read_bytes()


def test_failures_do_not_stop_the_rest(capsys):
    Path("bad.onnx").write_text("no model")
    assert main(["batch", "-o", "out", "bad.onnx", "absent.h5", "model.h5", "--reports"]) == 1
    assert names("out") == ["model.bin", "model.param", "model.report.json"]
    assert json.loads(Path("out/model.report.json").read_text())["source"] == "model.h5"
    bad, absent, last = capsys.readouterr().err.splitlines()
    assert bad.startswith("nnconv: bad.onnx: ")
    assert absent.startswith("nnconv: absent.h5: ")
    assert last == "nnconv: 2 of 3 failed: 'bad.onnx', 'absent.h5'"


def test_notes_name_their_model(capsys):
    write_classifier("loud.h5", gain=1e6)
    assert main(["batch", "-q", "--fp16", "-o", "out", "model.h5", "loud.h5"]) == 0
    assert capsys.readouterr().err.startswith("note: loud.h5: ")


def test_no_output_replaces_an_earlier_one(capsys):
    Path("b").mkdir()
    write_classifier("b/model.h5", gain=2)
    assert main(["batch", "-o", "out", "model.h5", "b/model.h5"]) == 1
    assert "b/model.h5: writing 'out/model.param' would replace" in capsys.readouterr().err
    assert main(["model.h5", "first.param"]) == 0
    assert Path("out/model.bin").read_bytes() == Path("first.bin").read_bytes()


@pytest.mark.parametrize(("to", "victim"), [("onnx", "model.onnx"), ("ncnn", "model.bin")])
def test_no_output_replaces_a_source(capsys, to, victim):
    before = write_classifier(Path(victim), gain=2).read_bytes()
    assert main(["batch", "--to", to, "-o", ".", "model.h5", victim]) == 1
    assert capsys.readouterr().err.count(f"would replace the source {victim!r}") == 2
    assert Path(victim).read_bytes() == before


def test_more_models_than_open_files():
    resource = pytest.importorskip("resource")
    models = [str(write_classifier(f"{index}.h5")) for index in range(40)]
    subprocess.run(
        [sys.executable, "-m", "nnconv", "batch", "-q", "-o", "out", *models],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24)),
        check=True,
    )
    assert len(names("out")) == 80


def test_a_link_to_another_source_is_written_under_its_own_name():
    Path("latest.h5").symlink_to("model.h5")
    assert main(["batch", "--to", "onnx", "-o", "out", "latest.h5", "model.h5"]) == 0
    assert names("out") == ["latest.onnx", "model.onnx"]


def test_no_output_replaces_the_data_of_another_source(capsys):
    other = node("MatMul", (1, 20), weights(20, 20))
    onnx.save(other, "other.onnx", save_as_external_data=True, location="model.bin")
    before = Path("model.bin").read_bytes()
    assert main(["batch", "-o", ".", "model.h5", "other.onnx"]) == 1
    assert "would replace a file of the source 'other.onnx'" in capsys.readouterr().err
    assert Path("model.bin").read_bytes() == before


def test_the_option_for_one_report_is_bad_usage():
    with pytest.raises(SystemExit, match="2"):
        main(["batch", "-o", "out", "model.h5", "--report", "out.json"])
