"""Runs inputs in a worker whose memory and time are capped, and judges what happens to each."""

import json
import multiprocessing
import random
import resource
import shutil
import signal
import tempfile
import traceback
import warnings
from importlib import import_module
from pathlib import Path
from time import process_time
from typing import NamedTuple

import nnconv
from tests.fuzz.seeds import seeds_of

TARGETS = {
    "onnx": ("onnx_files", ["onnx"]),
    "espresso": ("espresso_files", ["espresso"]),
    "barracuda": ("barracuda_files", ["barracuda"]),
    "pt2": ("pt2_files", ["pt2"]),
    "param": ("param_files", ["param"]),
    "lambda": ("lambda_files", []),
    "keras": ("keras_files", ["keras"]),
    "hdf5": ("hdf5_files", ["keras"]),
    "text": ("text_files", ["text"]),
    "edits": ("edit_scripts", ["onnx", "keras", "param", "espresso", "barracuda"]),
}
"""A module with `write_input(rng, seeds, folder)`, which gives the source, and its seeds' kinds."""

SCRIPT, SHAPES = "edits.json", "input_shapes.json"
"""An input with one of these files is edited first, or loaded at other sizes."""

SUFFIX = "suffix.txt"
"""Holds that of the only target that an input converts to."""

_MEMORY, _FILE_SIZE = 3 * 2**30, 2**30
_BLOCKED_SECONDS = 300
_PACKAGE = Path(nnconv.__file__).parent


class Outcome(NamedTuple):
    verdict: str
    kind: str = ""
    message: str = ""
    traceback: str = ""


class Hang(BaseException):
    """Not an Exception, so that nothing in nnconv catches it."""


class Campaign:
    """The inputs of one target and seed. Each follows from its index alone."""

    def __init__(self, target, seed, folder, seconds, is_quick):
        module, kinds = TARGETS[target]
        self.target, self.seed, self.folder, self.seconds = target, seed, folder, seconds
        self.seeds = [path for kind in kinds for path in seeds_of(kind, folder / "seeds", is_quick)]
        self.write_input = import_module(f"tests.fuzz.{module}").write_input

    def outcomes(self, indices):
        """A worker that dies is replaced, and the input that it had in hand is a fault."""
        processes = multiprocessing.get_context("fork")
        with tempfile.TemporaryDirectory(prefix="nnconv-fuzz-") as scratch:
            while indices:
                results, pipe = processes.Pipe(duplex=False)
                arguments = indices, Path(scratch, "work"), pipe
                worker = processes.Process(target=self._work, args=arguments, daemon=True)
                worker.start()
                pipe.close()
                while indices and not results.closed:
                    yield indices[0], _received(results, worker)
                    indices = indices[1:]
                worker.join()

    def keep(self, index, outcome):
        folder = self.folder / "faults" / f"{self.target}-{self.seed}-{index}"
        _, suffix, options = self._prepare(index, folder)
        (folder / "fault.txt").write_text(ascii((suffix, options)) + "\n" + outcome.traceback)
        return folder

    def _prepare(self, index, folder):
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "out").mkdir(parents=True)
        rng = random.Random(f"{self.target} {self.seed} {index}")
        suffix = rng.choice([".param"] * 4 + [".onnx"] * 3 + [".nn"] * 2 + ["inspect"])
        options = {"passes": rng.choice(["default"] * 3 + ["none"]), "fp16": rng.random() < 0.2}
        source = self.write_input(rng, self.seeds, folder)
        if (folder / SUFFIX).exists() and suffix != "inspect":
            suffix = (folder / SUFFIX).read_text()
        return source, suffix, options

    def _work(self, indices, folder, pipe):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
        resource.setrlimit(resource.RLIMIT_FSIZE, (_FILE_SIZE, _FILE_SIZE))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGPROF, _interrupt)
        for index in indices:
            # Compiled code does not see the timer's exception, so the system ends that.
            last_second = int(process_time() + 3 * self.seconds + 2)
            resource.setrlimit(resource.RLIMIT_CPU, (last_second, resource.RLIM_INFINITY))
            pipe.send(judge(folder, *self._prepare(index, folder), self.seconds))


def _received(results, worker):
    try:
        if results.poll(_BLOCKED_SECONDS):
            return results.recv()
        worker.kill()
    except EOFError:
        pass
    worker.join()
    results.close()
    code = worker.exitcode
    return Outcome("fault", f"the worker ended: {signal.strsignal(-code) if code < 0 else code}")


def _interrupt(number, frame):
    raise Hang


def judge(folder, source, suffix, options, seconds):
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as printed:
        try:
            try:
                signal.setitimer(signal.ITIMER_PROF, seconds)
                _use(folder, source, suffix, options)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
            outcome = Outcome("converted")
        except (Exception, Hang) as error:
            outcome = _failure(error, has_left_files=any((folder / "out").iterdir()))
    if printed and outcome.verdict != "fault":
        first = printed[0]
        place = f"{'/'.join(Path(first.filename).parts[-2:])}:{first.lineno}"
        return Outcome("fault", f"{first.category.__name__} at {place}", str(first.message))
    return outcome


def _use(folder, source, suffix, options):
    if (folder / SCRIPT).exists():
        source = nnconv.apply_edits(nnconv.load(source), nnconv.read_script(folder / SCRIPT))
    if (folder / SHAPES).exists():
        source = nnconv.load(source, input_shapes=json.loads((folder / SHAPES).read_text()))
    if suffix == "inspect":
        nnconv.inspect(source).to_json()
    else:
        nnconv.convert(source, folder / "out" / f"model{suffix}", **options).to_json()


def _failure(error, has_left_files):
    """No plug-in runs and the folder can be written, so these errors blame the wrong thing."""
    is_misplaced = isinstance(error, nnconv.PassError | nnconv.OutputError)
    is_refusal = isinstance(error, nnconv.NnconvError) and not is_misplaced
    if is_refusal and not has_left_files:
        return Outcome("refused", message=str(error))
    first = error
    while is_misplaced and first.__cause__:
        first = first.__cause__
    frames = [(Path(f.filename), f.name) for f in traceback.extract_tb(first.__traceback__)]
    own = [f"{p.relative_to(_PACKAGE)}:{name}" for p, name in frames if p.is_relative_to(_PACKAGE)]
    what = "files left" if is_refusal else type(error).__name__
    text = "".join(traceback.format_exception(error)).encode(errors="backslashreplace").decode()
    return Outcome("fault", f"{what} in {own[-1] if own else 'the fuzzer'}", str(error), text)
