"""Lets a pass change what an input means, in a way that verification can follow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnconv import ops
from nnconv.errors import OptionError
from nnconv.ir import Graph, Value
from nnconv.ops import Builder
from nnconv.rewrite.rewriter import Rewriter


def redefine_input(
    graph: Graph,
    meaning: str,
    *,
    to_old: Callable[[Builder, Value], Value],
    from_old: Callable[[Any], Any],
    name: str = "",
) -> None:
    """Make the model take another input in place of the one called `name`, or of its only one.

    `to_old(build, x)` builds the old input from the new. `from_old(array)` computes the new from
    the old, for verification. Both see an image as (batch, channel, *space), whatever its layout.
    """
    ports = {port.source_name: (x, port) for x, port in zip(graph.inputs, graph.input_ports)}
    if not name and len(ports) == 1:
        (name,) = ports
    if name not in ports:
        raise OptionError(f"name one of the model's inputs: {', '.join(map(repr, ports))}")
    x, port = ports[name]
    axes = [axis for axis in port.axes or () if axis is not None]
    counted = [port.axis_names.get(axis) for axis in axes]
    if x.rank > 3 and "channels" not in counted:
        raise OptionError(f"no layer shows which axis of input {name!r} holds its channels")
    perm = ops.moved(x.rank, counted.index("channels"), 1) if x.rank > 3 else tuple(range(x.rank))

    uses, build = list(x.uses), Rewriter(graph, x.producer.origins)
    new = build.transpose(x, perm)
    old = to_old(build, new)
    if old.type != new.type:
        raise OptionError(f"input {name!r} is {new.type}, but `to_old` gives {old.type}")
    restored = build.transpose(old, ops.inverse(perm))
    with build.rewrite(f"the redefinition of input {name!r}"):
        build.redirect([(use, restored) for use in uses])
        for user in dict(uses):
            if new is not x and user.op is ops.Transpose and user.attrs["perm"] == perm:
                build.redirect([(use, old) for use in user.output.uses])

    order = [axes[axis] for axis in perm]

    def change(array: Any) -> Any:
        return from_old(array.transpose(order)).transpose(ops.inverse(order))

    graph.info.input_changes += ((name, change),)
    graph.info.note(f"input {name!r} now takes {meaning}")
