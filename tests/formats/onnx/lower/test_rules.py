"""Core ops that few sources bring, lowered to ONNX and compared with NumPy."""

import numpy as np
import pytest

import nnconv
from nnconv import ops
from nnconv.formats.onnx.lower.lowering import TARGET
from nnconv.ir import Graph, ModelInfo, Port, Type
from nnconv.ops.sampling import Sampling
from nnconv.sizes import free
from tests.support.onnx_models import weights
from tests.support.runtimes import assert_close, run_onnx


@pytest.fixture
def run(tmp_path):
    def run(make, x, is_free=False):
        """The result of `make(build, x)`, and the kinds of node that it took."""
        import onnx

        graph = Graph(ModelInfo("made", "keras"), TARGET)
        shape = x.shape[:2] + tuple(free(f"s{i}") for i in range(2, x.ndim)) if is_free else x.shape
        y = make(ops.Builder(graph), graph.add_input(Port("x", "x"), Type(x.dtype, shape)))
        graph.set_outputs([y], [Port("y", "y")])
        report = nnconv.save(graph, tmp_path / "out.onnx")
        onnx.checker.check_model(report.files[0], full_check=True)
        return run_onnx(report.files[0], {"x": x}, ["y"])[0], report.layer_counts

    return run


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_pad(run, mode, is_free):
    x, pads = weights(1, 2, 4, 5), ((0, 0), (3, 0), (2, 3), (0, 1))
    y, _ = run(lambda build, x: build.Pad(x, pads=pads, mode=mode), x, is_free)
    np.testing.assert_array_equal(y, np.pad(x, pads, mode))


@pytest.mark.parametrize("sizes", [(12, 14), (9, 5), (1, 21), (4, 10)])
@pytest.mark.parametrize(
    "sampling",
    [
        Sampling("nearest", "tf_half_pixel_for_nn", "floor"),
        Sampling("nearest", "asymmetric", "floor"),
        Sampling("nearest", "align_corners"),
        Sampling("linear"),
        Sampling("linear", "asymmetric"),
        Sampling("linear", "align_corners"),
        Sampling("linear", antialias=True, exclude_outside=True),
        Sampling("cubic"),
        Sampling("cubic", cubic_a=-0.5, exclude_outside=True, table_steps=1024),
    ],
)
def test_resize(run, sampling, sizes):
    x = weights(2, 3, 6, 7)
    y, kinds = run(lambda build, x: build.Resize(x, sizes=sizes, sampling=sampling), x)
    assert_close([y], [sampling.matrix(6, sizes[0]) @ x @ sampling.matrix(7, sizes[1]).T])
    assert sizes != (12, 14) or "Resize" in kinds


@pytest.mark.parametrize("pads", ["same_upper", "same_lower"])
@pytest.mark.parametrize(("strides", "dilations"), [((2, 2), (2, 1)), ((5, 4), (1, 1))])
@pytest.mark.parametrize("kind", ["Conv", "MaxPool", "AveragePool"])
def test_same_windows_agree_with_fixed_padding(run, kind, strides, dilations, pads):
    def make(build, x):
        extents = ops.extents((3, 3), dilations)
        padding = ops.same_padding(x.shape[2:], extents, strides, pads == "same_upper")
        window = {"strides": strides, "dilations": dilations, "pads": padding}
        if kind == "Conv":
            return build.Conv(x, weights(3, 2, 3, 3), weights(3), **window)
        return getattr(build, kind)(x, kernel=(3, 3), **window)

    for x in (weights(1, 2, 10, 12), weights(1, 2, 11, 9)):
        assert_close([run(make, x, is_free=True)[0]], [run(make, x)[0]])


def test_atan2(run):
    numbers = np.array([-2, -0.0, 0, 3], np.float32)
    y, _ = run(lambda build, x: build.Atan2(x, numbers), numbers[:, None])
    assert_close([y], [np.arctan2(numbers[:, None], numbers)])


def test_range_of_a_free_size(run):
    y, _ = run(lambda b, x: b.CumSum(b.arange(x.shape[2], x.dtype), axis=0), weights(1, 1, 4), True)
    assert y.tolist() == [0, 1, 3, 6]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "int32", "int64"])
def test_whole_number_types(run, dtype):
    def make(build, x):
        larger = build.Where(build.Greater(x, build.reduce("min", x, [1])), build.Relu(x), x)
        return build.reduce("max", build.Max(larger, build.Floor(x)), [0])

    x = np.array([[0, 1, 0], [0, 0, 5]]).astype(dtype)
    y, _ = run(make, x)
    assert (y.dtype, y.tolist()) == (x.dtype, x.max(0, keepdims=True).tolist())
