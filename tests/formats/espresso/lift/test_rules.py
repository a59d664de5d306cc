"""Each layer and code against NumPy, through the real runtimes."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import nnconv
from tests.support.espresso_files import Net
from tests.support.runtimes import assert_close, run_converted

rng = np.random.default_rng(0)
X, Y = rng.uniform(-3, 3, (2, 1, 4, 6, 8)).astype("f")
P, M = np.abs(X) / 3.5 + 0.05, X[0, 0]
INPUTS = {"x": X, "y": Y, "p": P, "big": P + 1, "m": M, "r": np.round(X), "v": X[:, :, :1, :1]}
INPUTS["ids"] = np.array([[3], [0], [2]], "f")
erf = np.vectorize(math.erf)
W, B, FC = rng.normal(size=(6, 2, 3, 2)), rng.normal(size=6), rng.normal(size=(6, 4))
Q, G = rng.integers(0, 127, (6, 4)), rng.normal(size=(4, 4))
CASES = {}


def case(name, kind, bottom, expected, **keys):
    """An array among the keys becomes a blob of its type, or of float32 if that is float64."""
    CASES[name] = kind, bottom, expected if isinstance(expected, list) else [expected], keys


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def windows(x, kernel, strides, pads, fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    return sliding_window_view(padded, kernel, (2, 3))[:, :, :: strides[0], :: strides[1]]


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01)


for mode, y in {
    0: np.maximum(X, 0),
    1: np.tanh(X),
    3: sigmoid(X),
    10: np.log1p(np.exp(X)),
    12: X / (1 + abs(X)),
    16: 1.050701 * np.where(X > 0, X, 1.673263 * np.expm1(X)),
    19: X / 2 * (1 + erf(X / 2**0.5)),
    20: erf(X),
    21: X / 2 * (1 + np.tanh(0.7978846 * (X + 0.044715 * X**3))),
    22: X * sigmoid(1.702 * X),
    23: X >= 0,
    25: X * sigmoid(X),
    26: X * np.clip(X + 3, 0, 6) / 6,
}.items():
    case(f"activation{mode}", "activation", "x", y, mode=mode)
for mode, y in {
    2: np.where(X > 0, X, 0.3 * X),
    8: np.where(X > 0, X, 0.3 * np.expm1(X)),
    9: X * (X > 0.3),
    13: np.maximum(X, 0.3),
    24: np.minimum(X, 0.3),
}.items():
    case(f"activation{mode}", "activation", "x", y, mode=mode, alpha=0.3)
for mode, y in {5: 0.3 * np.tanh(X / 2), 6: 0.3 * X + 0.5, 7: np.clip(0.3 * X + 0.5, 0, 1)}.items():
    case(f"activation{mode}", "activation", "x", y, mode=mode, alpha=0.3, beta=0.5)

UNARY = {10: np.reciprocal, 11: np.sqrt, 12: lambda x: x**-0.5, 26: np.log, 27: np.exp, 35: np.exp2}
UNARY |= {114: np.cos, 115: np.sin, 121: np.tan, 122: np.cosh, 123: np.sinh, 124: np.tanh}
UNARY |= {125: np.arccos, 126: np.arcsin, 127: np.arctan, 129: np.arcsinh, 130: np.arctanh}
for code, f in UNARY.items():
    case(f"unary{code}", "elementwise", "p", f(P), operation=code, alpha=1, beta=0)
for code, f in {24: np.abs, 37: np.round, 38: np.sign, 117: np.floor, 118: np.ceil}.items():
    case(f"unary{code}", "elementwise", "x", f(X), operation=code)
for code, y in {0: P + 0.3, 1: P * 0.3, 2: P + 0.3, 3: P * 0.3, 13: P**0.3}.items():
    case(f"scalar{code}", "elementwise", "p", y, operation=code, alpha=0.3)
BINARY = {0: np.add, 1: np.multiply, 13: np.power, 22: np.minimum, 23: np.maximum, 33: np.subtract}
for code, f in (BINARY | {36: np.mod, 102: np.divide, 1021: np.floor_divide}).items():
    case(f"binary{code}", "elementwise", "big,y", f(P + 1, Y), operation=code)
COMPARISONS = {100: np.equal, 103: np.less, 104: np.less_equal, 105: np.greater}
for code, f in (COMPARISONS | {106: np.greater_equal, 107: np.not_equal}).items():
    INPUTS["s"] = np.round(Y)
    case(f"compare{code}", "elementwise", "r,s", f(np.round(X), np.round(Y)), operation=code)
case("acosh", "elementwise", "big", np.arccosh(P + 1), operation=128)
case("threshold", "elementwise", "x", np.maximum(X, -1), operation=25, alpha=-1)
case("clip", "elementwise", "x", np.clip(X, -1, 2), operation=119, alpha=-1, beta=2)
case("eps", "elementwise", "p", (P + 0.1) ** -0.5, operation=12, eps=0.1)
case("select", "elementwise", "r,x,y", np.where(np.round(X), X, Y), operation=101)
case("sum", "elementwise", "x,y,v", (X + Y + INPUTS["v"]).clip(0), operation=0, fused_relu=1)

for mode, f in {0: np.sum, 1: np.mean, 2: np.prod, 9: np.max, 10: np.min}.items():
    case(f"reduce{mode}", "reduce", "x", f(X, 1, keepdims=True), mode=mode, axis_mode=4)
for mode, y in {
    4: (X**2).sum(3),
    5: np.linalg.norm(X, axis=3),
    8: abs(X).sum(3),
    11: X.argmax(3),
    12: X.argmin(3),
}.items():
    case(f"reduce{mode}", "reduce", "x", y[..., None], mode=mode, nd_mode=True, nd_axis=-1)
case("reduce_plane", "reduce", "x", X.mean((2, 3), keepdims=True), mode=1, axis_mode=3)
case("reduce_width", "reduce", "x", X.argmax(3, keepdims=True), mode=11, axis_mode=1)
case("softmax", "softmax", "x", np.exp(X) / np.exp(X).sum(1, keepdims=True), C=2)
case("softmax_nd", "softmax_nd", "m", np.exp(M) / np.exp(M).sum(1, keepdims=True), nd_axis=-1)

CONV = {"C": 6, "K": 4, "Ny": 3, "Nx": 2, "n_groups": 2, "stride_y": 2, "blob_weights": W}
CONV |= {"has_biases": 1, "blob_biases": np.append(B, np.zeros(18))}
for mode, pads in {0: [(2, 0), (0, 1)], 1: [(0, 1)] * 2, 2: [(0, 0)] * 2, 4: [(1, 0)] * 2}.items():
    cells = windows(X, (3, 2), (2, 1), pads)[0]
    y = np.einsum("gkhwyx,gckyx->gchw", np.stack(np.split(cells, 2)), W.reshape(2, 3, 2, 3, 2))
    y = np.concatenate(y)[None] + B[:, None, None]
    given = {} if mode else {"pad_t": 2, "pad_r": 1}
    case(f"convolution{mode}", "convolution", "x", y, pad_mode=mode, **CONV, **given)
y = np.tanh(np.einsum("nkhw,ck->nchw", X, FC))
POINTWISE = {"C": 6, "K": 4, "Ny": 1, "Nx": 1, "blob_weights": FC}
case("fused_tanh", "convolution", "x", y, fused_tanh=1, **POINTWISE)
case("unused_fill", "convolution", "x", y, fused_tanh=1, pad_fill_mode=2, **POINTWISE)
spread, TAPS = np.zeros((1, 4, 14, 18)), rng.normal(size=(4, 1, 4, 4))
for i, j in np.ndindex(4, 4):
    spread[:, :, i : i + 12 : 2, j : j + 16 : 2] += X * TAPS[:, :, i, j, None]
DECONV = {"C": 4, "K": 4, "n_groups": 4, "Nx": 4, "Ny": 4, "stride_x": 2, "stride_y": 2}
DECONV["blob_weights"] = TAPS
case("deconvolution", "deconvolution", "x", spread[:, :, 1:, :-2], pad_t=1, pad_r=2, **DECONV)
case("deconvolution_same", "deconvolution", "x", spread[:, :, 1:-1, 1:-1], pad_mode=1, **DECONV)
spread, MIXING = np.zeros((1, 3, 14, 18)), rng.normal(size=(4, 3, 3, 3))
for i, j in np.ndindex(3, 3):
    spread[:, :, i : i + 12 : 2, j : j + 16 : 2] += np.einsum("nkhw,kc->nchw", X, MIXING[..., i, j])
spread += B[:3, None, None]
DECONV |= {"C": 3, "n_groups": 1, "Nx": 3, "Ny": 3, "blob_weights": MIXING}
DECONV |= {"has_biases": 1, "blob_biases": B}
case("deconvolution_mixing", "deconvolution", "x", spread[:, :, :13, :17], **DECONV)
case("deconvolution_uneven", "deconvolution", "x", spread[:, :, :12, :16], pad_mode=1, **DECONV)
sizes = {"deconv_out_height": 14, "deconv_out_width": 18}
case("deconvolution_extended", "deconvolution", "x", spread, **DECONV, **sizes)

LOW, HIGH = B - 1, B + 1
for name, (kernel, keys) in {
    "f32": (FC, {"blob_weights": FC}),
    "f16": (FC.astype("e"), {"blob_weights_f16": FC.astype("e")}),
    "u8": ((2 * Q.T * B + LOW).T, {"W_U8": (2 * Q).astype("u1")}),
    "s8": ((-Q.T * B + LOW).T, {"W_S8": -Q.astype("i1")}),
    "ranges": (
        LOW[:, None] + Q * 2 / 255,
        {
            "quantization_lut_weights_blob": Q.astype("u1"),
            "quantization_ranges_blob": np.append(LOW, HIGH),
        },
    ),
}.items():
    keys |= {"per_ch_qscale": B, "per_ch_qbias": LOW} if name in ("u8", "s8") else {}
    y = (kernel @ X[0, :, 0, 0]).reshape(1, 6, 1, 1)
    case(f"inner_product_{name}", "inner_product", "v", y, nB=4, nC=6, **keys)
case("rows", "inner_product", "m", (M @ M.T).clip(0), nB=8, nC=6, blob_weights=M, has_relu=1)
case("tanh", "inner_product", "m", np.tanh(M @ M.T), nB=8, nC=6, blob_weights=M, has_tanh=1)
case("lookup", "inner_product", "ids", FC.T[[3, 0, 2]], nB=4, nC=6, blob_weights=FC, is_lookup=1)
case("matmul", "batch_matmul", "x,y", X @ Y.swapaxes(2, 3), transpose_y=True)

POOL = {"size_x": 3, "size_y": 3, "stride_x": 2, "stride_y": 2}
cells = windows(X, (3, 3), (2, 2), [(0, 1), (0, 1)], np.nan)
case("max_ceil", "pool", "x", np.nanmax(cells, (4, 5)), avg_or_max=1, top_shape_style=2, **POOL)
y = X.reshape(1, 4, 3, 2, 8).max(3)
case("exact_fit", "pool", "x", y, avg_or_max=1, top_shape_style=1, size_y=2, stride_y=2)
POOL["pad_mode"] = 1
case("mean", "pool", "x", np.nansum(cells, (4, 5)) / 9, avg_or_max=0, **POOL)
case("l2_pool", "pool", "x", np.nansum(cells**2, (4, 5)) ** 0.5, avg_or_max=2, **POOL)
POOL["average_count_exclude_padding"] = 1
case("mean_of_real", "pool", "x", np.nanmean(cells, (4, 5)), avg_or_max=0, **POOL)
case("global", "pool", "x", X.mean((2, 3), keepdims=True), avg_or_max=0, is_global=1)
case("pool_rank2", "pool", "m", M.max(keepdims=True), avg_or_max=1, is_global=1)

gamma, beta, mean, _ = G.T[:, :, None, None]
keys = {"C": 4, "training": 1, "training_instancenorm": 1, "training_eps": 0.01}
y = standardized(X, (2, 3)) * gamma + beta
case("instance_norm", "batchnorm", "x", y, blob_batchnorm_params=G, **keys)
y = (X - mean) / HIGH[:4, None, None] ** 2 * gamma + beta
case("batch_norm", "batchnorm", "x", y, C=4, blob_batchnorm_params=np.c_[G[:, :3], HIGH[:4] ** 2])
y = standardized(M, 1) * M[0] + M[1]
case("layer_norm", "instancenorm_1d", "m", y, eps=0.01, wGamma=M[0], wBeta=M[1])
near = np.stack([(X[:, max(c - 1, 0) : c + 2] ** 2).sum(1) for c in range(4)], 1)
case("lrn", "lrn", "x", X / (1 + 0.1 * near) ** 0.75, alpha=0.3, beta=0.75, local_size=3)
case("l2_normalize", "l2_normalize", "v", INPUTS["v"] / np.linalg.norm(INPUTS["v"]))

case("copy", "copy", "x", X)
case("flatten0", "flatten", "x", X.reshape(1, -1, 1, 1), mode=0)
case("flatten1", "flatten", "x", X.transpose(0, 2, 3, 1).reshape(1, -1, 1, 1), mode=1)
case("reshape", "reshape", "x", X.reshape(1, 2, 32, 3), dst_n=0, dst_k=2, dst_h=-1, dst_w=3)
y = X.transpose(0, 2, 3, 1).reshape(1, 32, 3, 2).transpose(0, 3, 1, 2)
case("reshape_channels_last", "reshape", "x", y, mode=1, dst_n=0, dst_k=2, dst_h=-1, dst_w=3)
case("neutral_keys", "copy", "x", X, fused_relu=0, pad_fill_mode=0, n_parallel=1, stride_x=1)
case("get_shape", "get_shape", "x", np.array(X.shape), axis=-1, nd_mode=1)
case("gather", "gather_nd", "m,ids", M[INPUTS["ids"].astype(int)], mode=0, axis=0, batch_dims=0)
case("transpose", "transpose", "x", X.transpose(0, 2, 3, 1), axis_k=1, axis_h=0, axis_w=2)
case("concat", "concat", "x,y", np.concatenate([X, Y], 1))
case("sequence", "sequence_concat", "x,y", np.stack([X, Y]), simple_concat=1)
case("general_concat", "general_concat", "x,y", np.concatenate([X, Y], 2), axis=-2)
case("stack", "stack_nd", "m,m", np.stack([M, M], -1), nd_axis=-1)
case("split", "split_nd", "x", np.split(X, [1], 1), nd_axis=1)
sizes = {"begin_0": 1, "begin_1": 3, "num_splits": 2}
case("split_sizes", "split_nd", "x", np.split(X, [1], 1), nd_axis=1, **sizes)
case("slice", "slice", "x", X[:, 1:], axis=2, start=1, end=99)
keys = {"begin_w": 1, "end_mask_w": True, "stride_w": 2, "begin_h": 2, "end_h": 5, "stride_h": 1}
case("general_slice", "general_slice", "m", M[1::2, 2:5], **keys)
keys = {f"{side}_mask_{axis}": True for side in ("begin", "end") for axis in "wh"}
keys |= {f"stride_{axis}": 1 for axis in "whkn"} | {"begin_k": 1, "end_k": 4}
case("general_slice4", "general_slice", "x", X[:, :, 1:4, 2:7], begin_n=2, end_n=7, **keys)
case("squeeze", "squeeze", "v", X[:, :, 0, 0], size_of_axes=2, axes_0=2, axes_1=3)
case("expand_dims", "expand_dims", "m", M[:, None], size_of_axes=1, axes_0=1)
for mode, name in enumerate(["constant", "reflect", "edge"]):
    y = np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)], name)
    case(f"pad_{name}", "general_padding", "x", y, pad_pad_mode=mode, pad_t=1, pad_r=2)
y = np.pad(X, [(0, 0), (0, 0), (2, 0), (0, 3)], "reflect")
case("fill_reflect", "general_padding", "x", y, pad_pad_mode=0, pad_fill_mode=2, pad_t=2, pad_r=3)
case("zero_pad", "tensor_zero_pad", "x", np.pad(X, [(0, 0), (0, 2), (0, 0), (0, 0)]), pads_3=2)
case("crop", "crop", "x", X[:, :, 1:-2, :-3], t=1, b=2, l=0, r=3)
case("tile", "tile", "x", np.tile(X, (2, 1, 3)), dst_k=2, dst_w=3)
case(
    "nearest", "upsample", "x", X.repeat(2, 2).repeat(3, 3), scaling_factor_y=2, scaling_factor_x=3
)
y = np.apply_along_axis(lambda row: np.interp(np.arange(16) / 2 - 0.25, range(8), row), 3, X)
case("bilinear", "upsample", "x", y, mode=1, is_legacy_mode=0, scaling_factor_x=2)
for name, places, flags, mode in [
    ("legacy", np.arange(16) / 2, {"is_legacy_mode": 1}, 2),
    ("corners", np.linspace(0, 7, 16), {"is_legacy_mode": 0, "align_corners": 1}, 1),
]:
    y = np.apply_along_axis(partial(np.interp, places, range(8)), 3, X)
    case(f"bilinear_{name}", "upsample", "x", y, mode=1, scaling_factor_x=2, **flags)
    sizes = {"target_size_h": 6, "target_size_w": 16, "spatial_scale": 1}
    case(f"resize_{name}", "crop_and_resize", "x", y, grid_sampling_mode=mode, **sizes)
keys = {"mode": 1, "is_legacy_mode": 1, "align_corners": 1, "scaling_factor_x": 3}
case("bilinear_one_cell", "upsample", "v", INPUTS["v"].repeat(3, 3), **keys)
y = np.concatenate([X[:, :, i::2, j::2] for i, j in np.ndindex(2, 2)], 1)
case("space_to_depth", "space_to_depth", "x", y, block_size=2)
y = X.reshape(2, 2, 6, 8).transpose(2, 0, 3, 1).reshape(1, 1, 12, 16)
case("pixel_shuffle", "space_to_depth", "x", y, block_size=2, reverse=1, pixel_shuffle=1)


def net_of(name):
    kind, bottom, expected, keys = CASES[name]
    net = Net(**{name: INPUTS[name].shape for name in bottom.split(",")})
    blobs = {
        key: net.blob(value, "f" if value.dtype == float else value.dtype)
        for key, value in keys.items()
        if isinstance(value, np.ndarray)
    }
    net.add(kind, bottom, [y.shape for y in expected], **keys | blobs)
    return net


@pytest.mark.parametrize("suffix", ["onnx", "param"])
@pytest.mark.parametrize("name", CASES)
def test_layer(name, suffix, tmp_path):
    _, bottom, expected, _ = CASES[name]
    inputs = {name: INPUTS[name] for name in bottom.split(",")}
    report = nnconv.convert(net_of(name).write(tmp_path / "m"), tmp_path / f"out.{suffix}")
    assert_close(run_converted(report, inputs.values()), expected)
