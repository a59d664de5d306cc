"""Fits the user's data to a model's inputs, one sample at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.data.files import ArrayFile
from nnconv.data.images import channel_axis, image_files, read_image
from nnconv.data.pixels import Pixels
from nnconv.errors import OptionError
from nnconv.ir import Graph, Port, Type
from nnconv.sizes import is_fixed
from nnconv.tensor import Strided

Arrays = dict[str, Any]
DataSource = str | PathLike[str] | Mapping[str, Any] | np.ndarray[Any, Any]


class Samples:
    """Arrays by the source's input names, each sample read when it is asked for."""

    def __init__(self, count: int, read: Callable[[int], Arrays]) -> None:
        self._count = count
        self._read = read

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Arrays:
        return self._read(range(self._count)[index])

    def __iter__(self) -> Iterator[Arrays]:
        return map(self._read, range(self._count))


class Data:
    """What `--data` names. Images and arrays of uint8 are prepared as `pixels` says."""

    def __init__(self, source: DataSource, pixels: Pixels | None = None) -> None:
        self.pixels = pixels
        self._images: list[Path] = []
        self.arrays: dict[str, Strided] = {}
        if isinstance(source, str | PathLike):
            self.name = repr(str(source))
            if Path(source).is_dir():
                self._images = image_files(Path(source))
            else:
                self._file = ArrayFile(Path(source))
                self.arrays = self._file.arrays
        else:
            self.name = "the data"
            given = source if isinstance(source, Mapping) else {"": source}
            self.arrays = {name: Strided(np.asarray(array)) for name, array in given.items()}

    def samples(self, graph: Graph, one_by_one: bool = True) -> Samples:
        """As the source takes them. They lie along the batch axis, or one more axis in front.

        Without `one_by_one`, a free batch takes them all at once.
        """
        inputs = _source_inputs(graph)
        if self._images:
            return self._image_samples(inputs)
        arrays = list(_for_each_input(inputs, self.arrays))
        stacks = [_stacked(x.array, *each, one_by_one) for x, each in zip(arrays, inputs)]
        count = max(map(len, stacks), default=1)
        if not count or any(len(stack) not in (1, count) for stack in stacks):
            names = [port.source_name for port, _ in inputs]
            raise OptionError(f"the inputs {names} have {list(map(len, stacks))} samples")

        def read(index: int) -> Arrays:
            feeds = {}
            for (port, type), whole, stack in zip(inputs, arrays, stacks):
                view = stack[index % len(stack), ...]
                feeds[port.source_name] = self._fed(view, port, type)
                if whole.file is not None:
                    whole.file.done_with(view)
            return feeds

        return Samples(count, read)

    def calibration(self, graph: Graph) -> Samples:
        """As this graph takes them now, in its layout. They are finite, and not all one number."""
        samples = self.samples(graph)
        changes, ports = graph.info.input_changes, list(graph.input_ports)
        seen: dict[str, set[float]] = {port.source_name: set() for port in ports}
        for index, feeds in enumerate(samples):
            where = repr(str(self._images[index])) if self._images else self.name
            for name, x in feeds.items():
                if not np.isfinite(x).all():
                    raise OptionError(f"{where} has NaN or infinity in sample {index} of {name!r}")
                if x.size and len(seen[name]) < 2:
                    seen[name] |= {x.min(), x.max()}
        if all(len(numbers) < 2 for numbers in seen.values()):
            kind = "constant" if any(seen.values()) else "empty"
            raise OptionError(f"{self.name} is {kind}: calibration needs real inputs")

        def read(index: int) -> Arrays:
            feeds = samples[index]
            for name, change in changes:
                feeds[name] = np.asarray(change(feeds[name]), feeds[name].dtype)
            for port in ports:
                x = feeds[port.source_name]
                feeds[port.source_name] = np.asarray(x.transpose(_order(port, x.ndim)), order="C")
            return feeds

        return Samples(len(samples), read)

    def one_sample(self, graph: Graph) -> Arrays:
        """The arrays as they are, or the first image."""
        if self._images:
            return self.samples(graph)[0]
        return given_feeds(graph, {name: x.array for name, x in self.arrays.items()})

    def _image_samples(self, inputs: list[tuple[Port, Type]]) -> Samples:
        if len(inputs) != 1:
            raise OptionError(f"images feed one input, not {len(inputs)}: give an .npz")
        ((port, type),) = inputs
        shape = type.shape or ()

        def read(index: int) -> Arrays:
            image = read_image(self._images[index], port, shape)
            if len(shape) == 4 and is_fixed(shape[0]):
                image = image.repeat(shape[0], 0)
            return {port.source_name: self._fed(image, port, type)}

        return Samples(len(self._images), read)

    def _fed(self, array: Any, port: Port, type: Type) -> Any:
        fed = _fitted(array, port, type)
        if self.pixels is None or array.dtype != np.uint8 or fed.dtype.kind != "f":
            return fed
        axis = channel_axis(port, type.shape or ())
        return fed if axis is None else self.pixels.prepared(fed, axis).astype(fed.dtype, order="C")


def given_feeds(graph: Graph, given: Mapping[str, Any]) -> Arrays:
    """One sample, whose batch axis may be left out."""
    inputs = _source_inputs(graph)
    return {
        port.source_name: _fitted(np.asarray(array), port, type)
        for array, (port, type) in zip(_for_each_input(inputs, given), inputs)
    }


def _order(port: Port, rank: int) -> tuple[int, ...]:
    """The source axis that each axis of the graph's input holds."""
    axes = tuple(axis for axis in port.axes or () if axis is not None)
    return axes if sorted(axes) == list(range(rank)) else tuple(range(rank))


def _source_inputs(graph: Graph) -> list[tuple[Port, Type]]:
    return [
        (port, Type(x.dtype, tuple(x.shape[axis] for axis in ops.inverse(_order(port, x.rank)))))
        for port, x in zip(graph.input_ports, graph.inputs)
    ]


def _for_each_input(inputs: list[tuple[Port, Type]], given: Mapping[str, Any]) -> Iterator[Any]:
    """By source name, or as in0, in1, ..."""
    only = [*given] if len(given) == len(inputs) == 1 else []
    for index, (port, _) in enumerate(inputs):
        name = port.source_name
        keys = [name, f"in{index}", f"arr_{index}", *only]
        if (key := next((key for key in keys if key in given), None)) is None:
            raise OptionError(f"no array is given for the input {name!r}, only for {list(given)}")
        yield given[key]


def _stacked(array: Any, port: Port, type: Type, one_by_one: bool) -> Any:
    """With a first axis that counts samples."""
    shape = type.shape or ()
    batch = shape[0] if port.has_batch and shape else 0
    if array.ndim == len(shape) and (batch == 1 or (one_by_one and not is_fixed(batch))):
        return array[:, None]
    return array if array.ndim == len(shape) + 1 else array[None]


def _fitted(own: Any, port: Port, type: Type) -> Any:
    shape = type.shape or ()
    array = own[None] if port.has_batch and own.ndim == len(shape) - 1 else own
    fits = all(not is_fixed(size) or size == found for size, found in zip(shape, array.shape))
    if array.ndim != len(shape) or not fits or array.dtype.kind not in "fiub":
        found = f"{own.dtype}{list(own.shape)}"
        raise OptionError(
            f"the input {port.source_name!r} is {type}, but the array given is {found}"
        )
    return array.astype(type.dtype, order="C")
