"""`inputs` and `outputs`, and the cut that a refusal proposes."""

import shlex

import numpy as np
import onnx
import pytest

from nnconv.errors import OptionError, UnsupportedError
from tests.support.keras_models import chain, keras2, seed_weights
from tests.support.onnx_models import check, convert, ints, model, session_of, weights
from tests.support.runtimes import assert_close, run_converted

TARGETS = pytest.mark.parametrize("target", [".param", ".onnx"])
BODY = """[stem] a = Conv<pads=[1,1,1,1]>(x, w) [act] b = Relu(a) [head1] c1 = Conv(b, w1)
    [head2] c2 = Conv(b, w2)"""


def network(tail="[sum] y = Add(c1, c2)", outputs="y"):
    constants = {"w": weights(16, 3, 3, 3), "k": ints(2), "flat": ints(1, 8, -1)}
    constants |= {f"w{i}": weights(8, 16, 1, 1, seed=i) for i in (1, 2)}
    constants |= {"w3": weights(16, 8, 1, 1), "first": np.int64(0), "unit": np.int64(1)}
    return model(f'(float[1,3,"H",5] x) => ({outputs}) {{ {BODY} {tail} }}', constants)


def check_cut(source, target, **cut):
    """Feed and compare tensors from inside the whole model. Gives the names of the new ends."""
    report = convert(source, target, **cut)
    inputs, outputs = ([port.name for port in side] for side in (report.inputs, report.outputs))
    opened = onnx.ModelProto.FromString(source.SerializeToString())
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inputs + outputs)
    for height in (4, 7):
        tensors = session_of(opened).run(inputs + outputs, {"x": weights(1, 3, height, 5)})
        assert_close(run_converted(report, tensors[: len(inputs)]), tensors[len(inputs) :])
    return inputs, outputs


@TARGETS
@pytest.mark.parametrize(
    ("cut", "inputs", "outputs"),
    [
        ({"outputs": ["b"]}, ["x"], ["b"]),
        ({"outputs": "act"}, ["x"], ["b"]),
        ({"outputs": ["c2,c1"]}, ["x"], ["c2", "c1"]),
        ({"outputs": ["y", "a", "y"]}, ["x"], ["y", "a"]),
        ({"outputs": [r"head\d{1,2}"]}, ["x"], ["c1", "c2"]),
        ({"outputs": ["head"]}, ["x"], ["c1", "c2"]),
        ({"inputs": ["act"]}, ["b"], ["y"]),
        ({"inputs": ["c2"]}, ["c2", "x"], ["y"]),
        ({"inputs": ["c2", "c1"]}, ["c2", "c1"], ["y"]),
        ({"inputs": ["a"], "outputs": ["c1"]}, ["a"], ["c1"]),
    ],
)
def test_names_layers_and_expressions(cut, inputs, outputs, target):
    assert check_cut(network(), target, **cut) == (inputs, outputs)


def test_a_name_may_hold_a_comma():
    source = network('"c1,c2" = Sub(c1, c2) y = Relu("c1,c2")')
    assert check_cut(source, ".onnx", outputs=["c1,c2"]) == (["x"], ["c1,c2"])


def test_a_new_input_has_its_tensors_type_and_takes_a_shape():
    source = network("i = Cast<to=6>(c1) y = Neg(i)")
    (port,) = convert(source, ".onnx", inputs=["i"], input_shapes={"i": [1, 8, 3, 5]}).inputs
    assert (port.dtype, tuple(port.shape)) == ("int32", (1, 8, 3, 5))


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ({"outputs": ["stme"]}, "'stme'.*stem"),
        ({"outputs": ["("]}, "no tensor or layer"),
        ({"outputs": ["a,"]}, "no tensor or layer"),
        ({"inputs": ["c1"], "outputs": ["c2"]}, "no output depends on the input 'c1'"),
    ],
)
def test_a_bad_cut_is_explained(cut, message):
    with pytest.raises(OptionError, match=message):
        convert(network(), **cut)


def proposal(source, target=".param"):
    with pytest.raises(UnsupportedError) as refusal:
        convert(source, target)
    return shlex.split(str(refusal.value).partition("add: ")[2].partition("\n")[0])[1::2]


@pytest.mark.parametrize(
    ("tail", "outputs", "wanted"),
    [
        ("s = Add(c1, c2) y = NonZero(s)", "y", ["s"]),
        ("y = NonZero(c1) z = Sigmoid(c2)", "y, z", ["c1", "z"]),
        ("y = NonZero(c1) z = Sigmoid(c1)", "y, z", ["c1", "z"]),
        (
            "f = Reshape(c1, flat) best = ReduceMax<axes=[1]>(f) v, i = TopK(best, k)"
            " y = GatherElements<axis=2>(f, i)",
            "y",
            ["f"],
        ),
        (
            "s = Shape(c1) h = Gather(s, k) n = Squeeze(h) grid = Range(first, n, unit)"
            " i = NonZero(c1) g = ReduceSum(grid) y = Add(g, i)",
            "y",
            ["c1"],
        ),
    ],
)
def test_the_proposed_cut_is_minimal_and_converts(tail, outputs, wanted):
    source = network(tail, outputs)
    assert proposal(source) == wanted
    assert check_cut(source, ".param", outputs=wanted) == (["x"], wanted)
    check(source, ".onnx")


@pytest.mark.parametrize("middle", ["m = my.Op(c1)", "m, i = TopK(c1, k)"])
def test_no_cut_is_proposed_in_the_middle_of_a_network(middle):
    assert proposal(network(f"{middle} y = Conv(m, w3)")) == []


@pytest.fixture(scope="module")
def keras_source(tmp_path_factory):
    """Its path, and the output of each layer for one image."""
    keras = keras2()
    tensors = {"image": keras.Input((6, 5, 3), name="image")}
    for name in ("conv1", "conv2", "conv3"):
        tensors[name] = keras.layers.Conv2D(4, 2, name=name)([*tensors.values()][-1])
    built = keras.Model(tensors["image"], tensors["conv3"])
    seed_weights(built)
    path = tmp_path_factory.mktemp("cut") / "model.h5"
    built.save(path)
    found = keras.Model(built.input, tensors)(weights(1, 6, 5, 3))
    return path, {name: tensor.numpy() for name, tensor in found.items()}


@pytest.mark.parametrize(("target", "axes"), [(".param", (3, 1, 2)), (".onnx", (0, 1, 2, 3))])
def test_a_keras_cut_keeps_the_layout_of_images(keras_source, target, axes):
    path, tensors = keras_source
    report = convert(path, target, inputs=["conv1"], outputs=["conv3,conv2"])
    ports = [*report.inputs, *report.outputs]
    assert [port.name for port in ports] == ["conv1", "conv3", "conv2"]
    assert {tuple(port.axes) for port in ports} == {axes}
    assert_close(run_converted(report, [tensors["conv1"]]), [tensors["conv3"], tensors["conv2"]])


@TARGETS
def test_a_cut_is_proposed_for_an_unknown_last_keras_layer(tmp_path, target):
    keras = keras2()

    class Decode(keras.layers.Layer):
        pass

    layers = [keras.layers.Conv2D(4, 2, activation="relu", name="head"), Decode()]
    built = chain(keras, (6, 5, 3), *layers)
    built.save(path := tmp_path / "model.h5")
    assert proposal(path, target) == ["head"]
    image = weights(1, 6, 5, 3)
    assert_close(run_converted(convert(path, target, outputs=["head"]), [image]), [built(image)])
