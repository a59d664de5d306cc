"""Changes the batch size, if the graph shows that samples stay apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, product

from nnconv import ops
from nnconv.edit.session import Session, operation
from nnconv.errors import EditError
from nnconv.formats.frontend.editor import traced_size
from nnconv.formats.frontend.samples import BATCH, BatchError, MixedError, UnknownError
from nnconv.ir import Graph, Shape, Size, Type, Value
from nnconv.ops.movement import replaced
from nnconv.sizes import free, is_fixed

Axes = dict[Value, int]
"""The inputs that hold the samples, and along which axis."""

_MAX_TRIALS = 16


@operation
def batch(session: Session, *, size: int | str) -> None:
    """A name, such as N, makes it free."""
    if size == "" or (isinstance(size, int) and not 0 < size < 2**31):
        raise EditError(f"{size!r} is not a batch size")
    new = free(size) if isinstance(size, str) else size
    lead, axis = _likely_batch(session.graph)
    if lead.shape[axis] == new == 1:
        return
    try:
        _change_with(session, lead, axis, new)
    except MixedError as error:
        if axis or not _is_time_first(lead.shape, error):
            raise
        try:
            _change_with(session, lead, 1, new)
        except BatchError:
            raise error from None


def follow_input_shapes(session: Session) -> None:
    """Where the inputs' new shapes change a fixed batch size, the rest of the model follows."""
    graph, resized, session.resized = session.graph, session.resized, {}
    olds = {x: old for x, old in resized.items() if x in graph.inputs and len(old) == x.rank}
    for lead, old in olds.items():
        is_changed = [_is_number(was) and was != new for was, new in zip(old, lead.shape)]
        if len(old) > 1 and is_changed[0]:
            try:
                return _follow(session, olds, lead, 0)
            except MixedError as error:
                if not _is_time_first(old, error):
                    if old[0] == 1:
                        raise
                    continue  # as the source mixes them too, its rows are no samples
        elif (
            len(old) not in (2, 3) or not is_changed[1] or not _has_time_first(session, lead, olds)
        ):
            continue
        if is_changed[1]:
            return _follow(session, olds, lead, 1)
    return None


def _likely_batch(graph: Graph) -> tuple[Value, int]:
    shaped = [value for value in graph.inputs if value.type.shape]
    named = [(x, i) for x in shaped for i, size in enumerate(x.shape) if _is_named_batch(size)]
    marked = [(x, 0) for x in shaped if x.producer.attrs["port"].has_batch]
    if not (found := named or marked or [(x, 0) for x in shaped if x.rank > 1]):
        raise EditError("no input has a batch axis")
    return found[0]


def _is_time_first(shape: Shape, error: BatchError) -> bool:
    """Whether the way in which axis 0 failed says that the batch comes second."""
    if len(shape) not in (2, 3) or _is_named_batch(shape[0]):
        return False
    is_attention = error.op in (ops.MatMul, ops.Attention) and len(shape) == 3 and shape[0] != 1
    is_one_sequence = is_fixed(shape[0]) and shape[0] != 1 and shape[1] == 1
    return error.op is ops.Recurrent or is_attention or is_one_sequence


def _is_named_batch(size: Size) -> bool:
    return "batch" in str(size).lower()


def _has_time_first(session: Session, lead: Value, olds: Mapping[Value, Shape]) -> bool:
    old = olds[lead]
    try:
        with _shapes({**olds, lead: replaced(old, 0, BATCH)}):
            _check(session, old[0])
    except BatchError as error:
        return isinstance(error, MixedError) and _is_time_first(old, error)
    return False


def _change_with(session: Session, lead: Value, axis: int, new: Size) -> None:
    """Find the axes of the other inputs that go with this one."""
    old = lead.shape[axis]
    # Inputs of one shape are taken to be of one kind, such as the states of several layers.
    kinds = {x.shape: _possible_axes(x, old) for x in session.graph.inputs if x.type.shape}
    kinds[lead.shape] = [axis]
    errors = []
    for choice in islice(product(*kinds.values()), _MAX_TRIALS):
        chosen = dict(zip(kinds, choice))
        axes = {x: chosen.get(x.type.shape or ()) for x in session.graph.inputs}
        try:
            return _change(session, {x: i for x, i in axes.items() if i is not None}, old, new)
        except BatchError as error:
            errors.append(error)
    raise errors[0]


def _possible_axes(x: Value, old: Size) -> list[int | None]:
    """The likeliest first. None stands for an input that all samples share."""
    if not is_fixed(old) and old in x.shape:
        return [x.shape.index(old)]
    if not is_fixed(x.shape[0]) and x.producer.attrs["port"].has_batch:
        return [0]
    axes = [axis for axis, size in enumerate(x.shape[:2]) if size == old]
    return [*axes] if x.rank > 1 and 0 in axes else [None, *axes]


def _follow(session: Session, olds: Mapping[Value, Shape], lead: Value, axis: int) -> None:
    old, new = olds[lead][axis], lead.shape[axis]
    changes = {x: list(zip(shape, x.shape))[:2] for x, shape in olds.items()}
    axes = {x: own.index((old, new)) for x, own in changes.items() if (old, new) in own}
    axes[lead] = axis
    try:
        _change(session, axes, old, new)
    except BatchError as error:
        if not is_fixed(new) or isinstance(error, MixedError):
            raise
        try:  # other edits may have fitted the constants to the new size
            _change(session, axes, new, new)
        except BatchError:
            raise error from None


def _change(session: Session, axes: Axes, old: Size, new: Size) -> None:
    """It changes nothing unless it succeeds."""
    with _shapes({x: replaced(x.shape, axis, BATCH) for x, axis in axes.items()}):
        mends = _check(session, old)
    session.editor.follow_batch(mends, *next(iter(axes.items())), old, new)
    for x, axis in axes.items():
        x.type = Type(x.type.dtype, replaced(x.shape, axis, new))


def _is_number(size: Size) -> bool:
    """Some exporters write 0 for a free size."""
    return is_fixed(size) and size > 0


def _check(session: Session, old: Size) -> Sequence[Callable[..., None]]:
    try:
        return session.editor.batch_mends(traced_size(old))
    except UnknownError as error:
        if error.is_in_doubt or _is_number(old):  # a file vouches for a batch that it declares free
            raise
    return []


@contextmanager
def _shapes(shapes: Mapping[Value, Shape]) -> Iterator[None]:
    types = {value: value.type for value in shapes}
    for value, shape in shapes.items():
        value.type = Type(value.type.dtype, shape)
    try:
        yield
    finally:
        for value, type in types.items():
            value.type = type
