"""h5py reads HDF5 in a child process, where a hang or a crash becomes a refusal."""

import multiprocessing
import os
import signal
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import nnconv
from nnconv.formats.frontend.members import Member
from nnconv.formats.keras.file.hdf5 import Hdf5File
from nnconv.formats.keras.file.hdf5_process import library
from tests.support.handmade_h5 import write_classifier

TEXTS = {
    "text": "größe" * 2000,
    "nothing": "",
    "fixed": np.bytes_(b"tensorflow"),
    "names": ["a", "", "层"],
    "fixed_names": np.array([b"a", b"longer"]),
    "no_names": [],
}


@pytest.mark.parametrize(
    "options", [{}, {"libver": "latest"}, {"track_order": True}, {"userblock_size": 8192}], ids=str
)
def test_reads_what_h5py_wrote(tmp_path, options):
    arrays = {t: np.arange(6).reshape(2, 3).astype(t) for t in ("f2", "f4", "f8", "i8", "u1")}
    arrays |= {
        "scalar": np.array(-3, "i4"),
        "empty": np.zeros((0, 2), "f"),
        "big": np.ones(2, ">f4"),
    }
    names = [f"{number:03}" for number in range(300)]  # a tree of two levels
    with h5py.File(path := tmp_path / "file.h5", "w", **options) as file:
        group = file.create_group("a/b")
        group.update(dict.fromkeys(names, file["a"]))
        group.attrs.update(TEXTS | {"number": 3})
        file.update(arrays)
    ours = Hdf5File(Member.whole(path))
    assert sorted(ours.children("a/b")) == names
    assert ours.has("a/b/299") and not ours.has("a/c/d")
    found = [ours.attribute("a/b", name) for name in [*TEXTS, "number", "absent"]]
    texts = [TEXTS["text"], "", "tensorflow", TEXTS["names"], ["a", "longer"], []]
    assert found == [*texts, None, None]
    for name, array in arrays.items():
        tensor = ours.tensor(name)
        assert tensor.dtype == (np.float32 if array.dtype.kind == "f" else array.dtype)
        np.testing.assert_array_equal(tensor.numpy(), array)


def test_h5py_stays_out_of_this_process_and_its_child_ends_with_it(tmp_path):
    source = write_classifier(tmp_path / "model.h5")
    code = (
        f"import nnconv, sys; nnconv.load({str(source)!r}); assert 'h5py' not in sys.modules;"
        "print(nnconv.formats.keras.file.hdf5_process.library._child.pid)"
    )
    child = int(subprocess.check_output([sys.executable, "-c", code]))
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


def write_endless(path):
    """The library never gets past an empty object in the heap of texts."""
    data = bytearray(write_classifier(path).read_bytes())
    heap = data.index(b"GCOL")
    data[heap + 16 : heap + 32] = bytes(16)
    path.write_bytes(data)
    return path


def test_a_batch_goes_on_after_a_hang_and_leaves_no_process(tmp_path):
    models = write_endless(tmp_path / "endless.h5"), write_classifier(tmp_path / "sound.h5")
    command = [sys.executable, "-m", "nnconv", "batch", "-o", tmp_path, *models]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        assert b"does not finish" in process.stderr.read()
    assert process.returncode == 1 and (tmp_path / "sound.bin").exists()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_a_hang_can_be_interrupted(tmp_path):
    code = (
        "import os, signal, sys, nnconv.cli\n"
        "def on_wait(frame, event, function):\n"
        "    if event == 'c_call' and frame.f_code.co_name == '_exchange':\n"
        "        os.kill(os.getpid(), signal.SIGTERM)\n"
        "sys.setprofile(on_wait); nnconv.cli.run()"
    )
    command = [sys.executable, "-c", code, write_endless(tmp_path / "a.h5"), tmp_path / "a.param"]
    with subprocess.Popen(command, start_new_session=True) as process:
        assert process.wait() == 130
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_a_crash_is_blamed_only_on_the_first_file_of_a_child(tmp_path):
    member = Member.whole(write_classifier(tmp_path / "model.h5"))
    library.stop()
    Hdf5File(member)
    library._child.kill()
    assert Hdf5File(member).has("model_weights")

    library.stop()
    library.read_ahead(endless := write_endless(tmp_path / "endless.h5"))
    library._child.stdout.peek(1)
    library._child.send_signal(signal.SIGSEGV)
    with pytest.raises(nnconv.ModelError, match="crashes the HDF5 library"):
        nnconv.load(endless)


def numbered_file(path, number):
    with h5py.File(path, "w") as file:
        file.create_dataset("packed", data=np.full((9, 7), number, ">f8"), compression="gzip")
    return path


def number_in(path):
    return Hdf5File(Member.whole(path)).tensor("packed").numpy().mean()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forks_each_get_their_own_answer(tmp_path):
    paths = [numbered_file(tmp_path / f"{number}.h5", number) for number in range(24)]
    assert number_in(paths[5]) == 5
    child = library._child

    def read_all():
        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(number_in, paths)) == list(range(24))

    fork = multiprocessing.get_context("fork").Process(target=read_all)
    fork.start()
    read_all()
    fork.join()
    assert fork.exitcode == 0 and library._child is child


def test_decoded_weights_outlive_their_file(tmp_path):
    path = numbered_file(tmp_path / "file.h5", 3)
    tensor = Hdf5File(Member.whole(path)).tensor("packed")
    path.unlink()
    np.testing.assert_array_equal(tensor.numpy(), np.full((9, 7), 3, "f"), strict=True)


def test_missing_chunks_are_not_taken_for_zeros(tmp_path):
    with h5py.File(path := tmp_path / "file.h5", "w") as file:
        file.create_dataset("packed", (8,), "f", chunks=(4,))[:4] = 1
    with pytest.raises(nnconv.ModelError, match="chunks are missing"):
        number_in(path)


def test_a_layer_may_be_called_optimizer(tmp_path):
    with h5py.File(path := tmp_path / "file.h5", "w") as file:
        file.attrs["layer_names"] = ["optimizer"]
        file["optimizer/bias"] = np.float32([2])
    assert Hdf5File(Member.whole(path)).tensor("optimizer/bias").numpy() == [2]


def test_loops_are_refused(tmp_path):
    source = write_classifier(tmp_path / "model.h5")
    whole = source.read_bytes()
    tree = whole.index(b"TREE")
    source.write_bytes(whole[: tree + 32] + struct.pack("<Q", tree) + whole[tree + 40 :])
    with pytest.raises(nnconv.ModelError, match="damaged"):
        nnconv.load(source)


@pytest.mark.parametrize("block", [b"BTLF", b"FHDB"])
def test_damaged_group_of_the_newer_layout(tmp_path, block):
    with h5py.File(path := tmp_path / "file.h5", "w", libver="latest") as file:
        file.update({f"weight {number}": number for number in range(20)})
    data = bytearray(path.read_bytes())
    data[data.index(block) + 30] ^= 1
    path.write_bytes(data)
    with pytest.raises(nnconv.ModelError, match="damaged"):
        Hdf5File(Member.whole(path)).children("")


def test_file_that_the_caller_has_open(tmp_path):
    with h5py.File(path := tmp_path / "file.h5", "w", libver="latest") as file:
        file.attrs["text"] = "read by the library"
    with h5py.File(path):
        assert Hdf5File(Member.whole(path)).attribute("", "text") == "read by the library"
