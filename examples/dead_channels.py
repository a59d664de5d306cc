"""--plugin dead_channels.py --passes default,dead-channels"""

import numpy as np

import nnconv
from nnconv import ops

KEEP_ZERO = (ops.Relu, ops.LeakyRelu, ops.Swish, ops.HardSwish, ops.Tanh, ops.MaxPool)


def is_plain_conv(node):
    op, attrs = ops.steps_of(node)[0]
    return op is ops.Conv and attrs["group"] == 1 and all(x.const for x in node.inputs[1:])


def keeps_zero(op, attrs):
    return op in KEEP_ZERO or (op is ops.Clip and attrs["low"] <= 0 <= attrs["high"])


@nnconv.register_pass("dead-channels")
def dead_channels(graph, *, threshold: float = 0.0):
    """Drop the channels between two convolutions that are always zero, or never read."""

    @nnconv.rule(ops.Conv, ops.Activated)
    def narrow(second, build):
        y, between = second.inputs[0], []
        while y.has_one_use and keeps_zero(y.op, y.producer.attrs):
            between.append(y.producer)
            y = y.producer.inputs[0]
        first = y.producer
        if not (y.has_one_use and is_plain_conv(first) and is_plain_conv(second)):
            return None
        w, b, v = (x.const.numpy() for x in (*first.inputs[1:], second.inputs[1]))
        live = np.abs(v).swapaxes(0, 1).reshape(len(w), -1).max(axis=1) > threshold
        activation = ops.steps_of(first)[1]
        if activation is None or keeps_zero(*activation):
            live &= np.maximum(np.abs(w).reshape(len(w), -1).max(axis=1), np.abs(b)) > threshold
        if live.all() or not live.any():
            return None
        y = build.like(first, first.inputs[0], w[live], b[live])
        for node in reversed(between):
            y = build.like(node, y)
        return build.like(second, y, v[:, live], second.inputs[2])

    nnconv.apply_rules(graph, [narrow])
