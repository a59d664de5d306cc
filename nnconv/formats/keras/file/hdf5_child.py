"""The process in which h5py runs, since a damaged file can hang or crash the HDF5 library.

It can be started by path, and needs nothing of nnconv. It answers pickled requests until its input
ends, and the system stops it if one takes more time or memory than a sound file would.
"""

from __future__ import annotations

import faulthandler
import gc
import io
import os
import pickle
import signal
import sys
from contextlib import nullcontext, suppress
from math import prod
from time import process_time
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5g, h5l, h5o, h5t

# Each of these is at least ten times what a sound file takes.
_SECONDS_PER_PART = 1e-3
_SECONDS_PER_CHUNK = 1e-4
_SECONDS_PER_BYTE = 1e-7
_FREE_BYTES = 2**30

_ELSEWHERE = {"refusal": "is stored in another file, which is not followed"}
_OPTIMIZERS = b"optimizer", b"optimizer_weights"


class _Allowance:
    """The processor time that a request has left. It grows with the work that gets done."""

    def __init__(self, seconds: float) -> None:
        self._deadline = process_time()
        self.add(seconds)

    def add(self, seconds: float) -> None:
        self._deadline += seconds
        left = max(self._deadline - process_time(), 1e-6)
        if sys.platform == "win32":  # it has only the clock's time, which counts waiting too
            faulthandler.dump_traceback_later(2 * left, exit=True)
        else:
            signal.setitimer(signal.ITIMER_PROF, left)

    def __enter__(self) -> _Allowance:
        return self

    def __exit__(self, *failure: object) -> None:
        if sys.platform == "win32":
            faulthandler.cancel_dump_traceback_later()
        else:
            signal.setitimer(signal.ITIMER_PROF, 0)


def _limit_memory(extra: int) -> None:
    if sys.platform == "linux":  # no other system enforces it
        import resource

        with suppress(OSError, ValueError), open("/proc/self/statm") as sizes:  # noqa: PTH123
            used = int(sizes.read().split()[0]) * resource.getpagesize()
            _, most = resource.getrlimit(resource.RLIMIT_AS)
            resource.setrlimit(resource.RLIMIT_AS, (used + _FREE_BYTES + extra, most))


class _Window(io.FileIO):
    """A file that seems to start and end where a member of a zip does."""

    def __init__(self, path: str, start: int, size: int) -> None:
        super().__init__(path)
        self._start, self._end = start, start + size

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        base = self._start if whence == os.SEEK_SET else self._end
        return super().seek(base + offset) - self._start

    def tell(self) -> int:
        return super().tell() - self._start


def index(file: h5py.File, allowance: _Allowance) -> dict[int, Any]:
    """Every object by its address, with the root at -1. hdf5.py names the fields.

    A damaged object is the text of its error, which matters only if the model needs it.
    """
    objects: dict[int, Any] = {}
    pending = [(file.id, b"/", -1)]
    while pending:
        parent, name, address = pending.pop()
        if address in objects:
            continue
        try:
            item = h5o.open(parent, name)
            if isinstance(item, h5d.DatasetID):
                objects[address] = _dataset(item)
                continue
            if not isinstance(item, h5g.GroupID):
                raise TypeError("it is neither a group nor a dataset")
            links, texts = _links(item), _texts(item)
            if address == -1 and not any(name.startswith(b"layer_names") for name in texts):
                # An optimiser's state can be two thirds of a file. No layer lies at this level.
                links = {name: links[name] for name in links if name not in _OPTIMIZERS}
            objects[address] = {"links": links, "texts": texts}
            pending += [(item, member, at) for member, at in links.items() if at is not None]
            allowance.add(_SECONDS_PER_PART * (len(links) + len(texts)))
        except Exception as error:
            objects[address] = _cause(error)
    return objects


def _links(group: h5g.GroupID) -> dict[bytes, int | None]:
    links: dict[bytes, int | None] = {}

    def add(name: bytes, link: Any) -> None:
        # The library would take a name with a slash for a path, and follow the links on it.
        links[name] = link.u if link.type == h5l.TYPE_HARD and b"/" not in name else None

    # Sorting the names of a damaged group crashes the library.
    group.links.iterate(add, info=True, order=h5.ITER_NATIVE)
    return links


def _texts(group: h5g.GroupID) -> dict[bytes, Any]:
    texts = {}
    for number in range(h5a.get_num_attrs(group)):
        attribute = h5a.open(group, index=number, order=h5.ITER_NATIVE)
        if (shape := attribute.shape) == (0,):
            texts[attribute.name] = list[bytes]()
        elif shape is not None and len(shape) < 2:
            stored = attribute.get_type()
            if isinstance(stored, h5t.TypeStringID):
                values = np.empty(shape, stored.dtype)
                attribute.read(values, h5t.py_create(values.dtype))
                texts[attribute.name] = values.tolist()
    return texts


def _dataset(dataset: h5d.DatasetID) -> dict[str, Any]:
    start = dataset.get_offset()
    size = 0 if start is None else dataset.get_storage_size()
    if not size:
        # This comes first, since even asking for the shape can open those files.
        layout = dataset.get_create_plist()
        if layout.get_layout() == h5d.VIRTUAL or layout.get_external_count():
            return _ELSEWHERE
    shape, stored = dataset.shape, dataset.get_type()
    if shape is None:
        return {"refusal": "has no shape"}
    if stored.equal(h5t.IEEE_F32LE):
        dtype, is_plain = np.dtype("<f4"), True
    elif stored.get_class() == h5t.OPAQUE and stored.get_size() == 2:  # bfloat16
        dtype, is_plain = np.dtype("V2"), True
    elif (dtype := stored.dtype).kind in "fiub":
        is_plain = dtype.isnative and dtype.itemsize <= 8 and stored.equal(h5t.py_create(dtype))
    else:
        return {"refusal": f"holds {dtype}, not numbers"}
    found = {"shape": shape, "dtype": dtype.str}
    if size:
        if size != prod(shape) * stored.get_size():
            raise ValueError(f"{size} bytes cannot hold the shape {list(shape)}")
        if is_plain:
            return found | {"start": start}
    if prod(shape) and not dataset.get_storage_size():
        return {"refusal": "has no data"}
    described = h5py.Dataset(dataset)
    if described.external:
        return _ELSEWHERE
    return found | {"inflated": max(prod(shape), prod(described.chunks or ())) * dtype.itemsize}


def decode(file: h5py.File, allowance: _Allowance, path: bytes, dtype: str, inflated: int) -> Any:
    """The values of a dataset that does not lie in the file as an array."""
    dataset = file[path]
    _limit_memory(4 * inflated)
    if dataset.chunks:
        count = prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks))
        if dataset.id.get_num_chunks() != count:  # the library would fill the gaps with zeros
            raise ValueError("some of its chunks are missing")
        allowance.add(_SECONDS_PER_CHUNK * count)
    allowance.add(_SECONDS_PER_BYTE * inflated)
    values = np.asarray(dataset[()])
    return values.view(dtype) if values.dtype.kind == "V" else values.astype(dtype, copy=False)


def _cause(error: Exception) -> str:
    return (
        str(error.args[0] if isinstance(error, KeyError) else error) or "it takes too much memory"
    )


def _answer(seconds: float, member: tuple[str, int, int], *dataset: Any) -> Any:
    _limit_memory(member[2])
    with _Allowance(seconds) as allowance:
        try:
            # The library reads a quarter faster by itself, but only from a file's start.
            opened = _Window(*member) if member[1] else nullcontext(member[0])
            with opened as source, h5py.File(source, "r") as file:
                return decode(file, allowance, *dataset) if dataset else index(file, allowance)
        except Exception as error:
            return _cause(error)


def serve() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
    gc.freeze()
    gc.enable()
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the library prints must stay out of the replies
    replies.write(b"\0ready\n")
    replies.flush()
    while requests.peek(1):
        pickle.dump(_answer(*pickle.load(requests)), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    serve()
