"""Writes through a view, by undoing the steps that took it."""

from __future__ import annotations

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.ir import Value
from nnconv.ops import Builder, replaced
from nnconv.ops.library.scatter import assign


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
            new = assign(build, old, node.attrs["spans"], new, None)
        elif node.op is ops.Split:
            new = build.concat(replaced(node.outputs, view.index, new), node.attrs["axis"])
        else:
            new = build.reshape(new, old.shape)
        view = old
    return new
