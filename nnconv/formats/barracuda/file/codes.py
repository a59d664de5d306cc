"""Barracuda's numbers for layers and activations."""

from __future__ import annotations

from functools import cache

from nnconv.ir import Op


def _numbered(runs: dict[int, str]) -> dict[str, int]:
    return {
        name: code for first, run in runs.items() for code, name in enumerate(run.split(), first)
    }


LAYERS = _numbered(
    {
        0: "Nop Dense MatMul Dense3",
        20: "Conv2D DepthwiseConv2D Conv2DTrans Upsample2D",
        25: "MaxPool2D AvgPool2D GlobalMaxPool2D GlobalAvgPool2D Border2D Conv3D",
        32: "Conv3DTrans Upsample3D",
        35: "MaxPool3D AvgPool3D GlobalMaxPool3D GlobalAvgPool3D Border3D",
        50: "Activation ScaleBias Normalization LRN",
        60: "Dropout",
        64: "RandomNormal RandomUniform Multinomial OneHot TopKIndices TopKValues NonZero Range",
        72: "RoiAlign",
        100: "Add Sub Mul Div Pow",
        110: "Min Max Mean",
        120: "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin",
        127: "ReduceProd ReduceSum ReduceSumSquare",
        140: "Greater GreaterEqual Less LessEqual Equal Or And Not Xor Where Sign",
        159: "Pad Pad2DReflect Pad2DSymmetric Pad2DEdge ArgMax ArgMin",
        199: "ConstantOfShape Flatten Reshape Transpose Squeeze Unsqueeze Gather DepthToSpace",
        207: "SpaceToDepth Expand Resample2D Concat StridedSlice Tile Shape NonMaxSuppression LSTM",
        216: "ScatterND",
        255: "Load",
    }
)
ACTIVATIONS = _numbered(
    {
        0: "None Relu Softmax Tanh Sigmoid Elu Relu6 LeakyRelu Selu Swish LogSoftmax Softplus",
        12: "Softsign PRelu",
        20: "Hardmax HardSigmoid",
        100: "Abs Neg Ceil Clip Floor Round",
        110: "Reciprocal Sqrt Pow Exp Log",
        200: "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Erf",
    }
)

REDUCTIONS = {name for name, code in LAYERS.items() if 120 <= code < 140}
PAD_LAYERS = {"constant": "Border2D", "reflect": "Pad2DReflect", "edge": "Pad2DEdge"}
PAD_LAYERS["symmetric"] = "Pad2DSymmetric"

LONG_AXES = (2, 5, 6, 7)
"""Where N, H, W and C lie among the eight axes that versions after 16 number."""


@cache
def layer_op(kind: str) -> Op:
    return Op(kind, "barracuda")


def has_short_axis(kind: str, version: int) -> bool:
    """Whether a layer's axis counts N, H, W, C as 0 to 3."""
    return version == 16 and (kind in ("Concat", "Gather") or kind in REDUCTIONS)
