"""`pool-reshape`: tidies the vectors that follow a global pool."""

from __future__ import annotations

from nnconv import Builder, Node, Value, ops, register_rules, rule


@rule(ops.MaxPool, ops.AveragePool)
def whole_image_pool(pool: Node, build: Builder) -> Value | None:
    (x,) = pool.inputs
    if pool.attrs["kernel"] != x.shape[2:] or not ops.is_unpadded(pool):
        return None
    return build.GlobalPool(x, kind="max" if pool.op is ops.MaxPool else "mean")


@rule(ops.Reduce)
def spatial_reduction(reduce: Node, build: Builder) -> Value | None:
    (x,) = reduce.inputs
    kind, axes = reduce.attrs["kind"], reduce.attrs["axes"]
    if kind in ("mean", "max") and x.dtype.kind == "f" and x.shape[0] == 1 and 3 <= x.rank <= 5:
        return build.GlobalPool(x, kind=kind) if sorted(axes) == [*range(2, x.rank)] else None
    return None


@rule(ops.Reshape)
def reshape_of_pool(reshape: Node, build: Builder) -> Value | None:
    """Reshapes after a global pool become one, or none if they restore its shape."""
    (x,) = reshape.inputs
    if x.op is not ops.Reshape or x.producer.inputs[0].op is not ops.GlobalPool:
        return None
    return build.reshape(x.producer.inputs[0], reshape.output.shape)


@rule(ops.Conv)
def single_cell_conv(conv: Node, build: Builder) -> Value | None:
    """A 1x1 convolution of a 1x1 image is a Dense, which needs no image around it."""
    x, weight, bias = conv.inputs
    if {*x.shape[2:], *weight.shape[2:], conv.attrs["group"]} != {1} or not ops.is_unpadded(conv):
        return None
    y = build.Dense(build.reshape(x, x.shape[:2]), build.reshape(weight, weight.shape[:2]), bias)
    return build.reshape(y, conv.output.shape)


register_rules(
    "pool-reshape",
    "Recognise global pools, and drop the reshapes and 1x1 images after them.",
    whole_image_pool,
    spatial_reduction,
    reshape_of_pool,
    single_cell_conv,
)
