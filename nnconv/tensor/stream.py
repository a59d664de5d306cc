"""Writes tensors into a file band by band on a few threads, in a fixed amount of memory."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnconv.tensor import _kernels
from nnconv.tensor.lazy import Strided, Tensor
from nnconv.tensor.system import reserve, usable_cores

_MAX_THREADS = 4
_BAND_BYTES = 2**20  # stays in cache between the kernel and the write
_TILE_BYTES = 2**25  # shared by all threads; larger tiles mean fewer, longer writes
_TILE_ROWS = 1024
_ROW_GAP = 64  # rows that lie a power of two apart would evict each other from the cache
_FILL_BYTES = 2**19
_MAPPED_BYTES = 2**24  # source pages that all threads touch before they release them
_FAULT_BYTES = 2**16  # the system maps this much around a touched address

Box = tuple[slice, ...]
Job = Callable[[NDArray[np.uint8]], None]


class Stored(NamedTuple):
    """A tensor and its element type in the file: its own, or float16 for a float32 tensor."""

    tensor: Tensor
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return self.tensor.size * self.dtype.itemsize


Chunk = bytes | Stored
Watcher = Callable[[int, int], None]
"""Called with the bytes written so far and the size of the file, from any thread."""

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching_writes(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def write_chunks(
    path: Path, chunks: Sequence[Chunk], meanwhile: Callable[[], object] = lambda: None
) -> set[Tensor]:
    """Write the chunks end to end, and return the tensors that overflowed float16.

    Overflow is rare, so callers write first and start again with those tensors in float32, rather
    than read every weight twice. This thread calls `meanwhile` before it joins the others.
    """
    size = sum(map(_size_of, chunks))
    threads = min(usable_cores(), _MAX_THREADS, 1 + size // (4 * _BAND_BYTES))
    with path.open("wb", buffering=0) as file:
        reserve(file.fileno(), size)
        writer = _Writer(file.fileno(), max(threads, 2), size)
        _run(writer.jobs(chunks), threads, writer.tile_bytes + _TILE_ROWS * _ROW_GAP, meanwhile)
    return writer.overflowed


def _size_of(chunk: Chunk) -> int:
    return len(chunk) if isinstance(chunk, bytes) else chunk.nbytes


def _run(
    jobs: Iterator[Job], threads: int, buffer_bytes: int, meanwhile: Callable[[], object]
) -> None:
    lock = threading.Lock()
    failures: list[BaseException] = []

    def work(first: Callable[[], object] = lambda: None) -> None:
        try:
            first()
            buffer = np.empty(buffer_bytes, np.uint8)
            while not failures:
                with lock:
                    job = next(jobs, None)
                if job is None:
                    return
                job(buffer)
        except BaseException as error:  # Ctrl-C included: the other threads must stop too
            failures.append(error)

    helpers = [threading.Thread(target=work) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work(meanwhile)
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def _boxes(shape: Sequence[int], limit: int) -> Iterator[tuple[int, Box]]:
    """Cut a shape into row-major runs of at most `limit` elements: (first element, box)."""
    inner = prod(shape[1:])
    if not shape:
        yield 0, ()
    elif inner <= limit:
        step = limit // inner
        step -= step % 16 if step > 16 else 0  # whole vector blocks
        for start in range(0, shape[0], step):
            yield start * inner, (slice(start, start + step), *[slice(None)] * (len(shape) - 1))
    else:
        for index in range(shape[0]):
            for first, box in _boxes(shape[1:], limit):
                yield index * inner + first, (slice(index, index + 1), *box)


class _Writer:
    def __init__(self, file: int, shares: int, size: int) -> None:
        self.file = file
        self.size = size
        self.written = 0
        self.watcher = _watcher.get()
        self.tile_bytes = _TILE_BYTES // shares
        self.mapped_bytes = _MAPPED_BYTES // shares
        self.lock = threading.Lock()
        self.overflowed: set[Tensor] = set()
        self.filled: dict[int, int] = {}

    def jobs(self, chunks: Sequence[Chunk]) -> Iterator[Job]:
        """Small chunks share a band; large ones are cut into tiles."""
        band: list[Chunk] = []
        start = offset = 0
        for chunk in chunks:
            size = _size_of(chunk)
            if offset + size - start > _BAND_BYTES:
                yield partial(self._write_band, band, start)
                band, start = [], offset
            if size <= _BAND_BYTES:
                band.append(chunk)
            else:
                large = chunk
                if isinstance(large, bytes):
                    large = Stored(Strided(np.frombuffer(large, np.uint8)), np.dtype(np.uint8))
                for piece in large.tensor.pieces():
                    yield from self._tiles(large, piece, start)
                    start += piece.size * large.dtype.itemsize
            offset += size
        yield partial(self._write_band, band, start)

    def _write_band(self, band: list[Chunk], offset: int, buffer: NDArray[np.uint8]) -> None:
        end = 0
        for chunk in band:
            if isinstance(chunk, bytes):
                buffer.data[end : end + len(chunk)] = chunk
                end += len(chunk)
                continue
            for piece in chunk.tensor.pieces():
                out = np.ndarray(piece.array.shape, chunk.dtype, buffer, end)
                if piece.copy_to(out):
                    self.overflowed.add(chunk.tensor)
                end += out.nbytes
        with self.lock:
            _kernels.write_rows(self.file, offset, 0, buffer[None, :end])
            self._count(end)

    def _tiles(self, chunk: Stored, piece: Strided, offset: int) -> Iterator[Job]:
        """Tiles that are long runs both in the source and in the file."""
        array, itemsize = piece.array, chunk.dtype.itemsize
        if array.size == 0:
            return
        steps = [
            abs(step) if size > 1 else np.inf for size, step in zip(array.shape, array.strides)
        ]
        cut = steps.index(min(steps)) + 1 if steps else 0
        row_length = prod(array.shape[cut:])
        if row_length == 1:
            rows, columns = _BAND_BYTES // itemsize, 1
        else:
            rows = min(prod(array.shape[:cut]), _TILE_ROWS)
            columns = self.tile_bytes // itemsize // rows
        place = range(offset, offset + array.size * itemsize, itemsize)
        for first_row, row_box in _boxes(array.shape[:cut], rows):
            for first_column, column_box in _boxes(array.shape[cut:], columns):
                first = first_row * row_length + first_column
                box = row_box + column_box
                yield partial(self._write_tile, chunk, piece, box, cut, place, first)

    def _write_tile(
        self,
        chunk: Stored,
        piece: Strided,
        box: Box,
        cut: int,
        place: range,
        first: int,
        buffer: NDArray[np.uint8],
    ) -> None:
        tile = piece.part((..., *box))
        source = tile.array
        rows = 1 if source.shape[cut:] == piece.array.shape[cut:] else prod(source.shape[:cut])
        is_ready = tile.is_as_stored and source.dtype == chunk.dtype and source.flags.c_contiguous
        if is_ready:
            data = source.reshape(rows, -1).view(np.uint8)
        else:
            row_bytes = source.size // rows * chunk.dtype.itemsize
            data = np.ndarray((rows, row_bytes + _ROW_GAP), np.uint8, buffer)[:, :row_bytes]
            out = data.view(chunk.dtype).reshape(source.shape)
            run_pitch = min(map(abs, source.strides[cut:]), default=1)
            runs = self.mapped_bytes // min(max(run_pitch, 1), _FAULT_BYTES)
            for _, columns in _boxes(source.shape[cut:], runs):
                inner: Any = (..., *columns)
                if tile.part(inner).unscattered().copy_to(out[inner]):
                    self.overflowed.add(chunk.tensor)

        pitch = prod(piece.array.shape[cut:]) * chunk.dtype.itemsize
        try:
            with self.lock:
                if pitch > data.shape[1]:
                    self._fill(place, place[first] + (rows - 1) * pitch + data.shape[1], data.size)
                _kernels.write_rows(self.file, place[first], pitch, data)
                self._count(data.size)
        finally:  # a source that was cut short fails the write, and is the error to report
            if is_ready and tile.file is not None:
                tile.file.done_with(source)

    def _count(self, size: int) -> None:
        self.written += size
        if self.watcher:
            self.watcher(self.written, self.size)

    def _fill(self, place: range, needed: int, ahead: int) -> None:
        """The page cache grows so much faster by long writes that it pays to write zeros first.

        Each tile also fills some way ahead, so that no thread waits for many rows at once.
        """
        start = self.filled.get(place.start, place.start)
        count = (min(max(needed, start + ahead), place.stop) - start) // _FILL_BYTES
        zeros = np.broadcast_to(np.zeros(_FILL_BYTES, np.uint8), (max(count, 0), _FILL_BYTES))
        _kernels.write_rows(self.file, start, _FILL_BYTES, zeros)
        self.filled[place.start] = max(needed, start + zeros.size)
