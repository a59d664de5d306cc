import os
import signal
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from keras2ncnn.keras2ncnn import main as keras2ncnn

import nnconv
from nnconv.cli import main
from nnconv.formats import FORMATS
from nnconv.formats.running import runner as runtime
from nnconv.formats.running.runner import Runner
from tests.support.handmade_h5 import write_classifier
from tests.support.keras_models import chain, save_model
from tests.support.onnx_models import model


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nnconv.convert(write_classifier(Path("m.h5")), "m.param")


@pytest.fixture
def run(capsys):
    def run(command, status):
        capsys.readouterr()
        assert main([*command.split(), "--no-framework"]) == status
        return "".join(capsys.readouterr())

    return run


def test_the_verdict_names_the_reference(run):
    said = run("m.h5 out.param --verify", 0)
    assert "The converted model matches its source" in said
    assert "reference: nnconv's unoptimised reading" in said
    assert Path("out.bin").exists()


@pytest.mark.parametrize(("dilation", "status"), [(1, 0), (2, 1)])
def test_files_of_keras2ncnn(run, keras2, monkeypatch, dilation, status):
    conv = keras2.layers.Conv2D(4, 3, dilation_rate=(1, dilation), padding="same", name="conv")
    save_model(chain(keras2, (8, 8, 3), conv, keras2.layers.ReLU()), Path("k.h5"))
    monkeypatch.setattr(sys, "argv", ["keras2ncnn", "-i", "k.h5", "-o", "."])
    keras2ncnn()
    assert ("diverges is 'conv'" in run("verify k.h5 k.param", status)) == bool(status)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("verify m.h5 absent.param", "absent.param: cannot read it"),
        ("verify m.h5 junk.param", "junk.param: this is not an ncnn .param file"),
        ("verify m.h5 m.h5", "not a converted model"),
        ("verify m.h5 m.param --data junk.param", "as .npy or .npz"),
        ("verify m.h5 m.param --tolerance nan", "the tolerance must"),
        ("verify m.h5 m.param --timeout 0", "the timeout must"),
        ("m.h5 absent/out.param --verify --data junk.param", "its folder does not exist"),
    ],
)
def test_bad_input(run, command, message):
    Path("junk.param").write_bytes(b"\xff\0junk")
    assert message in run(command, 1)


def test_truncated_weights(run):
    Path("m.bin").write_bytes(bytes(10))
    assert "m.param: in ncnn, it " in run("verify m.h5 m.param", 1)


def test_a_missing_runtime_names_the_extra(run, monkeypatch):
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    assert "nnconv[runtimes]" in run("verify m.h5 m.param", 1)


def test_a_crash_is_reported_and_survived():
    request = (
        FORMATS["ncnn"].runtime,
        Path("m.param"),
        {"image": np.ones((3, 6, 8), "f4")},
        ["dense"],
    )
    with Runner() as runner:
        runner.start()
        runner._child.send_signal(signal.SIGKILL)
        with pytest.raises(nnconv.RunError, match="crashed the runtime"):
            runner.run(*request)
        assert runner.run(*request)["dense"].shape == (5,)


def test_a_hang_is_reported():
    text = """(float[1] x, int64 n) => (float[1] y) { y = Loop(n, , x) <body = b (int64 i, bool c,
        float[1] v) => (bool d, float[1] w) { d = Identity(c) w = Neg(v) }> }"""
    onnx.save(model(text), "loop.onnx")
    feeds = {"x": np.ones(1, "f4"), "n": np.array(2**60)}
    with Runner(1) as runner, pytest.raises(nnconv.RunError, match="hung for 1 s"):
        runner.run(FORMATS["onnx"].runtime, Path("loop.onnx"), feeds, ["y"])


def test_an_interrupt_leaves_no_child():
    with pytest.raises(KeyboardInterrupt), Runner() as runner:
        runner.start()
        child = runner._child.pid
        raise KeyboardInterrupt
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


def test_the_table_has_the_rows_around_the_first_divergence(run):
    def chain_of(odd):
        steps = (f"v{i + 1} = {odd if i == 15 else 'Sin'}(v{i})" for i in range(30))
        return model(f"(float[1,8] v0) => (v30) {{ {' '.join(steps)} }}")

    onnx.save(chain_of("Sin"), "right.onnx")
    onnx.save(chain_of("Cos"), "wrong.onnx")
    short, full = (run(f"verify right.onnx wrong.onnx {flag}", 1) for flag in ("", "-v"))
    rows = [line for line in short.splitlines() if line.startswith("'")]
    assert len(rows) == 9
    assert "first to diverge" in rows[3]
    assert "(rows 13 to 21 of 30; -v shows all)" in short
    assert sum(line.startswith("'") for line in full.splitlines()) == 30
