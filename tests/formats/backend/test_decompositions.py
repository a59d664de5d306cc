"""Each decomposition computes what onnxruntime does for the layer itself."""

import numpy as np
import pytest

import nnconv
from nnconv import ops
from nnconv.formats.backend import decompositions, windows
from nnconv.formats.onnx.lower.lowering import TARGET
from nnconv.ir import Graph, ModelInfo, Port, Type
from tests.support.onnx_models import weights
from tests.support.runtimes import assert_close, run_onnx

IMAGE, ROW, VOLUME = (2, 4, 7, 8), (2, 4, 9), (1, 2, 5, 6, 7)


def run(make, x, path):
    graph = Graph(ModelInfo("made", "keras"), TARGET)
    y = make(ops.Builder(graph), graph.add_input(Port("x", "x"), Type(x.dtype, x.shape)))
    graph.set_outputs([y], [Port("y", "y")])
    return run_onnx(nnconv.save(graph, path).files[0], {"x": x}, ["y"])[0]


def window(x, **changes):
    axes = x.rank - 2
    return {
        "strides": (2, 1, 3)[:axes],
        "dilations": (1,) * axes,
        "pads": ((1, 2),) * axes,
    } | changes


def conv(op, outputs, group, **changes):
    def make(build, x):
        kernel = weights(outputs, x.shape[1] // group, *[3] * (x.rank - 2))
        attrs = window(x, group=group, **changes)
        return build.emit(op, [x, kernel, weights(outputs)], attrs)[0]

    return make


def pool(op, gap=1, **changes):
    def make(build, x):
        axes = x.rank - 2
        attrs = window(x, kernel=(3,) * axes, dilations=(gap,) * axes, **changes)
        return build.emit(op, [x], attrs)[0]

    return make


@pytest.mark.parametrize(
    ("decompose", "shape", "layer"),
    [
        (windows.pads_apart, IMAGE, conv(ops.Conv, 3, 1)),
        (windows.pads_apart, IMAGE, conv(ops.Conv, 3, 1, pads="same_lower", strides=(2, 2))),
        (windows.pads_apart, IMAGE, pool(ops.MaxPool, pads="same_upper", strides=(2, 2))),
        (windows.pads_apart, VOLUME, pool(ops.AveragePool)),
        (windows.pool_by_taps, VOLUME, pool(ops.MaxPool, 2)),
        (windows.pool_by_taps, IMAGE, pool(ops.AveragePool, 2)),
        (windows.pool_by_taps, ROW, pool(ops.AveragePool, 2, count_pads=True)),
        (windows.groups_apart, IMAGE, conv(ops.ConvTranspose, 6, 2)),
        (windows.multiplied_depthwise, IMAGE, conv(ops.Conv, 12, 4)),
        (windows.with_unit_strides, VOLUME, conv(ops.ConvTranspose, 3, 1)),
        (windows.as_2d, ROW, conv(ops.Conv, 3, 1)),
        (windows.as_2d, ROW, pool(ops.MaxPool)),
    ],
)
def test_windows(decompose, shape, layer, tmp_path):
    x = weights(*shape)
    expected = run(layer, x, tmp_path / "whole.onnx")
    found = run(lambda b, y: decompose(layer(b, y).producer, b), x, tmp_path / "parts.onnx")
    assert_close(found, expected)


@pytest.mark.parametrize("pad", [decompositions.pad_by_slices, decompositions.pad_by_gather])
@pytest.mark.parametrize("mode", ["wrap", "reflect", "symmetric"])
@pytest.mark.parametrize("pads", [(0, 2), (3, 0), (4, 4)])
def test_padding_by_copies(pad, mode, pads, tmp_path):
    x = weights(2, 5, 3)
    found = run(lambda build, y: pad(build, y, 1, pads, mode), x, tmp_path / "out.onnx")
    np.testing.assert_array_equal(found, np.pad(x, [(0, 0), pads, (0, 0)], mode))
