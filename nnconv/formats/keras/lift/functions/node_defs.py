"""TensorFlow's raw ops, as TensorFlowOpLayer stores them, as calls of its functions."""

from __future__ import annotations

import re
from binascii import a2b_base64
from collections.abc import Mapping, Sequence
from typing import Any

from nnconv.ir import Value

# The ops whose function is not just their name in snake case.
_NAMES = {
    **{op: f"reduce_{op.lower()}" for op in ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All")},
    **{op: op.lower() for op in ("RealDiv", "FloorMod", "ArgMax", "ArgMin", "TruncateMod")},
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), "matmul"),
    **dict.fromkeys(("Pad", "PadV2", "MirrorPad"), "pad"),
    **{op: op.lower() for op in ("Conv2D", "Conv3D", "Log1p", "Expm1", "Atan2", "Relu6")},
    "EuclideanNorm": "reduce_euclidean_norm",
    "ResizeArea": "compat.v1.image.resize_area",
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "MulNoNan": "multiply_no_nan",
    "Neg": "negative",
    "Inv": "reciprocal",
    "ConcatV2": "concat",
    "Pack": "stack",
    "Unpack": "unstack",
    "SplitV": "split",
    "ReverseV2": "reverse",
    "GatherV2": "gather",
    "Select": "compat.v1.where",
    "SelectV2": "where",
    "MatrixBandPart": "band_part",
    "DepthwiseConv2dNative": "depthwise_conv2d",
    "MaxPool3D": "max_pool",
    "AvgPool3D": "avg_pool",
    "ResizeBilinear": "compat.v1.image.resize_bilinear",
    "ResizeBicubic": "compat.v1.image.resize_bicubic",
    "ResizeNearestNeighbor": "compat.v1.image.resize_nearest_neighbor",
}
_ATTRIBUTES = {"DstT": "dtype", "adj_x": "adjoint_a", "adj_y": "adjoint_b"}
_NO_EFFECT = {
    "N",
    "SrcT",
    "index_type",
    "use_cudnn_on_gpu",
    "incompatible_shape_error",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
}


def _attribute(entry: Mapping[str, Any]) -> Any:
    """From the JSON form of protocol buffers."""
    ((kind, value),) = entry.items()
    if kind == "list":
        return [_attribute({of: item}) for of, items in value.items() for item in items] or None
    if kind == "s":
        return a2b_base64(value).decode()
    if kind == "type":
        return value.removeprefix("DT_").lower()
    return {"i": int, "f": float}.get(kind, lambda value: value)(value)


def as_call(
    node_def: Mapping[str, Any], constants: Mapping[str, Any], inputs: Sequence[Value]
) -> tuple[str, list[Any], dict[str, Any]]:
    """(name, args, kwargs). `constants` are the operands that are not tensors, by position."""
    op, args = node_def["op"], list[Any](inputs)
    for position in sorted(constants, key=int):
        args.insert(int(position), constants[position])
    attrs = {
        key: _attribute(entry)
        for key, entry in node_def.get("attr", {}).items()
        if not key.startswith("_")
    }
    kwargs = {
        _ATTRIBUTES.get(key, key): value
        for key, value in attrs.items()
        if key not in _NO_EFFECT and not re.fullmatch(r"T[a-zA-Z_]*|Index", key)
    }
    if op in ("Pack", "AddN", "IdentityN"):
        args = [args]
    elif op == "ConcatV2":
        args = [args[:-1], args[-1]]
    elif op == "Split":
        args = [args[1], kwargs.pop("num_split"), args[0]]
    elif op == "SplitV":
        del kwargs["num_split"]
    elif op in ("GatherV2", "PadV2"):
        kwargs["axis" if op == "GatherV2" else "constant_values"] = args.pop()
    elif op == "Einsum":
        args.insert(0, kwargs.pop("equation"))
    elif op in ("OneHot", "Fill", "Range"):
        kwargs["dtype"] = attrs.get("T") or attrs.get("Tidx")
    name = _NAMES.get(op) or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", op).lower()
    return f"tf.{name}", args, kwargs
