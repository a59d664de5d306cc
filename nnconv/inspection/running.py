"""Runs one model, in its own runtime where there is one."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from nnconv import api
from nnconv.api.ports import InputShapes, fix_input_shapes, input_ranks
from nnconv.data import Data
from nnconv.errors import ModelError, OptionError, RunError, UnsupportedError
from nnconv.formats.running.runner import Arrays, Runner
from nnconv.formats.text.lift.lifting import as_source
from nnconv.ir import FLOAT32, Graph, Port, Type
from nnconv.sizes import free, is_static
from nnconv.verification import feeds as feeding
from nnconv.verification.converted import Converted
from nnconv.verification.reference import Reference
from nnconv.verification.samples import made_up_samples

Given = Data | None


class Run(NamedTuple):
    runtime: str
    inputs: Arrays
    outputs: Arrays
    notes: list[str]
    files: list[Path]
    """Those of the model."""


def run_source(source: Graph, given: Given, seed: int, framework: bool, timeout: float) -> Run:
    with TemporaryDirectory() as scratch, Runner(timeout) as runner:
        reference = Reference(as_source(source), runner, Path(scratch), framework)
        if given is None:
            feeds = made_up_samples(reference, {}, seed)[0].feeds
        else:
            feeds = given.one_sample(reference.lifted)
        try:
            outputs = reference.run(feeds)
        except RunError as error:
            error.path = source.info.name  # not the scratch copy's
            raise
        notes = source.info.notes + reference.notes
        return Run(reference.name, feeds, outputs, notes, source.info.files)


def run_file(path: Path, given: Given, seed: int, shapes: InputShapes, timeout: float) -> Run:
    """For a runtime that has `contents`. The file may hold layers that nnconv does not know."""
    with TemporaryDirectory() as scratch, Runner(timeout) as runner:
        model = Converted(path, runner, Path(scratch))
        contents, inputs = model.contents, Graph()
        inputs.info.is_resizable = True  # the runtime decides which sizes it takes
        for name, dtype, stated in contents.inputs:
            sizes = contents.corrected_shapes.get(name, stated)
            shape = tuple(size or free(f"{name}_{i}") for i, size in enumerate(sizes or ()))
            inputs.add_input(
                Port(name, name), Type(np.dtype(dtype), None if sizes is None else shape)
            )
        if shapes and model.format.lacks_batch_axis:
            shapes = _without_batch_axes(path, inputs, shapes)
        fix_input_shapes(inputs, shapes)
        feeds = _seeded(inputs, model, seed) if given is None else _given(inputs, given)
        feeds = {name: np.ascontiguousarray(array) for name, array in feeds.items()}
        outputs, files = model.run(feeds, contents.outputs), [path, *contents.companions]
        return Run(f"{model.runtime.package}, in fp32", feeds, outputs, [], files)


def _without_batch_axes(path: Path, inputs: Graph, shapes: InputShapes) -> InputShapes:
    """A conversion takes shapes with a batch of 1, which the rank of an input tells apart."""
    ranks = input_ranks(inputs)
    with suppress(ModelError, UnsupportedError):  # its layers may tell what its Inputs do not
        ranks = {name: rank - 1 for name, rank in input_ranks(api.load(path)).items()} | ranks
    return {
        name: sizes[1:] if ranks.get(name) == len(sizes) - 1 and sizes[0] in (1, None) else sizes
        for name, sizes in shapes.items()
    }


def _given(inputs: Graph, given: Data) -> Arrays:
    """An input of unknown rank takes that of its array."""
    for index, (value, port) in enumerate(zip(inputs.inputs, inputs.input_ports)):
        if value.type.shape is None:
            keys = (port.name, f"in{index}", f"arr_{index}", *given.arrays)
            shapes = (given.arrays[key].shape for key in keys if key in given.arrays)
            value.type = Type(value.dtype, next(shapes, ()))
    return given.one_sample(inputs)


def _seeded(inputs: Graph, model: Converted, seed: int) -> Arrays:
    layout, rows = f"{model.format.title}'s layout", model.contents.valid_ids
    shapes = []
    for value, port in zip(inputs.inputs, inputs.input_ports):
        if (shape := value.type.shape) is None or not is_static(shape):
            raise OptionError(
                f"the input {port.name!r} is {value.type}; give its sizes in {layout}, "
                f"as in --input-shape {port.name}=3,224,224, or an array with --data"
            )
        shapes.append(shape)
    feeds = next(feeding.seeded_feeds(inputs, shapes, feeding.RANGES[0], seed))
    return {name: x if x.dtype == FLOAT32 else x % rows for name, x in feeds.items()}
