import threading

import numpy as np
import pytest

from nnconv.errors import ModelError
from nnconv.ir import FLOAT32
from nnconv.tensor import (
    Deferred,
    MappedFile,
    Stored,
    Strided,
    concatenate,
    stream,
    system,
    write_chunks,
)

FLOAT16 = np.dtype(np.float16)


def mapped(path, array):
    path.write_bytes(b"odd" + array.tobytes())
    file = MappedFile(path)
    return Strided(file.array(3, array.dtype, array.shape), file, FLOAT32)


@pytest.fixture(params=[1, 4], autouse=True)
def threads(request, monkeypatch):
    monkeypatch.setattr(stream, "usable_cores", lambda: request.param)


@pytest.mark.parametrize(("stored", "wanted"), [("f4", "f4"), ("f4", "f2"), ("f2", "f4")])
@pytest.mark.parametrize(
    ("shape", "perm"),
    [
        ((1_500_001,), (0,)),
        ((4301, 1101), (1, 0)),
        ((300_001, 3), (1, 0)),
        ((3, 300_001), (1, 0)),
        ((3, 3, 259, 515), (3, 2, 0, 1)),
        ((7, 5, 37, 1030), (2, 3, 1, 0)),
    ],
)
def test_large_mapped_tensors(tmp_path, shape, perm, stored, wanted):
    rng = np.random.default_rng(0)
    array = rng.random(shape, np.float32).astype(stored)
    tensor = mapped(tmp_path / "source", array).transpose(*perm)
    expected = array.astype(np.float32).transpose(perm)
    factors = rng.random((len(expected), *[1] * (len(shape) - 1)), np.float32)
    dtype = np.dtype(wanted)
    chunks = [b"head!", Stored(tensor, dtype), b"", Stored(tensor.scaled(factors), dtype), b"end"]
    assert write_chunks(tmp_path / "out", chunks) == set()
    parts = [
        np.asarray(part, dtype, order="C").tobytes() for part in (expected, expected * factors)
    ]
    assert (tmp_path / "out").read_bytes() == b"".join([b"head!", *parts, b"end"])
    for file in tmp_path.iterdir():
        file.unlink()


def test_a_file_that_is_read_as_on_windows_may_be_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "_MAX_COPIED_BYTES", 2**30)
    array = np.random.default_rng(0).random((4301, 1101), np.float32)
    tensor = mapped(tmp_path / "model", array).transpose(1, 0)
    write_chunks(tmp_path / "model", [Stored(tensor, FLOAT32)])
    assert (tmp_path / "model").read_bytes() == array.T.tobytes()


def test_chunks_of_every_kind_and_size(tmp_path):
    rng = np.random.default_rng(1)
    source = mapped(tmp_path / "source", rng.random((700, 900), np.float32))
    backwards = source.slice(0, range(699, -1, -1)).slice(1, range(899, 0, -2))
    tensors = [source.slice(0, range(rows)) for rows in rng.integers(300, size=12).tolist()]
    tensors += [
        backwards,
        concatenate(source.transpose(1, 0).split(4)[::-1]),
        concatenate([source, backwards], 1),
        Deferred(source.shape, FLOAT32, lambda: source),
        source.slice(0, range(0)),
        Strided(np.arange(400_000).reshape(500, 800).T),
        Strided(np.array(2, np.float32)),
    ]
    chunks, expected = [], []
    for tensor in tensors:
        filler = rng.bytes(rng.choice([0, 3, 2**20 + 1]))
        chunks += [Stored(tensor, tensor.dtype), filler]
        expected += [tensor.numpy().tobytes(), filler]
    write_chunks(tmp_path / "out", chunks)
    assert (tmp_path / "out").read_bytes() == b"".join(expected)


def test_overflow_names_the_tensors(tmp_path):
    array = np.zeros((1500, 1500), np.float32)
    array[-1, -1] = 1e5
    large = mapped(tmp_path / "source", array).transpose(1, 0)
    small = Strided(np.float32([1, -7e4]))
    chunks = [Stored(tensor, FLOAT16) for tensor in (large, large.scaled(0.5), small)]
    assert write_chunks(tmp_path / "out", chunks) == {large, small}


def test_a_failure_on_any_thread_is_raised(tmp_path):
    def fail():
        raise ModelError("damaged")

    chunks = [bytes(2**23), Stored(Deferred((4,), FLOAT32, fail), FLOAT32), bytes(2**23)]
    with pytest.raises(ModelError, match="damaged"):
        write_chunks(tmp_path / "out", chunks)


def test_views_are_checked_against_the_file(tmp_path):
    file = mapped(tmp_path / "source", np.zeros(4, np.float32)).file
    for offset, shape in [(4, (4,)), (-1, (1,)), (0, (-1, -1))]:
        with pytest.raises(ModelError, match="past the end"):
            file.array(offset, FLOAT32, shape)


def test_other_work_runs_once_on_the_calling_thread(tmp_path):
    array, callers = np.arange(2**22, dtype=np.float32), []
    chunks = [Stored(Strided(array), FLOAT32)]
    write_chunks(tmp_path / "out", chunks, lambda: callers.append(threading.current_thread()))
    assert callers == [threading.current_thread()]
    assert (tmp_path / "out").read_bytes() == array.tobytes()


def test_a_failure_of_other_work_ends_all_threads(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        write_chunks(tmp_path / "out", [bytes(2**24)], interrupt)
    assert threading.active_count() == before
