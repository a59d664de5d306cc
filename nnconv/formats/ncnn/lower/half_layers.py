"""What ncnn does in float16 on phones, and the feature masks that stop it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnconv.formats.ncnn.file.vocabulary import FEATURE_MASK

NO_HALF_ARITHMETIC, NO_HALF_STORAGE, NO_BFLOAT16, NO_VULKAN, NO_WINOGRAD = 1, 2, 4, 16, 64
FLOAT32_MASK = NO_HALF_ARITHMETIC | NO_HALF_STORAGE | NO_BFLOAT16 | NO_VULKAN

_HALF_LAYERS = """BatchNorm BinaryOp Clip Concat Convolution Convolution1D ConvolutionDepthWise Crop
Deconvolution DeconvolutionDepthWise ELU Eltwise Erf Flatten GELU GRU Gemm GroupNorm HardSigmoid
HardSwish InnerProduct InstanceNorm Interp LSTM LayerNorm MatMul Mish MultiHeadAttention Noop PReLU
Padding PixelShuffle Pooling RMSNorm RNN ReLU Reshape RotaryEmbed SDPA SELU ShuffleChannel Sigmoid
Slice Softmax Split Swish TanH UnaryOp"""
HALF_LAYERS = frozenset(_HALF_LAYERS.split())
"""Those that take and give float16 on ARM. ncnn widens blobs for the others."""


def mask_of(params: Mapping[int, Any]) -> int:
    mask = params.get(FEATURE_MASK)
    return mask if type(mask) is int else 0
