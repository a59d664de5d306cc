"""Each edit of a MobileNet, against what Keras computes for the model that the edit describes."""

import numpy as np
import onnx
import pytest

import nnconv
from tests.support.keras_models import run_keras, save_model, seed_weights
from tests.support.runtimes import assert_close, run_converted

BOTH = pytest.mark.parametrize("target", [".onnx", ".param"])


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def edit(op, **fields):
    return {"op": op, **fields}


def setting(node, name, value):
    return edit("set_attribute", node=node, name=name, value=value)


def weight(name, values, op="set_weight"):
    return edit(op, name=name, values=values.tolist())


class Subject:
    def __init__(self, model, folder):
        seed_weights(model)
        self.model, self.folder = model, folder
        self.graph = nnconv.load(save_model(model, folder / "model.h5"))

    def check(self, edits, inputs, expected, target=".onnx"):
        edited = nnconv.apply_edits(self.graph, edits)
        report = nnconv.convert(edited, self.folder / f"edited{target}", passes="none")
        if target == ".onnx":
            onnx.checker.check_model(report.files[0], full_check=True)
        assert_close(run_converted(report, inputs), expected, 2e-4)
        return report

    def with_options(self, name, **options):
        """A twin that Keras builds from changed options, with the weights that still fit."""
        config = self.model.get_config()
        next(entry for entry in config["layers"] if entry["name"] == name)["config"].update(options)
        twin = type(self.model).from_config(config)
        for old, new in zip(self.model.layers, twin.layers):
            for was, now in zip(old.weights, new.weights):
                if was.shape == now.shape:
                    now.assign(was)
        return twin


@pytest.fixture(scope="module")
def net(keras2, tmp_path_factory):
    body = keras2.applications.MobileNet((64, 64, 3), 0.25, include_top=False, weights=None)
    y = keras2.layers.GlobalAveragePooling2D(name="pool")(body.output)
    y = keras2.layers.Dense(10, name="logits")(y)
    y = keras2.layers.Softmax(name="probs")(y)
    net = Subject(keras2.Model(body.input, y), tmp_path_factory.mktemp("mobilenet"))
    net.x, net.input = normal(1, 64, 64, 3), net.graph.input_ports[0].name
    names = ["conv1_relu", "conv_pw_13_bn", "conv_pw_13_relu", "pool", "logits", "probs"]
    probe = keras2.Model(body.input, [net.model.get_layer(name).output for name in names])
    net.at = dict(zip(names, run_keras(probe, [net.x])))
    return net


@BOTH
def test_rename(net, target):
    edits = [edit("rename", old=net.input, new="x"), edit("rename", old="probs", new="y")]
    report = net.check(edits, [net.x], [net.at["probs"]], target)
    assert [port.name for port in report.inputs + report.outputs] == ["x", "y"]


@pytest.mark.parametrize(("size", "declared"), [(4, 4), ("N", None)])
def test_batch(net, size, declared):
    x = normal(4, 64, 64, 3)
    report = net.check([edit("batch", size=size)], [x], run_keras(net.model, [x]))
    assert report.inputs[0].shape[0] == report.outputs[0].shape[0] == declared


@BOTH
def test_input_shape(net, target):
    twin, x = net.with_options(net.input, batch_input_shape=(None, 47, 80, 3)), normal(1, 47, 80, 3)
    edits = [edit("input_shape", name=net.input, shape=[None, 47, 80, 3])]
    net.check(edits, [x], run_keras(twin, [x]), target)


@BOTH
@pytest.mark.parametrize(
    "edits",
    [
        [edit("delete", node="conv_pw_13_relu")],
        [edit("rewire", node="pool", input=0, tensor="conv_pw_13_bn"), edit("clean")],
        [
            edit("delete", node="conv_pw_13_relu", mode="alone"),
            edit("rewire", node="pool", input=0, tensor="conv_pw_13_bn"),
        ],
    ],
)
def test_skipping_a_layer(net, edits, target):
    y = net.at["conv_pw_13_bn"]
    for layer in net.model.layers[-3:]:
        y = layer(y)
    net.check(edits, [net.x], [y], target)


@BOTH
def test_deleting_the_head(net, target):
    net.check([edit("delete", node="logits", mode="dependents")], [net.x], [net.at["pool"]], target)


@BOTH
def test_adding_an_input_a_weight_and_nodes(net, target):
    gain, offset = normal(10), normal(1, 10)
    edits = [
        weight("gain", gain, "add_weight"),
        edit("add_input", name="offset", shape=[1, 10]),
        edit("add_node", name="scaled", type="Mul", inputs=["logits", "gain"], splice=True),
        edit("add_node", name="moved", type="Add", inputs=["scaled", "offset"], splice=True),
    ]
    expected = net.model.get_layer("probs")(net.at["logits"] * gain + offset)
    net.check(edits, [net.x, offset], [expected], target)


def test_removing_an_input(net):
    edits = [edit("add_input", name="spare", shape=[1]), edit("remove_input", name="spare")]
    net.check([*edits, edit("infer_shapes")], [net.x], [net.at["probs"]])


@BOTH
def test_adding_and_removing_outputs(net, target):
    edits = [edit("add_output", name=name) for name in ("conv1_relu", "pool")]
    edits.append(edit("remove_output", name="probs"))
    net.check(edits, [net.x], [net.at["conv1_relu"], net.at["pool"]], target)


@BOTH
def test_extract(net, target):
    edits = [edit("extract", inputs=["conv1_relu"], outputs=["logits"])]
    net.check(edits, [net.at["conv1_relu"]], [net.at["logits"]], target)


def test_retype(net):
    x = np.abs(net.x * 3).astype(np.uint8)
    edits = [
        edit("retype", name=net.input, dtype="uint8"),
        edit("retype", name="probs", dtype="float64"),
    ]
    report = net.check(edits, [x], run_keras(net.model, [x.astype(np.float32)]))
    assert (report.inputs[0].dtype, report.outputs[0].dtype) == ("uint8", "float64")


@pytest.mark.parametrize(
    ("layer", "name", "value"),
    [
        ("conv1", "strides", [1, 1]),
        ("conv_pw_13_bn", "epsilon", 0.5),
        ("conv_pw_13_bn", "center", False),
        ("logits", "activation", "tanh"),
        ("logits", "use_bias", False),
    ],
)
def test_set_attribute(net, layer, name, value):
    twin = net.with_options(layer, **{name: value})
    if name == "center":
        gamma, _, *statistics = net.model.get_layer(layer).get_weights()
        twin.get_layer(layer).set_weights([gamma, *statistics])
    net.check([setting(layer, name, value)], [net.x], run_keras(twin, [net.x]))


def test_giving_a_layer_a_bias(net):
    twin, bias = net.with_options("conv_pw_13", use_bias=True), normal(256)
    twin.get_layer("conv_pw_13").bias.assign(bias)
    edits = [weight("conv_pw_13/bias", bias, "add_weight"), setting("conv_pw_13", "use_bias", True)]
    net.check(edits, [net.x], run_keras(twin, [net.x]))


@BOTH
def test_the_class_count_follows_the_kernel_and_bias(net, target):
    twin, kernel, bias = net.with_options("logits", units=3), normal(256, 3) / 16, normal(3)
    twin.get_layer("logits").set_weights([kernel, bias])
    edits = [weight("logits/kernel", kernel), weight("logits/bias", bias)]
    net.check(edits, [net.x], run_keras(twin, [net.x]), target)


def test_the_window_follows_the_kernel(net):
    twin, kernel = net.with_options("conv_dw_13", kernel_size=(1, 3)), normal(1, 3, 256, 1)
    twin.get_layer("conv_dw_13").set_weights([kernel])
    net.check([weight("conv_dw_13/depthwise_kernel", kernel)], [net.x], run_keras(twin, [net.x]))


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ([setting("logits", "units", 3)], "kernel has the shape"),
        ([setting("conv1", "filters", 3)], "kernel has the shape"),
        ([setting("conv1", "use_bias", True)], "would need the weight 'conv1/bias'"),
        ([setting("logits", "use_bias", "False")], "true or false"),
        ([setting("logits", "trainable", False)], "has no effect"),
        ([setting("conv_dw_1", "groups", 2)], "has no effect"),
        ([setting("conv1_bn", "momentum", 0.5)], "has no effect"),
        ([setting("logits", "unit", 3)], "Did you mean 'units'"),
        ([weight("logits/kernel", normal(256, 3))], "bias has the shape"),
        (
            [setting("logits", "units", 4), weight("logits/kernel", normal(256, 3))],
            "kernel has the shape",
        ),
        ([edit("set_weight", name="logits/bias", values=[1] * 10, dtype="int32")], "takes float32"),
    ],
)
def test_an_edit_that_cannot_take_effect_is_refused(net, edits, reason):
    with pytest.raises(nnconv.EditError, match=reason):
        nnconv.apply_edits(net.graph, edits)


@pytest.mark.parametrize("is_nested", [False, True])
def test_every_call_of_a_shared_layer_changes(keras2, tmp_path, is_nested):
    def build(units, **options):
        dense = keras2.layers.Dense(units, name="dense", **options)
        shared = keras2.Sequential([keras2.Input([4]), dense], "inner") if is_nested else dense
        inputs = [keras2.Input([4]), keras2.Input([4])]
        return keras2.Model(inputs, keras2.layers.Subtract()([shared(x) for x in inputs]))

    name, kernel = "inner/dense" if is_nested else "dense", normal(4, 2)
    twin, inputs = build(2, activation="tanh", use_bias=False), list(normal(2, 1, 4))
    twin.set_weights([kernel])
    edits = [
        setting(name, "activation", "tanh"),
        weight(f"{name}/kernel", kernel),
        setting(name, "use_bias", False),
    ]
    Subject(build(5), tmp_path).check(edits, inputs, run_keras(twin, inputs))
