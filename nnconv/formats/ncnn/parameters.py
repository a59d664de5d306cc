"""The names that ncnn's sources give to its numbered parameters."""

from __future__ import annotations

from functools import cache
from typing import Any

from nnconv.errors import EditError, did_you_mean
from nnconv.formats.ncnn.file.layouts import CONVOLUTIONS
from nnconv.formats.ncnn.file.vocabulary import FEATURE_MASK
from nnconv.ir import Graph, Node

# The names count up from 0, and "9=" skips to that number.
_SIZES = "w h c 11=d"
_RECURRENT = "num_output weight_data_size direction"
_POOLING_1D = """pooling_type kernel_w stride_w pad_left global_pooling pad_mode
    avgpool_count_include_pad adaptive_pooling out_w 14=pad_right"""
_POOLING = f"{_POOLING_1D} 11=kernel_h stride_h pad_top 15=pad_bottom 18=out_h"
_YOLO = "num_class num_box confidence_threshold nms_threshold biases"
_NAMES = {
    "ArgMax": "out_max_val topk",
    "BatchNorm": "channels eps",
    "Bias": "bias_data_size",
    "BinaryOp": "op_type with_scalar b",
    "Cast": "type_from type_to",
    "CELU": "alpha",
    "Clip": "min max",
    "Concat": "axis",
    "CopyTo": "woffset hoffset coffset 9=starts 11=axes 13=doffset",
    "Crop": """woffset hoffset coffset outw outh outc woffset2 hoffset2 coffset2 starts ends axes
        13=doffset outd doffset2 19=starts_expr ends_expr axes_expr""",
    "CumulativeSum": "axis",
    "Dequantize": "scale_data_size bias_data_size",
    "DetectionOutput": "num_class nms_threshold nms_top_k keep_top_k confidence_threshold",
    "Dropout": "scale",
    "Eltwise": "op_type coeffs",
    "ELU": "alpha",
    "Embed": "num_output input_dim bias_term weight_data_size 18=int8_scale_term",
    "Exp": "base scale shift",
    "ExpandDims": "3=axes",
    "Flip": "axes",
    "GELU": "fast_gelu",
    "Gemm": """alpha beta transA transB constantA constantB constantC constantM constantN constantK
        constant_broadcast_type_C output_N1M output_elempack output_elemtype output_transpose
        18=int8_scale_term""",
    "GLU": "axis",
    "GridSample": "sample_type padding_mode align_corner permute_fusion",
    "GroupNorm": "group channels eps affine",
    "GRU": f"{_RECURRENT} 8=int8_scale_term",
    "HardSigmoid": "alpha beta",
    "HardSwish": "alpha beta",
    "InnerProduct": """num_output bias_term weight_data_size 8=int8_scale_term activation_type
        activation_params""",
    "InstanceNorm": "channels eps affine",
    "Interp": """resize_type height_scale width_scale output_height output_width
        dynamic_target_size align_corner 9=size_expr""",
    "LayerNorm": "affine_size eps affine",
    "Log": "base scale shift",
    "LRN": "region_type local_size alpha beta bias",
    "LSTM": f"{_RECURRENT} hidden_size 8=int8_scale_term",
    "MatMul": "transB",
    "MemoryData": f"{_SIZES} 21=load_type",
    "MultiHeadAttention": """embed_dim num_heads weight_data_size kdim vdim attn_mask scale
        18=int8_scale_term""",
    "MVN": "normalize_variance across_channels eps",
    "Normalize": "across_spatial channel_shared eps scale_data_size across_channel 9=eps_mode",
    "Padding": "top bottom left right type value per_channel_pad_data_size front behind",
    "Permute": "order_type",
    "PixelShuffle": "upscale_factor mode",
    "Pooling": _POOLING,
    "Pooling1D": _POOLING_1D,
    "Pooling3D": f"{_POOLING} 16=pad_behind 21=kernel_d stride_d pad_front 28=out_d",
    "Power": "power scale shift",
    "PReLU": "num_slope",
    "PriorBox": """min_sizes max_sizes aspect_ratios 7=flip clip image_width image_height
        step_width step_height offset""",
    "Quantize": "scale_data_size",
    "Reduction": "operation reduce_all coeff axes keepdims fixbug0",
    "ReLU": "slope",
    "Reorg": "stride mode",
    "Requantize": """scale_in_data_size scale_out_data_size bias_data_size activation_type
        activation_params""",
    "Reshape": f"{_SIZES} 6=shape_expr",
    "RMSNorm": "affine_size eps affine",
    "RNN": f"{_RECURRENT} 8=int8_scale_term",
    "Scale": "scale_data_size bias_term",
    "SELU": "alpha lambda",
    "Shrink": "bias lambd",
    "ShuffleChannel": "group reverse",
    "Slice": "slices axis indices",
    "Softmax": "axis fixbug0",
    "Squeeze": "squeeze_w squeeze_h squeeze_c axes 11=squeeze_d",
    "Threshold": "threshold",
    "Tile": "axis tiles repeats",
    "UnaryOp": "op_type",
    "YoloDetectionOutput": _YOLO,
    "Yolov3DetectionOutput": f"{_YOLO} mask anchors_scale",
}
_CONVOLUTION_AXES = (
    """num_output kernel_w dilation_w stride_w pad_left bias_term weight_data_size
    9=activation_type activation_params 15=pad_right""",
    "11=kernel_h dilation_h stride_h pad_top 16=pad_bottom",
    "17=pad_behind 21=kernel_d dilation_d stride_d pad_front",
)
_DECONVOLUTION_ENDS = (
    "18=output_pad_right 20=output_w 28=dynamic_weight",
    "18=output_pad_right output_pad_bottom output_w output_h 28=dynamic_weight",
    "18=output_pad_right output_pad_bottom output_pad_behind 25=output_w output_h output_d",
)
_CONVOLUTION_ENDS = (
    "18=pad_value dynamic_weight",
    "8=int8_scale_term 18=pad_value dynamic_weight",
    "18=pad_value",
)


def _convolution_names(kind: str) -> str:
    axes = {"1D": 1, "3D": 3}.get(kind[-2:], 2)
    ends = _DECONVOLUTION_ENDS if kind.startswith("Dec") else _CONVOLUTION_ENDS
    group = "7=group" if "DepthWise" in kind else ""
    return " ".join([*_CONVOLUTION_AXES[:axes], ends[axes - 1], group])


@cache
def parameter_names(kind: str) -> dict[int, str]:
    words = _convolution_names(kind) if kind in CONVOLUTIONS else _NAMES.get(kind, "")
    names, number = {FEATURE_MASK: "featmask"}, -1
    for word in words.split():
        skip, _, name = word.rpartition("=")
        number = int(skip) if skip else number + 1
        names[number] = name
    return names


def parameter_number(layer: Node, name: str) -> int:
    """`name` may also be the number itself."""
    named = {own: number for number, own in parameter_names(layer.op.name).items()}
    numbers = named | {str(number): number for number in range(FEATURE_MASK + 1)}
    if name not in numbers:
        raise EditError(
            f"{layer.name!r} has no parameter {name!r}; ncnn's are named, or numbered from 0 to "
            f"{FEATURE_MASK}.{did_you_mean(name, named)}"
        )
    return numbers[name]


def attributes_of(graph: Graph, node: Node) -> dict[str, Any]:
    """A parameter that the file leaves to its default is None."""
    if node.op.domain != "ncnn":
        return node.attrs
    names, params = parameter_names(node.op.name), node.attrs["params"]
    return {names.get(key, str(key)): params.get(key) for key in sorted({*names, *params})}
