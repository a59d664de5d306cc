import errno
import os
from pathlib import Path

import h5py
import pytest

from nnconv.cli import main
from nnconv.tensor import stream
from tests.support.handmade_h5 import classifier_layers, layer, write_sequential


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def refusal(source, capsys):
    """The message of a command that must fail and leave every file as it was."""
    Path("out.param").write_text("old layers")
    Path("out.bin").write_text("old weights")

    def refusal(command="model.h5 out.param"):
        before = snapshot()
        assert main(command.split()) == 1
        assert snapshot() == before
        return capsys.readouterr().err

    return refusal


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "No such file"),
        (lambda path: path.unlink() or path.mkdir(), "folder"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_text("Dear model,"), "not a model"),
        (lambda path: h5py.File(path, "w").close(), "no Keras model"),
        (lambda path: write_sequential(path, [], classifier_layers(), False), "no architecture"),
    ],
)
def test_sources_that_are_not_models(source, refusal, spoil, cause):
    spoil(source)
    message = refusal()
    assert message.startswith("nnconv: model.h5: ")
    assert cause in message


def test_truncated_files(source, refusal):
    whole = source.read_bytes()
    for length in [1, 7, 8, 9, *range(40, len(whole), 311), len(whole) - 1]:
        source.write_bytes(whole[:length])
        assert refusal().startswith("nnconv: model.h5: ")


def test_all_unsupported_layers_and_options_are_listed_at_once(source, refusal):
    layers = [
        layer("Activation", "odd_function", activation="wobble"),
        layer("Mystery", "odd_layer"),
        layer("ReLU", "odd_option", wobble=2),
        layer("Enigma", "last_layer"),
        layer("ReLU", "innocent"),
    ]
    write_sequential(source, [4], layers)
    message = refusal()
    assert [entry["config"]["name"] in message for entry, _ in layers] == [True] * 4 + [False]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("--passes fuze model.h5 out.param", "Did you mean 'fuse'"),
        ("--print-ir-after nope model.h5 out.param", "no step 'nope'"),
        ("--plugin absent.py model.h5 out.param", "does not exist"),
        ("--plugin absent_module model.h5 out.param", "'absent_module' failed"),
        ("model.h5 out.txt", "suffix"),
        ("model.h5 absent/out.param", "folder does not exist"),
        ("model.h5 out.bin/out.param", "cannot write"),
        (f"model.h5 {'long' * 80}.param", "cannot write"),
        ("model.h5 out.param --report absent/r.json", "folder does not exist"),
        ("model.h5 out.param --report out.bin", "written twice"),
        ("model.h5 out.param --report model.h5", "destroy the source"),
    ],
)
def test_bad_options_and_targets(refusal, command, cause):
    assert cause in refusal(command)


def test_weights_never_overwrite_the_source(source, refusal):
    source.replace("out.bin")
    assert "destroy the source" in refusal("out.bin out.param")


def test_targets_that_are_not_files(refusal):
    Path("folder.bin").mkdir()
    assert "not a regular file" in refusal("model.h5 folder.param")
    Path("loop.param").symlink_to("loop.param")
    assert "loop" in refusal("model.h5 loop.param")


def test_a_full_disk(refusal, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(stream, "reserve", full)
    assert "cannot write 'out.bin': No space left" in refusal()


@pytest.mark.parametrize(
    "code", ["def broken(", "import nnconv\nnnconv.register_pass('mine')(lambda graph: 1 / 0)"]
)
def test_faulty_plugins(refusal, monkeypatch, code):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    Path("mine.py").write_text(code)
    assert "mine" in refusal("--plugin mine.py --passes mine model.h5 out.param")
