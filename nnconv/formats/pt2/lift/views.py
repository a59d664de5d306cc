"""Writes through a view, by undoing the steps that took it."""

from __future__ import annotations

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.ir import Value
from nnconv.ir.types import same_size
from nnconv.ops import Builder, Span, replaced
from nnconv.sizes import at_most


def written_back(build: Builder, base: Value, view: Value, new: Value) -> Value:
    """`base` with `new` in the place of `view`, which was built from it."""
    while view is not base:
        node = view.producer
        if node.op not in (ops.Identity, ops.Reshape, ops.Transpose, ops.Slice, ops.Split):
            raise UnsupportedError("it changes a tensor in place through a view that may overlap")
        (old,) = node.inputs
        if node.op is ops.Transpose:
            new = build.transpose(new, ops.inverse(node.attrs["perm"]))
        elif node.op is ops.Slice:
            new = with_slice(build, old, node.attrs["spans"], new)
        elif node.op is ops.Split:
            new = build.concat(replaced(node.outputs, view.index, new), node.attrs["axis"])
        else:
            new = build.reshape(new, old.shape)
        view = old
    return new


def with_slice(build: Builder, x: Value, spans: tuple[Span, ...], new: Value) -> Value:
    """x with `new` in the place of a slice of it."""
    cut = [axis for axis, span in enumerate(spans) if span != (0, x.shape[axis], 1)]
    if not cut or 0 in new.shape:
        return x if cut else new
    axis = cut[0]
    (start, stop, step), size = spans[axis], x.shape[axis]
    if cut[1:]:
        part = build.slice(x, axis, start, stop, step)
        new = with_slice(build, part, replaced(spans, axis, (0, part.shape[axis], 1)), new)
    count = same_size(new.shape[axis], ops.span_length(spans[axis]), "the sizes of the two parts")
    stop = start + (count - 1) * step + 1
    if step > 1 and count != 1:
        new = _interleaved(build, x, axis, (start, stop, step), new)
    parts = [build.slice(x, axis, 0, start)] if start != 0 else []
    parts += [new] if at_most(size, stop) else [new, build.slice(x, axis, stop, size)]
    return build.concat(parts, axis)


def _interleaved(build: Builder, x: Value, axis: int, span: Span, new: Value) -> Value:
    """The run from the first to the last new element, with those of x between them."""
    (start, stop, step), count = span, new.shape[axis]
    pads = replaced(((0, 0),) * x.rank, axis, (0, step - 1))
    run = build.Pad(build.slice(x, axis, start, stop), pads=pads)
    rows = build.reshape(run, (*x.shape[:axis], count, step, *x.shape[axis + 1 :]))
    parts = [build.unsqueeze(new, [axis + 1]), build.slice(rows, axis + 1, 1, step)]
    return build.slice(
        build.reshape(build.concat(parts, axis + 1), run.shape), axis, 0, stop - start
    )
