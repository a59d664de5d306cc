import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from nnconv.cli import main
from nnconv.cli.summary import size_in_words
from nnconv.tensor.lazy import Strided
from nnconv.tensor.stream import Stored, watching_writes, write_chunks

pytestmark = pytest.mark.usefixtures("source")

WAITING_PASS = """
import sys
import nnconv

@nnconv.register_pass("wait")
def wait(graph: nnconv.Graph) -> None:
    sys.stdin.read()
    print("from the pass")
"""


@pytest.mark.parametrize(
    ("arguments", "layout"),
    [
        ("out.param", "as channels, height, width"),
        ("out.param --io-layout source", "as height, width, channels"),
        ("out.onnx --io-layout native", "as batch, channels, height, width"),
        ("out.nn", "as batch, height, width, channels"),
    ],
)
def test_it_names_the_axes_of_an_image(capsys, arguments, layout):
    assert main(["model.h5", *arguments.split()]) == 0
    assert f"] {layout}\n" in capsys.readouterr().out


def test_quiet_and_verbose(capsys):
    main(["model.h5", "out.param", "-q"])
    assert capsys.readouterr() == ("", "")
    main(["model.h5", "out.param", "-v"])
    printed = capsys.readouterr()
    assert "1 Convolution" in printed.out
    assert f"out.param ({Path('out.param').stat().st_size} B)" in printed.out
    assert not printed.err


def test_sizes():
    sizes = [0, 999, 1000, 999_999, 2_500_000_000]
    assert list(map(size_in_words, sizes)) == ["0 B", "999 B", "1 kB", "1 MB", "2.50 GB"]


def test_written_bytes_add_up():
    large = np.ones((1500, 1000), np.float32).T
    seen = []
    with watching_writes(lambda *counts: seen.append(counts)):
        write_chunks(Path("data"), [b"head", Stored(Strided(large), large.dtype), b"tail"])
    assert seen == sorted(seen)
    assert seen[-1] == (large.nbytes + 8,) * 2


def test_progress_appears_on_a_terminal_and_is_cleared():
    Path("waiting.py").write_text(WAITING_PASS)
    command = ["-m", "nnconv", "model.h5", "out.param", "--plugin=waiting.py", "--passes=wait"]
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, *command], stdin=subprocess.PIPE, stdout=terminal, stderr=terminal
    ) as process:
        os.close(terminal)
        shown = b""
        while b"] wait" not in shown:
            shown += os.read(screen, 4096)
        process.stdin.close()
        with suppress(OSError):  # how Linux ends a terminal
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert process.returncode == 0
    lines = []
    for line in shown.decode().split("\n"):
        visible = ""
        for part in line.split("\r"):
            visible = part + visible[len(part) :]
        lines.append(visible.rstrip())
    assert lines[0] == "from the pass"
    assert lines[1] == "note: pass 'wait' changed nothing"
    assert lines[2].startswith("wrote ")
    assert not any(" s: " in line for line in lines)
