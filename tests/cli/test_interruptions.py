"""Real processes that are stopped, or run out of space, while they write."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path

import pytest

resource = pytest.importorskip("resource")

OLD = {"out.param": b"old layers", "out.bin": b"old weights"}

SIGNAL_AT_RENAME = """
import os, sys
from nnconv.cli import run

left = {count}

def count_down(event, arguments):
    global left
    if event == "os.rename" and ".nnconv-" in str(arguments):
        left -= 1
        if left == -1:
            os.kill(os.getpid(), {number})

sys.addaudithook(count_down)
run()
"""

SIGNAL_IN_PASS = """
import os, signal, time, nnconv
from nnconv.cli import run

def interrupt():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(30)

class Finalised:
    def __del__(self):
        interrupt()

@nnconv.register_pass("plain")
def plain(graph):
    interrupt()

@nnconv.register_pass("in-finaliser")
def in_finaliser(graph):
    Finalised()
    for _ in range(3000):
        time.sleep(0.01)

@nnconv.register_pass("disguised")
def disguised(graph):
    try:
        interrupt()
    except KeyboardInterrupt:
        raise ImportError("as an extension module does")

run()
"""


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.name != "model.h5"}


@pytest.fixture
def convert(source):
    def convert(*options, code="from nnconv.cli import run; run()", limit=None, stdout=None):
        def prepare():
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
            if limit:
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        for name in files():
            Path(name).unlink()
        for name, data in OLD.items():
            Path(name).write_bytes(data)
        command = [sys.executable, "-B", "-c", code, "model.h5", "out.param", *options]
        return subprocess.run(
            command, stdout=stdout, stderr=subprocess.PIPE, text=True, preexec_fn=prepare
        )

    return convert


def test_a_kill_at_any_rename_never_mixes_two_runs(convert):
    convert()
    new = files()
    for count in itertools.count():
        result = convert(code=SIGNAL_AT_RENAME.format(count=count, number=int(signal.SIGKILL)))
        visible = {name: data for name, data in files().items() if name in OLD}
        assert "out.param" not in visible or visible in (OLD, new)
        if result.returncode == 0:
            break
    assert count >= 2


@pytest.mark.parametrize(
    ("count", "name"), [(0, "SIGINT"), (1, "SIGTERM"), (2, "SIGHUP"), (3, "SIGINT")]
)
def test_an_interrupt_at_any_rename_restores_the_old_files(convert, count, name):
    result = convert(code=SIGNAL_AT_RENAME.format(count=count, number=int(signal.Signals[name])))
    assert (result.returncode, result.stderr, files()) == (130, "", OLD)


@pytest.mark.parametrize("name", ["plain", "in-finaliser", "disguised"])
def test_ctrl_c_prints_nothing_wherever_it_lands(convert, name):
    result = convert("--passes", name, code=SIGNAL_IN_PASS)
    assert (result.returncode, result.stderr, files()) == (130, "", OLD)


@pytest.mark.parametrize(("limit", "name"), [(50, "out.bin"), (600, "out.json")])
def test_no_room_for_one_file_keeps_all(convert, limit, name):
    result = convert("--report", "out.json", limit=limit)
    assert result.stderr == f"nnconv: cannot write {name!r}: File too large\n"
    assert (result.returncode, files()) == (1, OLD)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
def test_no_room_for_what_it_prints(convert):
    with Path("/dev/full").open("w") as full:
        result = convert(stdout=full)
    assert (result.returncode, result.stderr) == (1, "nnconv: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("stream", [1, 2])
def test_a_closed_stream_does_not_stop_it(source, stream):
    command = f'"$0" -m nnconv model.h5 out.param {stream}>&-'
    result = subprocess.run(["sh", "-c", command, sys.executable], capture_output=True)
    assert (result.returncode, result.stderr, files().keys()) == (0, b"", OLD.keys())
