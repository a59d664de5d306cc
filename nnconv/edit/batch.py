"""Sets the batch size, also where an exporter wrote it into constants."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from nnconv.edit.session import Session, operation
from nnconv.edit.source_types import plainly_lifted, source_types
from nnconv.errors import EditError, ModelError, UnsupportedError
from nnconv.ir import Label, Node, Shape, Size, Type, Value
from nnconv.ir.sizes import free, is_fixed, leaves, product
from nnconv.tensor import Strided

_PROBE = free("\0batch")
_TRIAL_SIZE = 7


@operation
def batch(session: Session, *, size: int | str) -> None:
    """A name, such as N, makes it free."""
    if size == "" or (isinstance(size, int) and not 0 < size < 2**31):
        raise EditError(f"{size!r} is not a batch size")
    graph = session.graph
    shaped = [value for value in graph.inputs if value.type.shape]
    marked = [value for value in shaped if value.producer.attrs["port"].has_batch]
    if not (firsts := marked or [value for value in shaped if value.rank > 1]):
        raise EditError("no input has a batch axis")
    old = firsts[0].shape[0]
    places = [
        (value, axis)
        for value in shaped
        for axis, own in enumerate(value.shape)
        if own == old and (not is_fixed(old) or (axis == 0 and value in firsts))
    ]
    if session.is_onnx:
        session.bodies.forget_body_sizes(graph)
        _free_constants(session, places, old)
        if isinstance(size, str) and is_fixed(old):
            _try_another_size(session, places, old)
    _resize(session, places, old, free(size) if isinstance(size, str) else size)


def _resize(session: Session, places: list[tuple[Value, int]], old: Size, new: Size) -> None:
    for value, axis in places:
        value.type = Type(value.type.dtype, (*value.shape[:axis], new, *value.shape[axis + 1 :]))
    # Only a custom op's declared type is believed, and its batch is taken to stay first.
    for node in session.graph if session.is_onnx else ():
        for value in node.outputs if node.inputs else ():
            if (shape := value.type.shape) and (shape[0] == old or not is_fixed(shape[0])):
                value.type = Type(value.type.dtype, (new, *shape[1:]))


def _try_another_size(session: Session, places: list[tuple[Value, int]], old: Size) -> None:
    """A free size agrees with any constant, so only a number shows what still holds the old one."""
    _resize(session, places, old, _TRIAL_SIZE)
    for target in ("onnx", "any other"):
        with suppress(UnsupportedError):
            for node in plainly_lifted(session.graph, target):
                if isinstance(node.refusal, ModelError):
                    raise EditError(
                        f"layer {node.name!r} ({node.op.name}) works only with a batch of {old}; "
                        f"with {_TRIAL_SIZE}, {node.refusal}"
                    )
    _resize(session, places, _TRIAL_SIZE, old)


def _has_batch(size: Size) -> bool:
    return _PROBE.atom in set(leaves(size))


def _free_constants(session: Session, places: list[tuple[Value, int]], old: Size) -> None:
    """Follow the batch through the graph, and change each constant that would stop it."""
    graph = session.graph
    before = source_types(graph)
    _resize(session, places, old, _PROBE)
    done: set[Node] = set()
    while True:
        lifted = plainly_lifted(graph, "onnx").counterparts
        types = {v: lifted.get(v, v).type for node in graph for v in node.outputs}
        # Sizes that are computed from constants alone hold the batch just as well.
        given = {
            node: const.numpy().tolist()
            for node in graph.sorted()
            if node.op.name in ("Reshape", "Resize") and len(node.inputs) > 1 and node not in done
            if (const := lifted.get(node.inputs[-1], node.inputs[-1]).const) is not None
            and const.dtype.kind == "i"
        }
        stuck = [node for node in given if _loses_batch(node, given[node], types)]
        if not stuck:
            break
        # Types after a stuck node are wrong, but those that do not hold the batch look unstuck.
        for node in stuck:
            x, shape = types[node.inputs[0]].shape, before[node.output].shape
            if x is None or shape is None:
                raise EditError(f"cannot follow the batch through {node.name!r}")
            if node.op.name == "Reshape":
                _free_reshape(session, node, given[node], x, shape, old)
            else:
                _free_resize(session, node, given[node], x, shape)
            done.add(node)
    _resize(session, places, _PROBE, old)


def _loses_batch(node: Node, sizes: list[int], types: dict[Value, Type]) -> bool:
    x, y = types[node.inputs[0]].shape, types[node.output].shape
    if x is None or not any(map(_has_batch, x)):
        return False
    if node.op.name == "Resize":
        axes = node.attrs.get("axes") or range(len(x))
        return any(_has_batch(x[axis]) for axis in axes)
    # A -1 would swallow the batch, though the exporter wrote it down in another place.
    return (
        y is None
        or product(x) != product(y)
        or (_has_batch(x[0]) and sizes[:1] > [0] and -1 in sizes)
    )


def _free_reshape(
    session: Session, node: Node, sizes: list[Any], x: Shape, was: Shape, old: Size
) -> None:
    axis = next(axis for axis, size in enumerate(x) if _has_batch(size))
    outer = product(x[:axis])
    starts = [i for i in range(len(was)) if product(was[:i]) == outer]
    if not starts:
        raise EditError(f"{node.name!r} mixes the batch with the axis before it")
    place = next((i for i in starts if was[i] == old), starts[0])
    if (
        place == axis
        and x[axis] == _PROBE
        and was[place] == old
        and not node.attrs.get("allowzero")
    ):
        sizes[place] = 0
    else:
        sizes = [size if given == -1 else given for given, size in zip(sizes, was)]
        sizes[place] = -1
    if not all(map(is_fixed, sizes)):
        raise EditError(
            f"cannot follow the batch through {node.name!r}, which has other free sizes"
        )
    _replace_operand(session, node, 1, np.array(sizes, np.int64))


def _free_resize(session: Session, node: Node, sizes: list[int], x: Shape, was: Shape) -> None:
    """Sizes name the batch, and scales do not."""
    pairs: Any = [(1, 1) if _has_batch(a) else (a, b) for a, b in zip(x, was)]
    policy = node.attrs.get("keep_aspect_ratio_policy", "stretch")
    if node.attrs.get("axes") or policy != "stretch" or any(map(_has_batch, x[1:])):
        raise EditError(f"cannot follow the batch through the sizes of {node.name!r}")
    if all(is_fixed(a) and is_fixed(b) and b % a == 0 for a, b in pairs):
        _replace_operand(session, node, -1, np.array([b // a for a, b in pairs], np.float32))
        session.onnx.use_scales(session.graph, node)
        return

    # Other scales would round differently, so the batch is read from the operand.
    def add(kind: str, operands: list[Value], **attributes: int) -> Value:
        origin = session.new_origin(session.spare_name(f"{node.name}_{kind.lower()}"), kind)
        value: Value = session.onnx.add_node(graph, origin, "", operands, 1, attributes).output
        value.label = Label(origin.name)
        return value

    graph, old = session.graph, node.inputs[-1]
    first, rest = (graph.add_constant(Strided(np.array(n, np.int64))) for n in ([0], sizes[1:]))
    rows = add("Gather", [add("Shape", [node.inputs[0]]), first])
    graph.redirect([((node, len(node.inputs) - 1), add("Concat", [rows, rest], axis=0))])
    graph.erase_if_dead(old.producer)


def _replace_operand(session: Session, node: Node, position: int, array: Any) -> None:
    """In this node only, since a constant may also give the shape of a weight."""
    graph, old = session.graph, node.inputs[position]
    new = graph.add_constant(Strided(array))
    name = old.label.name if old.label else f"{node.name}_shape"
    new.label = old.label if old.has_one_use else Label(session.spare_name(f"{name}_"))
    graph.redirect([((node, position % len(node.inputs)), new)])
    graph.erase_if_dead(old.producer)
