"""What a format's `source` and `target` modules provide."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from nnconv.formats.backend.staging import StagedFiles
    from nnconv.ir import Graph, Target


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
    """Names or patterns of layers that ncnn must not run or store in half precision."""
    protect: str | Protection = "auto"
    """Which others it must not: "auto" for those that an estimate finds, or "none"."""


class SourceFormat(Protocol):
    def read(self, path: Path, options: ReadOptions) -> Graph:
        """One node for each source layer, with the source's own attributes and weights."""

    def lift(self, graph: Graph, target: Target) -> Graph:
        """A new graph of core ops."""


class TargetFormat(Protocol):
    TARGET: Target

    def lower(self, graph: Graph) -> Graph:
        """A new graph of the target's own layers, or an error that lists what has none."""

    def write(self, graph: Graph, path: Path, files: StagedFiles, options: WriteOptions) -> None:
        """Serialise a lowered graph."""


class Support(Protocol):
    def supported(self) -> dict[str, list[str]]:
        """Titled lists of what the format's registries hold, from its `support` module."""
