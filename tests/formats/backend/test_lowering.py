"""A new target needs only its own rules. This one has channels last, six axes and integers."""

import numpy as np
import pytest

from nnconv import UnsupportedError, ops
from nnconv.formats.backend import windows
from nnconv.formats.backend.channels_last import lower_channels_last
from nnconv.formats.backend.lowering import Lowerings
from nnconv.formats.backend.nets import LazyNet, same_elements
from nnconv.formats.ncnn.lower.lowering import TARGET
from nnconv.ir import FLOAT32, INT32, Graph, ModelInfo, Op, Origin, Port, Type
from nnconv.passes.general.legalize import legalize

TABLE = Lowerings("Toy")


class Net(LazyNet):
    lowerings, max_rank = TABLE, 6

    def layer(self, kind, inputs, shape, dtype=None):
        dtype = dtype or (inputs[0].dtype if inputs else FLOAT32)
        return self.graph.add(Op(kind, "toy"), inputs, {}, [Type(dtype, shape)]).output

    def _add_constant(self, value, shape):
        return self.layer("Const", [], shape, value.dtype)

    def _add_reshape(self, tensor, shape):
        return self.layer("Reshape", [tensor], shape)


@TABLE.lowers(ops.Add)
def add(net, node, a, b):
    return net.layer("Add", *net.aligned(node))


@TABLE.lowers(ops.Transpose)
def transpose(net, node, x, perm):
    return net.layer("Transpose", [net.tensor(x, x.shape)], node.output.shape)


@TABLE.fuses
def fuse(net, tensor, activation):
    net.graph.update(tensor.producer, attrs={"activation": activation.op.name})


TABLE.lowers(ops.Reshape, ops.Identity)(same_elements)
lower_channels_last(
    TABLE,
    {ops.Conv: lambda net, x, shape, *weights, **attrs: net.layer("Conv", [x], shape)},
    lambda layer, build: windows.as_2d(layer, build) if layer.output.rank == 3 else None,
)


def lowered(make, shape, dtype=FLOAT32):
    core = Graph(ModelInfo("made"), TARGET._replace(ops=TABLE, rules=TABLE.rules))
    y = make(ops.Builder(core), core.add_input(Port("x", "x"), Type(dtype, shape)))
    core.set_outputs([y], [Port("y", "y")])
    legalize(core)
    return Net(Graph(core.info, core.target)).lower(core).sorted()[1:-1]


def convolve(build, x, activation=None):
    ones, x = (1,) * (x.rank - 2), build.move_axis(x, -1, 1)
    operands = [x, np.ones((4, x.shape[1], *ones)), np.ones(4)]
    layer = ops.Step(ops.Conv, {"strides": ones, "dilations": ones, "group": 1})
    layer.attrs["pads"] = windows.no_pads(len(ones))
    if activation:
        layer = ops.Step(ops.Activated, {"layer": layer, "activation": ops.Step(activation, {})})
    return build.move_axis(build.emit(layer.op, operands, layer.attrs)[0], 1, -1)


def test_the_transposes_between_image_layers_cancel():
    layers = lowered(lambda build, x: convolve(build, convolve(build, x, ops.Relu)), (1, 5, 6, 3))
    assert [(x.op.name, x.attrs.get("activation")) for x in layers] == [
        ("Conv", "Relu"),
        ("Conv", None),
    ]
    assert layers[-1].output.shape == (1, 5, 6, 4)


def test_a_row_becomes_an_image_by_reshapes_alone():
    layers = lowered(convolve, (1, 6, 3))
    assert [layer.op.name for layer in layers] == ["Reshape", "Conv", "Reshape"]


@pytest.mark.parametrize("rank", [6, 7])
def test_axes_merge_only_beyond_the_targets_rank(rank):
    layers = lowered(lambda build, x: build.Add(x, x), (2,) * rank, INT32)
    (total,) = [layer.output for layer in layers if layer.op.name == "Add"]
    assert (total.rank, total.dtype) == (6, INT32)
    assert len(layers) == (1 if rank == 6 else 3)


def test_every_missing_layer_is_reported():
    def make(build, x):
        for position, op in enumerate([ops.Sin, ops.Cos]):
            build.origins = (Origin(position, op.name.lower(), op.name),)
            (x,) = build.emit(op, [build.Add(x, x)], {})
        return x

    with pytest.raises(UnsupportedError) as caught:
        lowered(make, (2, 3))
    assert [problem.reason for problem in caught.value.problems] == [
        "Toy has no layer for Sin",
        "Toy has no layer for Cos",
    ]
