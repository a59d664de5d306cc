"""The `Format` record, which is all that the rest of nnconv knows of a format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from nnconv.api.report import Report
    from nnconv.edit.session import Session
    from nnconv.formats.backend.staging import StagedFiles
    from nnconv.formats.frontend.editor import Editor
    from nnconv.ir import Graph, Node, Target, Value

Arrays = dict[str, Any]


def imported(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(module), attribute)


def lazy(name: str) -> Callable[..., Any]:
    """The function with this full name, whose module is imported when it is first called."""
    return lambda *args: imported(name)(*args)


class ReadOptions(NamedTuple):
    """Choices that a source file leaves open. A format ignores those of other formats."""

    architecture: Path | None = None
    """The JSON that describes a file of Keras weights."""
    keras_backend: str | None = None
    """Whether TensorFlow or Theano trained it, where the file does not say or is wrong."""
    preprocessing: bool = True
    """Whether an Espresso model's image preprocessing becomes part of it."""
    without_data: bool = False
    """Whether a missing file of weights is an error only once they are needed."""


class Protection(NamedTuple):
    """The source layers that a phone must not compute in float16."""

    float32: frozenset[str] = frozenset()
    float32_sums: frozenset[str] = frozenset()
    """These still take and give float16."""


class WriteOptions(NamedTuple):
    fp16: bool = False
    keep_fp32: tuple[str, ...] = ()
    """Names or patterns of layers that the runtime must not run or store in half precision."""
    protect: str | Protection = "auto"
    """Which others it must not: "auto" for those that an estimate finds, or "none"."""


class Input(NamedTuple):
    name: str
    dtype: Any
    shape: tuple[int | None, ...] | None
    """As far as the file says."""


class Quantised(Enum):
    """How much of a layer is in integers."""

    WEIGHTS = "weights"
    ACTIVATIONS = "activations"
    """It rounds numbers as the model runs."""


class Contents(NamedTuple):
    """What one needs to know of a file to run it."""

    inputs: list[Input]
    outputs: list[str]
    layers: dict[str, str]
    """The layer that makes each tensor, in the order that they run."""
    has_half_weights: bool
    companions: Sequence[Path] = ()
    corrected_shapes: Mapping[str, tuple[int | None, ...] | None] = {}
    """For inputs whose sizes the file states in a wrong order."""
    valid_ids: int = 1
    """How many integers, from 0 up, every input of ids may hold."""
    is_quantised: bool = False


class Runtime(NamedTuple):
    """A library that runs a format's files. Only a child process imports it, since it may crash."""

    package: str
    script: Path
    """The Python file with `load(path, **options)` and `run(model, feeds, names)` for the child."""
    options: Mapping[str, Any] = {}
    """For `load`. Without `threads` among them, it turns off all that could change a result."""
    accepts: Callable[[Graph], bool] = lambda graph: True
    """Whether it would compute a file as nnconv reads it. Raises if the file is unsafe to run."""
    contents: Callable[[Path], Contents] | None = None
    """For a runtime that gives any inner tensor by name. Its files run even if nnconv cannot read
    them. Otherwise they are read, and written again with the tensors that are wanted as outputs."""
    phone: Callable[..., Any] | None = None
    """`phone(path, run)` simulates a target that computes in half precision."""
    tensor_names: Callable[[Graph], Mapping[Value, str]] | None = None
    """What the file of a lowered graph calls its tensors. For a script with `profile`."""

    def as_in_an_app(self, threads: int = 0) -> Runtime:
        """With its own optimisations. 0 leaves the number of threads to it."""
        return self._replace(options={**self.options, "threads": threads})


class Format(NamedTuple):
    """A source has `read`, and a target has `target` and `write`. docs/extending.md has more."""

    name: str
    title: str
    suffixes: Sequence[str] = ()
    """In lower case. The first is the one that it is written with."""
    companion_suffix: str | None = None
    """Of a second file that is always written."""
    lacks_batch_axis: bool = False
    """Whether its tensors have none, so that reading gives them one of size 1."""

    detect: Callable[[Path, bytes], bool] = lambda path, head: False
    """From the first 4 KiB, or no bytes for a folder. It may raise a ModelError with advice."""
    suspect: Callable[[Path, bytes], bool] = lambda path, head: False
    """The same on weaker grounds, such as a suffix. Asked only if nothing else knows the file."""
    read_ahead: Callable[[Path], None] | None = None
    """Starts the slow part of reading a file with one of its suffixes, before other imports."""
    store: Callable[[object, Path], Path | None] = lambda model, folder: None
    """If an object is a model of its framework, saves it in a folder and gives the file."""
    read: Callable[[Path, ReadOptions], Graph] | None = None
    """One node for each source layer, with the source's own attributes and weights."""
    lift: Callable[[Graph, Target | None], Graph] = lazy("nnconv.formats.frontend.core_ops.lift")
    """A new graph of core ops. With no target, it is only for its types and costs."""
    lift_for_types: Callable[[Graph], Graph] | None = None
    """If it can tell more types than `lift` does, such as those after a layer with no rule."""
    supported: Callable[[], Mapping[str, Iterable[str]]] = dict
    """Titled lists of what it lifts, for `nnconv ops`."""
    attributes: Callable[[Graph, Node], Mapping[str, Any]] = lambda graph, node: node.attrs
    """A layer's attributes as users know them, with a subgraph as a `Graph`."""
    quantised_part: Callable[[Node], Quantised | None] = lambda node: None
    """For a layer as `read` gives it. A quantised model is verified by a measure of its own."""
    editor: Callable[[Session], Editor] = lazy("nnconv.formats.frontend.editor.Editor")

    target: Callable[[], Target] | None = None
    lower: Callable[[Graph], Graph] = lazy("nnconv.formats.backend.core_ops.lower")
    """A graph of the target's own layers, or an error that lists what has none."""
    write: Callable[[Graph, Path, StagedFiles, WriteOptions], None] | None = None
    snippets: Mapping[str, Callable[[Report], Iterable[str]]] = {}
    """By language, the lines of a program that loads the converted model and runs it once."""

    runtime: Runtime | None = None
    framework: Callable[[Graph, list[str]], Runtime | None] | None = None
    """The framework that made a source, if it may run it; or else it adds a note on why not."""
