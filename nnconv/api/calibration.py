"""Runs graphs on the user's samples in the target's runtime, for the passes of `--int8`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nnconv import formats
from nnconv.api.report import PortReport, Report
from nnconv.data import Data, Samples
from nnconv.errors import OptionError, RunError
from nnconv.formats.running.runner import Runner, require_runtime
from nnconv.ir import Graph, Port, Value
from nnconv.tensor.system import usable_cores

_MAX_PROCESSES = 4


class Calibration(ExitStack):
    """Nothing is read or started until a pass asks. `write(graph, path)` may use the graph up."""

    def __init__(
        self,
        data: Data,
        write: Callable[[Graph, Path], Report],
        progress: Callable[[str], None] | None,
    ) -> None:
        super().__init__()
        self._data, self._write = data, write
        self.progress = progress or (lambda text: None)
        self._samples = Samples(0, lambda index: {})
        self._runners: list[Runner] = []

    def count(self, graph: Graph) -> int:
        """Fit the data to the graph's inputs, and give the number of samples."""
        assert graph.target is not None
        format = formats.target_format(graph.target.name)
        if format.runtime is None:
            raise OptionError(f"calibration runs the model, and {format.title} has no runtime")
        require_runtime(format.runtime, "calibrating this model")
        # Processes of one thread each lose less to a busy machine than a runtime's own threads.
        self._runtime, self._suffix = format.runtime.as_in_an_app(threads=1), format.suffixes[0]
        if graph.target.computes_in_half:
            self._runtime = self._runtime._replace(options={**self._runtime.options, "half": False})
        while len(self._runners) < min(usable_cores(), _MAX_PROCESSES):
            self._runners.append(self.enter_context(Runner()))
            self._runners[-1].start(self._runtime)
        self._samples = self._data.calibration(graph)
        return len(self._samples)

    def run(
        self,
        graph: Graph,
        values: Sequence[Value],
        samples: Sequence[int],
        summarised: Mapping[int, int] = {},
    ) -> Iterator[list[Any]]:
        """For each sample, the numbers of these values.

        `summarised` has a channel axis, or -1 for none, for some positions in `values`. Those give
        the least and greatest of each channel, the channels at a few places, and the places' count.
        """
        with TemporaryDirectory() as scratch, ThreadPoolExecutor(len(self._runners)) as pool:
            path = Path(scratch, f"model{self._suffix}")
            report = self._write(_giving(graph, values), path)
            names = [port.name for port in report.outputs]
            axes = {names[i]: _held_axis(report.outputs[i], own) for i, own in summarised.items()}
            ports = {port.source_name: port for port in report.inputs}

            def run_one(runner: Runner, sample: int) -> list[Any]:
                given = self._samples[sample]
                feeds = {
                    ports[own.source_name].name: _fed(given[own.source_name], own, ports)
                    for own in graph.input_ports
                    if own.source_name in ports
                }
                try:
                    found = runner.summarise(self._runtime, path, feeds, names, axes, sample)
                except RunError as error:
                    raise RunError(f"it does not run on sample {sample}: {error.args[0]}") from None
                return [found[name] for name in names]

            pending: deque[Future[list[Any]]] = deque()
            for turn, sample in enumerate(samples):
                is_full = len(pending) == len(self._runners)
                done = [pending.popleft().result()] if is_full else []
                runner = self._runners[turn % len(self._runners)]
                pending.append(pool.submit(run_one, runner, sample))
                yield from done
            yield from (future.result() for future in pending)


def _giving(graph: Graph, values: Sequence[Value]) -> Graph:
    """A copy whose outputs are these values."""
    twins: dict[Value, Value] = {}
    twin = graph.copy(twins)
    ports = []
    for index, value in enumerate(values):
        name, shape = f"calibrated {index}", value.type.shape
        axes = None if shape is None else tuple(range(len(shape)))
        ports.append(Port(name, name, shape, axes, has_batch=len(shape or ()) > 1))
    twin.set_outputs([twins[value] for value in values], ports)
    twin.erase_dead()
    twin.info.detector = twin.info.decoder = None
    return twin


def _held_axis(port: PortReport, axis: int) -> int | None:
    """An axis that the target left out has one channel."""
    return port.axes.index(axis) if port.axes and axis in port.axes else None


def _fed(array: Any, own: Port, written: Mapping[str, PortReport]) -> Any:
    """Without the axes of size 1 that the target leaves out."""
    port = written[own.source_name]
    if port.axes is not None and own.axes is not None:
        sizes = dict(zip(own.axes, array.shape))
        array = array.reshape([sizes.get(axis, 1) for axis in port.axes])
    return np.asarray(array, port.dtype, order="C")
