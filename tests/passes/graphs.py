"""Small graphs of core ops, and a plain NumPy interpreter for them."""

import numpy as np

import nnconv
from nnconv import formats, ops
from nnconv.ir import FLOAT32, Graph, Origin, Port, Type
from nnconv.ir.verifier import verify
from nnconv.passes.manager.pipeline import run_passes
from nnconv.passes.manager.registry import parse_passes
from tests.support.runtimes import run_converted

SUFFIXES = {"ncnn": ".param", "onnx": ".onnx", "barracuda": ".nn"}


class Sketch(ops.Builder):
    def __init__(self, seed=0, target="ncnn"):
        super().__init__(Graph(target=formats.target(target)))
        self.rng = np.random.default_rng(seed)

    def input(self, *shape):
        name = f"x{len(self.graph.inputs)}"
        port = Port(name, name, shape, tuple(range(len(shape))), has_batch=shape[:1] == (1,))
        return self.graph.add_input(port, Type(FLOAT32, shape))

    def named(self, name):
        self.origins = (Origin(len(self.graph), name, "Layer"),)
        return self

    def weights(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def kernel(self, *shape):
        return self.weights(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)

    def conv(self, x, channels=4, kernel=1, *, op=ops.Conv, group=1, stride=1, pad=(0, 0)):
        rank = x.rank - 2
        weight = self.kernel(channels, x.shape[1] // group, *[kernel] * rank)
        window = {"strides": (stride,) * rank, "dilations": (1,) * rank, "pads": (pad,) * rank}
        return self.emit(op, [x, weight, self.weights(channels)], window | {"group": group})[0]

    def dense(self, x, units=3):
        return self.Dense(x, self.kernel(units, x.shape[-1]), self.weights(units))

    def norm(self, x, axis=1):
        return self.BatchNorm(x, *self.weights(2, x.shape[axis]), axis=axis)

    def pool(self, op, x, kernel):
        ones = (1,) * len(kernel)
        attrs = {
            "kernel": kernel,
            "strides": ones,
            "dilations": ones,
            "pads": ((0, 0),) * len(ones),
        }
        return self.emit(op, [x], attrs)[0]

    def finish(self, *outputs):
        ports = [
            Port(f"y{i}", f"y{i}", y.shape, tuple(range(y.rank)), has_batch=y.shape[:1] == (1,))
            for i, y in enumerate(outputs)
        ]
        self.graph.set_outputs(outputs, ports)
        return self.graph


def kinds(graph):
    ends = (ops.Input, ops.Constant, ops.Output)
    return " ".join(node.op.name for node in graph.sorted() if node.op not in ends)


def feeds_for(graph):
    rng = np.random.default_rng(0)
    return [rng.normal(size=value.shape).astype(np.float32) for value in graph.inputs]


def assert_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, atol=1e-4 * max(1, np.abs(b).max()))


def after(graph, passes, max_rewrites=None):
    """A copy after some passes, each of which must leave it valid and its results the same."""
    feeds = feeds_for(graph)
    expected = interpret(graph, feeds)

    def check(name, changed):
        verify(changed)
        assert_close(interpret(changed, feeds), expected)

    graph = graph.copy()
    run_passes(graph, parse_passes(passes, graph.target.default_passes), max_rewrites, check)
    return graph


def assert_runs(graph, passes, path):
    """After some passes, the real runtime gives the interpreter's results for the original."""
    feeds = feeds_for(graph)
    report = nnconv.save(nnconv.optimize(graph, passes, graph.target.name), path)
    assert_close(run_converted(report, feeds), interpret(graph, feeds))
    return report


def interpret(graph, feeds):
    known = dict(zip(graph.inputs, feeds))
    for node in graph.sorted()[len(feeds) : -1]:
        result = _compute(node.op, [known[value] for value in node.inputs], node.attrs)
        for value, array in zip(node.outputs, result if isinstance(result, list) else [result]):
            assert array.shape == value.shape, node
            known[value] = array
    return [known[value] for value in graph.outputs]


def _compute(op, arrays, attrs):
    if formula := _FORMULAS.get(op, op.fold):
        return formula(*arrays, **attrs)
    build = Sketch()
    operands = [build.input(*array.shape) for array in arrays]
    return interpret(build.finish(op.expand(build, *operands, **attrs)), arrays)


def _windows(x, kernel, pads, fill):
    """(batch, channel, *space, *kernel), at stride 1."""
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, kernel, tuple(range(2, x.ndim)))


def _conv(x, weight, bias, pads, strides, group, **_):
    cells = _windows(x, weight.shape[2:], pads, 0)
    cells = cells[:, :, *[slice(None, None, stride) for stride in strides]]
    axes = [1, *range(x.ndim, cells.ndim)], range(1, weight.ndim)
    pairs = zip(np.split(cells, group, 1), np.split(weight, group))
    y = np.concatenate([np.tensordot(*pair, axes) for pair in pairs], -1)
    return np.moveaxis(y + bias, -1, 1)


def _conv_transpose(x, weight, bias, pads, strides, group, **_):
    space = [(size - 1) * stride + 1 for size, stride in zip(x.shape[2:], strides)]
    spread = np.zeros((*x.shape[:2], *space), x.dtype)
    spread[:, :, *[slice(None, None, stride) for stride in strides]] = x
    rest = [(size - 1 - a, size - 1 - b) for size, (a, b) in zip(weight.shape[2:], pads)]
    return _conv(spread, np.flip(weight, range(2, x.ndim)), bias, rest, [1] * len(space), group)


def _pool(reduce, x, kernel, pads, count_pads=False, **_):
    cells = _windows(x, kernel, pads, 0 if count_pads else np.nan)
    return reduce(cells, tuple(range(x.ndim, cells.ndim)))


def _softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _activated(*arrays, layer, activation):
    return _compute(activation.op, [_compute(layer.op, arrays, layer.attrs)], activation.attrs)


_FORMULAS = {
    ops.Constant: lambda value: value.numpy(),
    ops.Identity: lambda x: x,
    ops.Fanout: lambda x, count: [x] * count,
    ops.Reshape: lambda x, shape: x.reshape(shape),
    ops.Transpose: lambda x, perm: x.transpose(perm),
    ops.Concat: lambda *parts, axis: np.concatenate(parts, axis),
    ops.Split: lambda x, axis, sizes: np.split(x, np.cumsum(sizes)[:-1], axis),
    ops.Slice: lambda x, spans: x[np.ix_(*[range(*span) for span in spans])],
    ops.BatchNorm: lambda x, k, b, axis: np.moveaxis(np.moveaxis(x, axis, -1) * k + b, -1, axis),
    ops.Dense: lambda x, weight, bias: x @ weight.T + bias,
    ops.Conv: _conv,
    ops.ConvTranspose: _conv_transpose,
    ops.MaxPool: lambda x, **attrs: _pool(np.nanmax, x, **attrs),
    ops.AveragePool: lambda x, **attrs: _pool(np.nanmean, x, **attrs),
    ops.GlobalPool: lambda x, kind: getattr(x, kind)(tuple(range(2, x.ndim)), keepdims=True),
    ops.Softmax: _softmax,
    ops.Sigmoid: lambda x: (1 + np.tanh(x / 2)) / 2,
    ops.Activated: _activated,
}
