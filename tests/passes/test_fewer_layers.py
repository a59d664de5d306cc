"""What each pass leaves of a few layers, which must also run right in ncnn."""

import numpy as np
import pytest

from nnconv import ops
from nnconv.ops.sampling import Sampling
from tests.passes.graphs import Sketch, assert_runs


def flat(b, x):
    return b.reshape(x, (1, -1))


def decoder(b, x):
    image = b.reshape(b.Tanh(b.dense(flat(b, x), 24)), (1, 2, 3, 4))
    return b.conv(b.move_axis(image, -1, 1))


def over_channels(b, x):
    return b.conv(b.move_axis(b.Tanh(b.dense(b.move_axis(b.conv(x), 1, -1))), -1, 1))


def halves(b, x, stop):
    return b.Mul(b.slice(x, 1, 0, 2), b.slice(x, 1, stop - 2, stop))


CASES = [
    ("fuse-forward", lambda b, x: b.conv(b.norm(x), kernel=3), "Convolution"),
    ("fuse-forward", lambda b, x: b.conv(b.norm(x), 6, 2, group=2), "ConvolutionDepthWise"),
    ("fuse-forward", lambda b, x: b.conv(b.norm(x), pad=(0, 1)), "BatchNorm Convolution"),
    ("fuse-forward", lambda b, x: b.conv(b.Div(x, 255), pad=(0, 1)), "Convolution"),
    ("fuse-forward", lambda b, x: b.conv(b.Sub(1, b.Mul(x, 2))), "Convolution"),
    ("fuse-forward", lambda b, x: b.conv(b.Div(2, x)), "BinaryOp Convolution"),
    ("fuse-forward", lambda b, x: b.conv(b.Sub(x, 1000)), "BinaryOp Convolution"),
    ("fuse-forward", lambda b, x: b.conv(b.Div(x, 65535)), "BinaryOp Convolution"),
    ("fuse-forward", lambda b, x: b.conv(b.Mul(x, 3), op=ops.ConvTranspose), "Deconvolution"),
    (
        "fuse-forward",
        lambda b, x: b.conv(b.norm(x), op=ops.ConvTranspose, stride=2),
        "BatchNorm Deconvolution",
    ),
    ("fuse-forward", lambda b, x: b.dense(flat(b, b.norm(x))), "InnerProduct"),
    (
        "fuse-forward",
        lambda b, x: b.dense(flat(b, b.GlobalPool(b.norm(x), kind="mean"))),
        "Pooling InnerProduct",
    ),
    (
        "fuse-forward",
        lambda b, x: b.dense(flat(b, b.GlobalPool(b.norm(x), kind="max"))),
        "BatchNorm Pooling InnerProduct",
    ),
    ("fuse-transpose", decoder, "InnerProduct TanH Reshape Convolution"),
    ("fuse-transpose", over_channels, "Convolution Convolution TanH Convolution"),
    ("fuse-transpose", lambda b, x: b.MatMul(x, b.move_axis(x, -1, -2)), "Split MatMul"),
    ("fuse", lambda b, x: b.PRelu(b.conv(x), np.full((4, 1, 1), 0.2)), "Convolution"),
    ("fuse", lambda b, x: b.PRelu(b.conv(x), b.weights(4, 1, 1)), "Convolution PReLU"),
    (
        "default",
        lambda b, x: b.Sigmoid(b.conv(b.Relu(b.norm(b.conv(b.GlobalPool(x, kind="max")))))),
        "Pooling InnerProduct InnerProduct Reshape",
    ),
    ("slices", lambda b, x: halves(b, x, 4), "Slice BinaryOp"),
    ("slices", lambda b, x: halves(b, x, 3), "Split Crop Crop BinaryOp"),
    ("sums", lambda b, x: b.Sub(b.Mul(0.2, b.Tanh(x)), b.Div(x, 4)), "Split TanH Eltwise"),
    ("sums", lambda b, x: b.Div(b.Add(b.Tanh(x), x), 2), "Split TanH Eltwise"),
    ("sums", lambda b, x: b.Add(b.Tanh(x), x), "Split TanH BinaryOp"),
    ("prune", lambda b, x: b.Tanh(b.Resize(x, sizes=(4, 5), sampling=Sampling("nearest"))), "TanH"),
]


@pytest.mark.parametrize(("passes", "layers", "remaining"), CASES)
def test_layers_in_ncnn(tmp_path, passes, layers, remaining):
    build, path = Sketch(), tmp_path / "model.param"
    assert_runs(build.finish(layers(build, build.input(1, 4, 4, 5))), passes, path)
    assert [line.split()[0] for line in path.read_text().splitlines()[3:]] == remaining.split()
