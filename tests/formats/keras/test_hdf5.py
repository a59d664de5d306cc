"""HDF5's original layout is read without h5py, which is the reference."""

import struct
import subprocess
import sys

import h5py
import numpy as np
import pytest

import nnconv
from nnconv.formats.keras.hdf5 import Hdf5File
from nnconv.formats.keras.members import Member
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


def test_what_keras_writes_needs_no_h5py(tmp_path):
    source = write_classifier(tmp_path / "model.h5")
    code = f"import nnconv, sys; nnconv.load({str(source)!r}); sys.exit('h5py' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_loops_are_refused(tmp_path):
    source = write_classifier(tmp_path / "model.h5")
    whole = source.read_bytes()
    tree, heap = whole.index(b"TREE"), whole.index(b"GCOL")
    for at, new in [(tree + 32, struct.pack("<Q", tree)), (heap + 16, bytes(16))]:
        source.write_bytes(whole[:at] + new + whole[at + len(new) :])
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
