"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.formats.onnx.lift.rules.unpooling import indices_of_maxima
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder, Padding, Pads, Steps
from nnconv.ops.define import require
from nnconv.ops.library import windows
from nnconv.sizes import at_most, fixed, is_fixed, static


def _require_floats(x: Value) -> None:
    require(x.dtype.kind not in "biu", "it works on integers")


def _or_ones(steps: Steps, x: Value) -> Steps:
    return steps or (1,) * (x.rank - 2)


def _pairs(pads: Sequence[int], x: Value) -> Pads:
    rank = x.rank - 2
    return tuple(zip(pads[:rank], pads[rank:], strict=True)) if pads else ((0, 0),) * rank


def _padding(x: Value, extents: Steps, strides: Steps, auto_pad: str, pads: Steps) -> Padding:
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        return ops.same_padding(x.shape[2:], extents, strides, auto_pad == "SAME_UPPER")
    if auto_pad not in ("", "NOTSET", "VALID") or min(pads, default=0) < 0:
        raise UnsupportedError(f"its padding {auto_pad} {list(pads)} is invalid")
    return _pairs(() if auto_pad == "VALID" else pads, x)


def _is_cropped(x: Value, extents: Steps, strides: Steps, auto_pad: str) -> bool:
    """Whether onnxruntime may skip the first cells, where others pad by nothing."""
    slack = 1 if auto_pad == "SAME_LOWER" else 0
    return any(
        (remainder if is_fixed(remainder := (size - 1) % stride) else stride - 1) - extent > slack
        for size, extent, stride in zip(x.shape[2:], extents, strides)
    )


@onnx_op("Conv", ignores=("kernel_shape",), takes_quantised_weights=True)
def conv(
    node: OnnxNode,
    build: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Steps = (),
    group: int = 1,
    pads: Steps = (),
    strides: Steps = (),
) -> Value:
    strides, dilations = _or_ones(strides, x), _or_ones(dilations, x)
    _require_floats(x)
    extents = ops.extents(ops.kernel_of(weight), dilations)
    padding = _padding(x, extents, strides, auto_pad, pads)
    if auto_pad.startswith("SAME") and _is_cropped(x, extents, strides, auto_pad):
        raise UnsupportedError(
            f"runtimes disagree on {auto_pad} with a stride above the kernel size"
        )
    bias = bias or build.full(weight.shape[:1], 0, x.dtype)
    return build.Conv(
        x, weight, bias, strides=strides, dilations=dilations, pads=padding, group=group
    )


@onnx_op("ConvTranspose", ignores=("kernel_shape",))
def conv_transpose(
    node: OnnxNode,
    build: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Steps = (),
    group: int = 1,
    output_padding: Steps = (),
    output_shape: Steps = (),
    pads: Steps = (),
    strides: Steps = (),
) -> Value:
    strides, dilations = _or_ones(strides, x), _or_ones(dilations, x)
    _require_floats(x)
    kernel = weight.shape[2:]
    crops = list(_pairs(() if auto_pad == "VALID" else pads, x))
    extents = ops.extents(ops.kernel_of(weight), dilations)
    extras = output_padding or (0,) * len(kernel)
    if auto_pad.startswith("SAME") and any(extras) and not output_shape:
        node.dispute_shape()  # inference adds them to the size that SAME asks for
    for i, (size, extent, stride, extra) in enumerate(zip(x.shape[2:], extents, strides, extras)):
        before, after = crops[i]
        if output_shape or auto_pad.startswith("SAME"):
            full = (size - 1) * stride + extent + extra
            total = fixed(
                full - (output_shape[i - len(kernel)] if output_shape else size * stride),
                "its input size",
            )
            if output_shape and not at_most(size, full - total):
                node.dispute_shape()  # inference stops at a result smaller than the input
            total = total if output_shape else max(total, 0)
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crops[i] = before, after - extra
    weight = windows.outputs_first(build, weight, group)
    bias = bias or build.full(weight.shape[:1], 0, x.dtype)
    return build.ConvTranspose(
        x, weight, bias, strides=strides, dilations=dilations, pads=tuple(crops), group=group
    )


def _drops_a_window(x: Value, extents: Steps, strides: Steps, pads: Pads) -> bool:
    return any(
        is_fixed(size) and (size + sum(pair) - extent) % stride
        for size, extent, stride, pair in zip(x.shape[2:], extents, strides, pads)
    )


@onnx_op("MaxPool", "AveragePool", "LpPool")
def pool(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *,
    kernel_shape: Steps,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Steps = (),
    p: float = 2,
    pads: Steps = (),
    storage_order: int = 0,
    strides: Steps = (),
) -> Value | tuple[Value, Value]:
    if node.op_type != "MaxPool":
        _require_floats(x)
    strides, dilations = _or_ones(strides, x), _or_ones(dilations, x)
    extents = ops.extents(kernel_shape, dilations)
    declared = padding = _padding(x, extents, strides, auto_pad, pads)
    if ceil_mode and not isinstance(declared, str) and not auto_pad.startswith("SAME"):
        padding = windows.rounding_up(x, extents, strides, declared)
        if node.opset < 22 and _drops_a_window(x, extents, strides, padding):
            node.dispute_shape()  # inference counts that window
    if auto_pad not in ("", "NOTSET") and any(pads):
        node.dispute_shape()  # inference adds them
    if auto_pad.startswith("SAME") and extents != tuple(kernel_shape):
        node.dispute_shape()  # onnxruntime pads as if there were no dilation
        node.keep_in_onnx()
    window = {"kernel": kernel_shape, "strides": strides, "dilations": dilations}
    if node.op_type == "MaxPool":
        numbers = build.cast(x, FLOAT32) if node.float32_only else x
        y = build.MaxPool(numbers, pads=padding, **window)
        if not any(node.wanted[1:]):
            return build.cast(y, x.dtype)
        node.keep_in_onnx()
        if storage_order:
            raise UnsupportedError("its indices count column by column")
        if isinstance(padding, str):
            static(x.shape[2:], "the size of an input whose indices it gives")
        assert not isinstance(padding, str)
        indices = indices_of_maxima(build, numbers, y, kernel_shape, strides, dilations, padding)
        return build.cast(y, x.dtype), indices
    if node.op_type == "LpPool":
        mean = build.AveragePool(
            build.Pow(build.Abs(x), p), pads=padding, count_pads=True, **window
        )
        return build.Pow(build.Mul(mean, prod(kernel_shape)), 1 / p)
    return windows.average(build, x, declared, padding, bool(count_include_pad), **window)


@onnx_op("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: OnnxNode, build: Builder, x: Value) -> Value:
    return build.GlobalPool(x, kind="max" if node.op_type == "GlobalMaxPool" else "mean")


@onnx_op("GlobalLpPool")
def global_lp_pool(node: OnnxNode, build: Builder, x: Value, *, p: float = 2) -> Value:
    return build.Pow(build.reduce("sum", build.Pow(build.Abs(x), p), range(2, x.rank)), 1 / p)
