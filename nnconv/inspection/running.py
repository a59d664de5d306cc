"""Runs one model, in its own runtime where there is one."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from nnconv import api
from nnconv.api.ports import InputShapes, fix_input_shapes, input_ranks
from nnconv.errors import ModelError, OptionError, RunError, UnsupportedError
from nnconv.formats.ncnn.file.param import ParamLayer, parse_param
from nnconv.formats.ncnn.file.vocabulary import stated_sizes
from nnconv.ir import FLOAT32, Graph, Port, Shape, Type
from nnconv.ir.sizes import free, is_static
from nnconv.verification import feeds as feeding
from nnconv.verification.converted import open_converted
from nnconv.verification.reference import Reference
from nnconv.verification.runtime import Arrays, Runner
from nnconv.verification.samples import made_up_samples

Given = Mapping[str, Any] | None

_EMBED_ROWS = 1


class Run(NamedTuple):
    runtime: str
    inputs: Arrays
    outputs: Arrays
    notes: list[str]


def run_source(source: Graph, given: Given, seed: int, framework: bool, timeout: float) -> Run:
    with TemporaryDirectory() as scratch, Runner(timeout) as runner:
        reference = Reference(source, runner, Path(scratch), framework)
        if given is None:
            feeds = made_up_samples(reference, {}, seed)[0].feeds
        else:
            feeds = feeding.given_feeds(reference.lifted, given)
        try:
            outputs = reference.run(feeds)
        except RunError as error:
            error.path = source.info.path  # not the scratch copy's
            raise
        return Run(reference.name, feeds, outputs, source.info.notes + reference.notes)


def run_ncnn(path: Path, given: Given, seed: int, shapes: InputShapes, timeout: float) -> Run:
    """The file itself runs, so it may hold layers that nnconv does not know."""
    with TemporaryDirectory() as scratch, Runner(timeout) as runner:
        model = open_converted(path, runner, Path(scratch))
        layers = parse_param(path)
        declared = {layer.outputs[0]: layer for layer in layers if layer.kind == "Input"}
        with suppress(ModelError, UnsupportedError):  # the reader puts old Input lines in order
            for x, name in zip(api.load(path).inputs, declared):
                declared[name] = declared[name]._replace(params=x.producer.detail.params)
        inputs = Graph()
        inputs.info.is_resizable = True  # ncnn ignores the sizes in Input layers
        for name, dtype, _ in model.inputs:
            inputs.add_input(Port(name, name), Type(np.dtype(dtype), _shape(declared[name])))
        fix_input_shapes(inputs, shapes and _without_batch_axes(path, inputs, shapes))
        feeds = _seeded(inputs, layers, seed) if given is None else _given(inputs, given)
        feeds = {name: np.ascontiguousarray(array) for name, array in feeds.items()}
        return Run("ncnn, in fp32", feeds, model.run(feeds, model.outputs), [])


def _without_batch_axes(path: Path, inputs: Graph, shapes: InputShapes) -> InputShapes:
    """A conversion takes shapes with a batch of 1, which the rank of an input tells apart."""
    ranks = input_ranks(inputs)
    with suppress(ModelError, UnsupportedError):  # its layers may tell what its Inputs do not
        ranks = {name: rank - 1 for name, rank in input_ranks(api.load(path)).items()} | ranks
    return {
        name: sizes[1:] if ranks.get(name) == len(sizes) - 1 and sizes[0] in (1, None) else sizes
        for name, sizes in shapes.items()
    }


def _shape(layer: ParamLayer) -> Shape | None:
    sizes = stated_sizes(layer.params)
    if sizes is None:
        return None
    return tuple(size or free(f"{layer.name}_{i}") for i, size in enumerate(sizes))


def _given(inputs: Graph, given: Mapping[str, Any]) -> Arrays:
    """An input of unknown rank takes that of its array."""
    for index, (value, port) in enumerate(zip(inputs.inputs, inputs.input_ports)):
        if value.type.shape is None:
            keys = [
                key for key in (port.name, f"in{index}", f"arr_{index}", *given) if key in given
            ]
            value.type = Type(value.dtype, np.shape(given[keys[0]]) if keys else ())
    return feeding.given_feeds(inputs, given)


def _seeded(inputs: Graph, layers: list[ParamLayer], seed: int) -> Arrays:
    tables = [layer.params.get(_EMBED_ROWS) for layer in layers if layer.kind == "Embed"]
    rows = min((n for n in tables if isinstance(n, int) and n > 0), default=1)
    shapes = []
    for value, port in zip(inputs.inputs, inputs.input_ports):
        if (shape := value.type.shape) is None or not is_static(shape):
            raise OptionError(
                f"the input {port.name!r} is {value.type}; give its sizes in ncnn's layout, "
                f"as in --input-shape {port.name}=3,224,224, or an array with --data"
            )
        shapes.append(shape)
    feeds = next(feeding.seeded_feeds(inputs, shapes, feeding.RANGES[0], seed))
    return {name: x if x.dtype == FLOAT32 else x % rows for name, x in feeds.items()}
