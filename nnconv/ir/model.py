"""What is known about a model besides its nodes, and about the runtime it is compiled for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from nnconv.ir.graph import Graph
    from nnconv.ir.node import Node
    from nnconv.ir.op import Op
    from nnconv.ir.text.notation import Notation
    from nnconv.ir.types import DType
    from nnconv.sizes import Shape


class Port(NamedTuple):
    """A model input or output, and how it relates to the source's."""

    name: str
    source_name: str
    source_shape: Shape | None = None
    axes: tuple[int | None, ...] | None = None
    """The source axis that each axis holds; None until the graph is lifted."""
    has_batch: bool = False
    """Whether source axis 0 counts samples."""
    aliases: Mapping[str, str] = {}
    """The names that other converters give it, by `--blob-names` scheme."""
    feeds: str | None = None
    """For an output that is streaming state, the source name of the input that takes it next."""
    is_setting: bool = False
    """Whether it is no output of the source, but a constant there that apps read by name."""
    axis_names: Mapping[int | None, str] = {}
    """For an image, what each source axis counts, such as "height"."""


def plain_port(name: str, shape: Shape | None) -> Port:
    """For a graph that is its own source. A first axis that is 1 or `batch` counts samples."""
    if shape is None:
        return Port(name, name)
    has_batch = len(shape) > 1 and str(shape[0]) in ("1", "batch")
    return Port(name, name, shape, tuple(range(len(shape))), has_batch)


class Cache(NamedTuple):
    """An input that takes an output of the step before, by their source names."""

    past: str
    present: str
    axis: int | None
    """The source axis along which it grows from nothing. None if its shape stays."""


class Decoder(NamedTuple):
    """The ports of a model whose cache grows, by what they mean."""

    tokens: str | None
    logits: str | None
    mask: str | None
    """It has a one for each token so far, cached or new."""
    positions: tuple[str, ...]
    """Each takes the index of every new token."""


class Columns(NamedTuple):
    """A stretch along one axis of an output."""

    output: str
    axis: int
    start: int
    stop: int


class WeightForm(NamedTuple):
    """How a target holds the weights of layers that take and give floats."""

    block: int | None
    """How many weights of a dense layer's row share a scale. None stands for all."""
    rounds_inputs: bool
    """Whether such a layer's rounding of its input is its main error, so that outliers do harm."""
    holds: Callable[[Node], bool]
    """Whether it has an int8 form for a Gather's table, or for a Recurrent."""
    note: str = ""


class Detector(NamedTuple):
    """Where a YOLO-style head keeps what it says of each candidate."""

    boxes: Columns
    scores: Columns
    """One for each class."""
    objectness: Columns | None
    """A factor of the scores."""
    has_corners: bool
    """Whether a box is left, top, right and bottom. Otherwise it is a centre and a size."""


PLAIN_TYPES = frozenset(
    ["bool", "float32", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
)


class Int8Support(NamedTuple):
    """What a target's integer kernels take. Weights are symmetric, with a scale for each output."""

    gains: Callable[[Node], bool] = lambda layer: True
    """Whether a Conv or Dense, which may be `Activated`, is faster or much smaller in int8."""
    channel_scales: bool = False
    """Whether quantising with a scale for each channel costs no more than with one."""
    zero_points: bool = False
    """Whether activations are uint8 with a zero point. Otherwise they are symmetric int8."""
    integer_results: bool = False
    """Whether a layer runs on integers only if its result is quantised too."""
    integer_ops: Collection[Op] = ()
    """With `integer_results`, the other ops that have integer kernels."""
    largest_weight: int = 127
    """Less, where kernels sum pairs of products in 16 bits."""
    holds: Callable[[Node], bool] = lambda layer: False
    """Whether it can keep the integers of a layer that is quantised in the source."""


class Quantisation(NamedTuple):
    """What `--int8` did, and how the result agrees with float on the samples held back."""

    samples: int
    held_back: int
    cosine: float
    """Of the worst part of any output."""
    same_top: float | None
    """For a classifier, the share of those samples whose top class stayed."""
    expected_top: float | None
    """The share to expect on many samples."""
    layers: int
    weight_share: float
    kept: list[str]
    """The layers that stay float for the sake of accuracy."""


class Target(NamedTuple):
    """What an output format can do, as far as lifting and the passes need to know."""

    name: str
    ops: Collection[Op]
    """Core ops that it lowers. `legalize` expands the others."""
    rules: Sequence[Any] = ()
    """Rewrite rules for the cases of those ops that it cannot run exactly."""
    can_fuse: Callable[[Node, Node], bool] = lambda layer, activation: False
    """Whether a weighted layer can apply the activation that follows it."""
    default_passes: str = "prune,fold,cse,layout"
    default_io_layout: str = "native"
    element_types: Collection[str] | None = PLAIN_TYPES
    """The names of those that it has a way to hold; None if it holds any."""
    channels_last: bool = False
    single_sample: bool = False
    """Whether a free batch size becomes 1."""
    single_use: bool = False
    """Whether a value with several users needs a Fanout."""
    computes_in_half: bool = False
    """Whether its runtime may compute in float16, so that some layers need protection."""
    divides_inexactly: bool = False
    """Whether its runtime multiplies by a reciprocal, so that 8 / 8 may fall short of 1."""
    keeps_own_nodes: bool = False
    """Whether a source in its own format keeps its axis order, and the nodes that have no rule."""
    writes_unlifted: bool = False
    """Whether such a source is copied node for node when no pass is asked for."""
    offers: Callable[[Graph, Op], bool] = lambda graph, op: True
    """Whether one of its `ops` exists in the version of the format that this graph needs."""
    restore: Callable[[Graph], None] | None = None
    """Turns core ops back into the nodes of a source in the target's own format, where it can."""
    notation: Callable[[Graph], Notation] | None = None
    """How the IR's text holds what it keeps of a source in its own format."""
    releases: Sequence[int] = ()
    """The dates of its runtime's releases, from the one that it is written for by default."""
    release: int | None = None
    """The oldest release that must run the result, if the user named one."""
    weight_form: Callable[[Graph, int, int | None], WeightForm] | None = None
    """For some bits, and the block size that the user asked for. None if it holds only floats."""
    packs_weights: bool = False
    """Whether `weights` will run, so that no layer of a source in its own format may hide them."""
    int8: Int8Support | None = None
    """None if it has no integer kernels."""

    def allows(self, release: int) -> bool:
        """Whether what came with this release may be used just because it is faster."""
        return self.release is not None and self.release >= release

    def holds(self, dtype: DType) -> bool:
        return self.element_types is None or dtype.name in self.element_types

    def keeps_nodes_of(self, format_name: str) -> bool:
        return self.keeps_own_nodes and format_name == self.name


class ModelInfo:
    """Travels with a graph through every stage."""

    def __init__(self, path: str = "", source_format: str = "") -> None:
        self.path = path
        self.source_format = source_format
        self.spool: Any = None
        """For a model that was given as an object, what keeps its temporary file in being."""
        self.companions: Sequence[Path] = ()
        """Further files that the model is read from."""
        self.metadata: dict[str, Any] = {}
        self.detail: Any = None
        """Whatever the source format keeps about the whole model."""
        self.is_resizable = False
        """Whether the file's sizes are only one example, so that inputs may be given others."""
        self.input_shapes: Mapping[str, Sequence[int | None]] = {}
        """The shapes that the user gave."""
        self.refusals_at_fixed_sizes: Callable[[], Iterable[set[str]]] = tuple
        """Converts the source with some fixed sizes in turn, and gives the layers still refused."""
        self.source_layers = 0
        self.is_changed = False
        """Whether it was cut, so that its file no longer computes the same."""
        self.is_text = False
        """Whether it was parsed from the IR's text, whatever format that first came from."""
        self.needs_layout = False
        """Whether it was lifted, and the `layout` that always follows has yet to run."""
        self.input_changes: tuple[tuple[str, Callable[[Any], Any]], ...] = ()
        """In order, the inputs that passes redefined, and what turns an old array into a new."""
        self.caches: tuple[Cache, ...] | None = None
        """None until they are looked for, in the lifted graph."""
        self.decoder: Decoder | None = None
        self.detector: Detector | None = None
        self.placeholders: dict[str, Any] = {}
        """By source name, what the target writes for an input that may be left empty."""
        self.rewrites = 0
        """How many rewrites the optional passes made."""
        self.float32_share: float | None = None
        """If the target computes in half precision, the share of multiply-adds that left it."""
        self.calibration: Any = None
        """While the passes run, what runs a graph on the user's data, if there is any."""
        self.int8_plan: Any = None
        """What the passes of `--int8` tell each other."""
        self.quantisation: Quantisation | None = None
        self.notes: list[str] = []
        self.timings: list[tuple[str, float]] = []
        self.rewrite_counts: list[tuple[str, int]] = []
        """For each optional pass, in the order run, its name and how many rewrites it made."""

    @property
    def name(self) -> str:
        """What messages call the model: its path, or the kind of object that it was given as."""
        return self.spool.name if self.spool else self.path

    @property
    def files(self) -> list[Path]:
        return [Path(self.path), *self.companions]

    def note(self, text: str) -> None:
        """Tell the user something about a conversion that succeeded."""
        if text not in self.notes:
            self.notes.append(text)

    def copy(self) -> ModelInfo:
        twin = ModelInfo()
        vars(twin).update(vars(self))
        twin.metadata, twin.notes = dict(self.metadata), list(self.notes)
        twin.timings, twin.rewrite_counts = list(self.timings), list(self.rewrite_counts)
        twin.placeholders = dict(self.placeholders)
        return twin
