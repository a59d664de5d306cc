"""Image layers for a runtime that keeps the channels last.

Each is wrapped in transposes, which the layout pass then cancels.
"""

from __future__ import annotations

from collections.abc import Mapping

from nnconv import ops
from nnconv.formats.backend.lowering import Decomposition, Lowering, Lowerings
from nnconv.formats.backend.nets import LazyNet
from nnconv.ir import Node, Op, Shape, Trait, Type, Value
from nnconv.ops import Builder, Step
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement


def _recorded(*operands: Value, layer: Step, activation: Step | None, shape: Shape) -> Type:
    return Type(operands[0].dtype, shape)


ChannelsLast = Op("ChannelsLast", infer=_recorded, data_operands=1)
"""An image op, perhaps with an activation, on (N, *space, C)."""


def lower_channels_last(
    lowerings: Lowerings, layers: Mapping[Op, Lowering], decompose: Decomposition
) -> None:
    """Declare a target's image layers. Those that it lacks are expanded.

    Each of `layers` is `function(net, tensor, shape, *parameters, **attrs)`, where the tensor and
    the result's shape have their channels last. `decompose` rewrites the cases that they do not
    cover, and sees them channels first and without a fused activation.
    """

    @lowerings.decomposes(Trait.IMAGE, ops.GroupNorm, ops.Activated)
    def channels_last(node: Node, build: Builder) -> Replacement:
        layer, activation = ops.steps_of(node)
        if activation:
            if layer.op is ops.Dense:
                return None
            node = build.emit(layer.op, node.inputs, layer.attrs)[0].producer
        if layer.op not in layers:
            return expand(node, build)
        y = decompose(node, build)
        if activation and isinstance(y, Value):
            return build.emit(activation.op, [y], activation.attrs)
        if y is not None:
            return y
        (x, *parameters), (batch, channels, *space) = node.inputs, node.output.shape
        attrs = {"layer": layer, "activation": activation, "shape": (batch, *space, channels)}
        (y,) = build.emit(ChannelsLast, [build.move_axis(x, 1, -1), *parameters], attrs)
        return build.move_axis(y, -1, 1)

    @lowerings.lowers(ChannelsLast)
    def image_layer(
        net: LazyNet,
        node: Node,
        x: Value,
        *parameters: Value,
        layer: Step,
        activation: Step | None,
        shape: Shape,
    ) -> Value:
        y = layers[layer.op](net, net.tensor(x, x.shape), shape, *parameters, **layer.attrs)
        if activation:
            lowerings.fuse(net, y, activation)
        return y
