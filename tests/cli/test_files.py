"""Links, other writers, and what reaches the terminal and the temporary folder."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import nnconv
from nnconv.cli import main
from nnconv.formats.backend.staging import StagedFiles
from tests.support.handmade_h5 import layer, write_classifier, write_sequential


def pair(stem):
    return Path(f"{stem}.param").read_bytes(), Path(f"{stem}.bin").read_bytes()


@pytest.fixture
def old_pair(source):
    Path("real").mkdir()
    nnconv.convert(write_classifier("old.h5", (4, 4, 3), gain=2), "real/m.param")
    nnconv.convert("model.h5", "expected.param")
    return pair("real/m")


@pytest.mark.parametrize("linked", [[".param"], [".param", ".bin"]])
def test_a_linked_target_is_replaced_as_a_pair(old_pair, linked):
    for suffix in linked:
        Path(f"link{suffix}").symlink_to(f"real/m{suffix}")
    report = nnconv.convert("model.h5", "link.param")
    assert pair("real/m") == pair("expected") != old_pair
    assert Path("link.param").is_symlink() and Path(report.files[1]).samefile("real/m.bin")


@pytest.mark.parametrize(("linked", "own"), [(".param", ".bin"), (".bin", ".param")])
def test_a_link_that_would_part_a_pair_is_refused(old_pair, linked, own):
    Path(f"link{linked}").symlink_to(f"real/m{linked}")
    Path(f"link{own}").write_text("old")
    with pytest.raises(nnconv.OutputError, match="link both files"):
        nnconv.convert("model.h5", "link.param")
    assert (pair("real/m"), Path(f"link{own}").read_text()) == (old_pair, "old")
    assert not list(Path().rglob(".nnconv-*"))


def test_two_writers_never_mix_their_pair(tmp_path):
    names, turns, seen = (tmp_path / "m.param", tmp_path / "m.bin"), 300, []
    finished = threading.Barrier(3, lambda: seen.append({p.read_text() for p in names}), 60)

    def write(text):
        for _ in range(turns):
            with StagedFiles() as files:
                files.stage(names[0]).write_text(text)
                files.stage(names[1], companion=True).write_text(text)
            finished.wait()

    threads = [threading.Thread(target=write, args=[text]) for text in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(map(len, seen)) == [1] * turns
    assert set(tmp_path.iterdir()) == set(names)


@pytest.fixture(params=[".h5", ".onnx", ".param", ".nn"])
def large(request, tmp_path, monkeypatch):
    """A source, and the file of its weights."""
    monkeypatch.chdir(tmp_path)
    dense = layer("Dense", "dense", {"kernel": np.ones((1024, 512))}, units=512, use_bias=False)
    source = write_sequential(Path("model.h5"), [1024], [dense])
    if request.param != ".h5":
        return (source := source.with_suffix(request.param)), Path(
            nnconv.convert("model.h5", source).files[-1]
        )
    return source, source


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(2**20)
        file.write(bytes(64))


def overwrite_with_old_time(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    os.truncate(path, 100)


@pytest.mark.parametrize("change", [overwrite, overwrite_with_old_time, truncate])
@pytest.mark.parametrize("target", ["out.param", "out.onnx"])
def test_a_source_that_changes_is_refused(large, change, target):
    source, weights = large
    graph, before = nnconv.load(source), set(Path().iterdir())
    change(weights)
    with pytest.raises(nnconv.ModelError, match=f"'{weights}' changed"):
        nnconv.convert(graph, target)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    "change", [Path.unlink, lambda path: path.rename("moved"), lambda path: path.chmod(0o400)]
)
def test_a_source_may_be_moved_or_removed_once_it_is_read(large, change):
    source, weights = large
    nnconv.convert(source, "expected.param")
    graph = nnconv.load(source)
    change(weights)
    nnconv.convert(graph, "out.param")
    assert pair("out") == pair("expected")


def test_other_bus_errors_still_end_the_process(source):
    code = (
        "import mmap, nnconv, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "graph = nnconv.load('model.h5'); file = open('other', 'w+b'); file.truncate(9999);"
        "view = mmap.mmap(file.fileno(), 0); file.truncate(0); view[9000]"
    )
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode != 0


@pytest.mark.parametrize(
    "arguments",
    ["m.onnx o.param", "m.onnx o.onnx --print-ir-after all -v", "inspect m.onnx", "run m.onnx"],
)
def test_control_characters_are_printed_as_escapes(source, capsys, arguments):
    odd = "\x1b]0;title\x07\x9b2J\r\u202e"
    x, y = (helper.make_tensor_value_info(name + odd, 1, [odd, 3]) for name in "xy")
    node = helper.make_node(f"Op{odd}", [x.name], [y.name], odd, domain=odd, **{odd: odd})
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(odd, 1)]
    graph = helper.make_graph([node], odd, [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), "m.onnx")
    main(arguments.split())
    printed = "".join(capsys.readouterr())
    assert r"\x1b]0;title\x07" in printed
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize("command", [[], ["edit"]])
def test_the_report_can_be_printed(source, capsys, command):
    assert main([*command, "model.h5", "out.param", "--report", "-"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["files"] == ["out.param", "out.bin"]
    assert "wrote out.param" in printed.err and not Path("-").exists()


def test_running_a_model_leaves_no_file_of_onnxruntime(source):
    nnconv.convert("model.h5", "model.onnx")
    (empty := Path("empty").absolute()).mkdir()
    folders = dict.fromkeys(["TMPDIR", "HOME", "XDG_CACHE_HOME"], str(empty))
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    command = [sys.executable, "-m", "nnconv", "run", "model.onnx"]
    subprocess.run(command, env=kept | folders, check=True, capture_output=True)
    assert not list(empty.iterdir())
