"""Reads and lifts ONNX, and checks that the target can take its inputs."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import UnsupportedError
from nnconv.formats.interface import ReadOptions
from nnconv.formats.onnx.file.nodes import DOMAIN
from nnconv.formats.onnx.file.reader import read_graph
from nnconv.formats.onnx.file.types import PLAIN_CODES
from nnconv.formats.onnx.lift import lifting, rules  # noqa: F401
from nnconv.formats.onnx.lift.context import check_sizes, computed_dtype
from nnconv.ir import Graph, Port, Target, Type
from nnconv.sizes import is_fixed


def read(path: Path, options: ReadOptions) -> Graph:
    return read_graph(path, options.without_data)


def lift(source: Graph, target: Target | None) -> Graph:
    inputs = [(port, value.type) for port, value in zip(source.input_ports, source.inputs)]
    for port, type in inputs if not lifting.keeps_nodes(target) else ():
        _check_input(port.source_name, type, target)
    graph = lifting.lift(source, target)
    for port, type in inputs if target and target.single_sample else ():
        if _is_guessed_batch(port, type):
            graph.info.note(
                f"the free axis 0 of input {port.source_name!r} was taken for a batch and set "
                "to 1; if it is not one, give its size with --input-shape"
            )
    return graph


def lift_for_types(source: Graph) -> Graph:
    """As for ONNX, which keeps element types and infers those of nodes that have no rule."""
    return lift(source, Target(DOMAIN, ops=(), element_types=None, keeps_own_nodes=True))


def _check_input(name: str, type: Type, target: Target | None) -> None:
    runtime = target.name if target else "nnconv"
    if type.dtype is None or type.dtype.kind in "Oc":
        raise UnsupportedError(
            f"input {name!r} is not declared as a tensor of real numbers, which "
            f"{runtime} needs; --inputs can start the model at a later tensor"
        )
    dtype = computed_dtype(type.dtype, True)
    if dtype not in PLAIN_CODES or (target and not target.holds(dtype)):
        raise UnsupportedError(f"input {name!r} holds {type.dtype}, which {runtime} lacks")
    check_sizes(type, f"input {name!r}")
    if type.shape and 0 in type.shape:
        raise UnsupportedError(
            f"input {name!r} is {type}, and {runtime} has no empty tensors; "
            "if a batch of 0 stands for a free one, give its size with --input-shape"
        )
    if type.shape is None:
        raise UnsupportedError(
            f"input {name!r} has no shape; give it one, as in --input-shape {name}=1,3,224,224"
        )


def _is_guessed_batch(port: Port, type: Type) -> bool:
    """Images always start with a batch axis. Elsewhere only its name can tell."""
    if not port.has_batch or not type.shape or is_fixed(type.shape[0]):
        return False
    return len(type.shape) < 4 and "batch" not in str(type.shape[0]).lower()
