"""Convolution and InnerProduct on integers: which layers can run so, and their arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.file.storage import Weight
from nnconv.formats.ncnn.file.vocabulary import FEATURE_MASK
from nnconv.formats.ncnn.lower.half_layers import NO_HALF_ARITHMETIC
from nnconv.formats.ncnn.lower.net import Net, weight_of
from nnconv.ir import FLOAT32, Int8Support, Node, Type, Value
from nnconv.ops.windows import kernel_of
from nnconv.rewrite.walks import reachable
from nnconv.sizes import is_fixed
from nnconv.tensor import LARGEST_HALF, Strided

INT8_TERM = {8: 2}
_INT8 = np.dtype(np.int8)
_MIN_CHANNELS = 8
"""The integer kernels take this many input channels at a time."""


def _has_kernel(layer: Node) -> bool:
    (op, attrs), x = ops.steps_of(layer)[0], layer.inputs[0]
    if op is not ops.Conv:
        return op in (ops.Dense, ops.Gemm)
    extents = ops.extents(kernel_of(layer.inputs[1]), attrs["dilations"])
    is_sparse = any(extent < stride for extent, stride in zip(extents, attrs["strides"]))
    is_padded_apart = is_sparse and isinstance(attrs["pads"], str)
    return x.rank == 4 and x.shape[0] == 1 and attrs["group"] == 1 and not is_padded_apart


def _gains(layer: Node) -> bool:
    inputs = layer.inputs[1].shape[1]
    return _has_kernel(layer) and is_fixed(inputs) and inputs >= _MIN_CHANNELS


def _is_symmetric(value: Value, op: object, axis: int | None) -> bool:
    """Whether that op gives it, in int8, with one scale or else with scales along the axis."""
    if value.op is not op:
        return False
    _, scale, zero = value.producer.inputs
    if scale.const is None or zero.const is None or zero.dtype != _INT8:
        return False
    is_along = scale.shape == (1,) or value.producer.attrs["axis"] == axis
    return is_along and not zero.const.numpy().any() and bool((scale.const.numpy() > 0).all())


def _fits(layer: Node) -> bool:
    if len(layer.inputs) != 3 or layer.inputs[0].op is not ops.Dequantize or not _has_kernel(layer):
        return False
    x, weight, bias = layer.inputs
    if not (_is_symmetric(x, ops.Dequantize, None) and _is_symmetric(weight, ops.Dequantize, 0)):
        return False
    steps, integers = x.producer.inputs[0], weight.producer.inputs[0]
    axis = 1 if ops.steps_of(layer)[0].op is ops.Conv else x.rank - 1
    is_constant = integers.const is not None and bias.const is not None
    return is_constant and _is_symmetric(steps, ops.Quantize, axis) and steps.has_one_use


SUPPORT = Int8Support(_gains, channel_scales=True, holds=_fits)


def is_int8_layer(layer: Node) -> bool:
    """ncnn has no float form of a quantised operand, so all that share one must run on integers."""
    if not _fits(layer):
        return False
    sharing = reachable(
        [layer], lambda own: [u for x in own.inputs[:2] for u in x.users if _fits(own)]
    )
    return all(map(_fits, sharing))


def serves_int8_layers(node: Node) -> bool:
    """For a Quantize or Dequantize."""
    readers = list(node.output.users)
    if node.op is ops.Quantize:
        return all(user.op is ops.Dequantize and serves_int8_layers(user) for user in readers)
    return all(map(is_int8_layer, readers))


def _scales(value: Value) -> Any:
    tensor = value.producer.inputs[1].const
    assert tensor is not None
    return tensor.numpy()


def _array(numbers: Any) -> Weight:
    return Weight(Strided(np.asarray(numbers, FLOAT32)))


def int8_arrays(x: Value, weight: Value, bias: Value) -> list[Weight]:
    """ncnn's scales are multipliers, and it divides its sums by the product of these two."""
    integers, step = weight.producer.inputs[0].const, _scales(x.producer.inputs[0]).max()
    assert integers is not None
    scales = np.resize(_scales(weight), integers.shape[0]) * (_scales(x) / step)
    return [Weight(integers, tagged=True), weight_of(bias), _array(1 / scales), _array([1 / step])]


def dense_input(x: Value) -> tuple[Value, Any]:
    """The float value, and factors for it, if any: InnerProduct quantises with one scale."""
    steps = x.producer.inputs[0]
    scales = _scales(steps)
    return steps.producer.inputs[0], scales.max() / scales if len(scales) > 1 else None


def quantised_image(net: Net, x: Value) -> Value:
    """A Convolution quantises a float blob itself, but only with one scale."""
    steps = x.producer.inputs[0]
    source, multipliers = steps.producer.inputs[0], 1 / _scales(steps)
    if len(multipliers) == 1:
        return net.blob(source, source.shape[1:])
    if net.held(steps) is None:
        params = {0: len(multipliers)}
        if multipliers.max() > LARGEST_HALF:
            params[FEATURE_MASK] = NO_HALF_ARITHMETIC
        image = net.blob(source, source.shape[1:])
        blob = net.layer("Quantize", [image], None, params, [_array(multipliers)])
        blob.type = Type(_INT8, blob.shape)
        net.bind(steps, blob)
    return net.blob(steps)
