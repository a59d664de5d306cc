import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import nnconv
from nnconv.testing import check_passes
from tests.support.onnx_models import from_nodes
from tests.support.runtimes import assert_close, run_converted

GAINS = np.array([1, -2, 3], np.float32)
X = np.arange(-6, 6, dtype=np.float32).reshape(1, 4, 3)
PLUGIN = """
import nnconv

def expanded(build, x, gains, *, offset):
    return build.Add(build.Mul(x, gains), offset)

@nnconv.custom_op(data_operands=1, expand=expanded)
def Gain(x, gains, *, offset=0.0):
    return x.type

@nnconv.onnx_op("mine.Gain")
def read_gain(node, build, x, gains, *, offset=0.0):
    return build.Gain(x, gains, offset=offset)

@nnconv.ncnn_layer(Gain)
def write_gain(x, gains, *, offset):
    return nnconv.NcnnLayer("MyGain", {0: gains.shape[0], 1: offset}, [gains])
"""
APP = """
import ncnn, numpy as np

class MyGain(ncnn.Layer):
    def __init__(self):
        super().__init__()
        self.one_blob_only = True

    def load_param(self, params):
        self.size, self.offset = params.get(0, 0), params.get(1, 0.0)
        return 0

    def load_model(self, weights):
        self.gains = np.array(weights.load(self.size, 1))
        return 0

    def forward(self, bottom, top, options):
        y = np.array(bottom) * self.gains + self.offset
        top.clone_from(ncnn.Mat(y), options.blob_allocator)
        return 0

layer, net = MyGain(), ncnn.Net()
net.opt.use_fp16_storage = net.opt.use_bf16_storage = False
net.register_custom_layer("MyGain", lambda: layer, lambda layer: None)
assert net.load_param("out.param") == net.load_model("out.bin") == 0
x = np.load("x.npy")
with net.create_extractor() as extractor:
    extractor.input("x", ncnn.Mat(x).clone())
    np.save("y.npy", np.array(extractor.extract("y")[1]))
net.clear()
"""


@pytest.fixture(autouse=True)
def files(command):
    nodes = [
        helper.make_node("Gain", ["x", "g"], ["h"], "amp", domain="mine", offset=2.0),
        helper.make_node("Relu", ["h"], ["y"], "relu"),
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, X.shape)
    built = from_nodes(nodes, [x], ["y"], {"g": GAINS})
    built.opset_import.append(helper.make_opsetid("mine", 1))
    onnx.save(built, "in.onnx")
    Path("mine.py").write_text(PLUGIN)


def test_an_op_becomes_the_users_own_ncnn_layer(command):
    assert "register the layer" in command("--plugin", "mine.py", "in.onnx", "out.param", "--fp16")
    np.save("x.npy", X[0])
    subprocess.run([sys.executable, "-c", APP], check=True)
    assert_close([np.load("y.npy")], [np.maximum(X[0] * GAINS + 2, 0)])


def test_other_targets_get_its_expansion(command):
    assert "matches its" in command("--plugin", "mine.py", "in.onnx", "out.onnx", "--verify")
    found = run_converted(nnconv.convert("in.onnx", "out.onnx"), [X])
    assert_close(found, [np.maximum(X * GAINS + 2, 0)])


RULE = "nnconv.register_rules('p', '', nnconv.rule(nnconv.ops.Relu)(lambda node, build: {}))"
PASS = """
@nnconv.register_pass("p")
def p(graph):
    for node in graph:
        if node.name == "relu":
            {}
"""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 / 0", ["'mine.py' failed", "ZeroDivision"]),
        ("raise SystemExit(0)", ["'mine.py' failed"]),
        (PLUGIN.replace("def Gain", "def Relu"), ["'mine.py'", "'Relu' is taken"]),
        (PLUGIN.replace("build.Gain(x,", "build.Gain(1 / 0,"), ["read_gain", "'amp'", "ZeroDiv"]),
        (PLUGIN.replace("return build.Gain", "build.Gain"), ["read_gain", "'amp'", "NoneType"]),
        (PLUGIN.replace("x.type", "x.shape"), ["op Gain must give a Type", "'amp'"]),
        (PLUGIN.replace("1: offset", "1: 1 / 0"), ["write_gain", "'amp'", "ZeroDivision"]),
        (PLUGIN.replace("1: offset", "1: None"), ["write_gain", "'amp'", "cannot hold None"]),
        (PLUGIN.replace("1: offset", "40: 1"), ["write_gain", "'amp'", "parameter ids"]),
        (PLUGIN.replace("MyGain", "My Gain"), ["write_gain", "'amp'", "type of a layer"]),
        (PLUGIN + RULE.format("1 / 0"), ["pass 'p'", "'relu'", "ZeroDivision"]),
        (PLUGIN + RULE.format("build.Add(node.inputs[0], [1.0, 2.0])"), ["pass 'p'", "'relu'"]),
        (PLUGIN + PASS.format("1 / 0"), ["pass 'p'", "mine.py, line", "'relu'"]),
        (PLUGIN + PASS.format("node.inputs[0].uses.clear()"), ["pass 'p'", "'relu'"]),
    ],
    ids=lambda value: "" if isinstance(value, str) else value[-1],
)
def test_a_faulty_plugin_is_named(command, text, words):
    Path("mine.py").write_text(text)
    passes = "p" if "pass 'p'" in words else "none"
    printed = command("--plugin", "mine.py", "--passes", passes, "in.onnx", "out.param", status=1)
    assert all(word in printed for word in words), printed
    assert not Path("out.param").exists()


def test_the_helper_sees_changed_numbers(source):
    @nnconv.rule(nnconv.ops.Relu)
    def drop(node, build):
        return node.inputs[0]

    nnconv.register_rules("drop", "", drop)
    with pytest.raises(AssertionError, match="output 'dense' has an error"):
        check_passes(source, "drop")


def test_installed_plugins_load_only_for_an_unknown_name(source):
    start = "print('loaded')\nimport atexit\nlog = open('log', 'w')\natexit.register(log.close)"
    Path("mine.py").write_text(PLUGIN + PASS.format("log.write('ran')") + start)
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[nnconv.plugins]\nmine = mine\n")

    def printed(*arguments):
        command = [sys.executable, "-m", "nnconv", *map(str, arguments)]
        return subprocess.check_output(command, text=True)

    assert "loaded" not in printed(Path(__file__).parents[2] / "examples/tiny.h5", "out.param")
    assert "loaded" in printed(source, "out.param", "--passes", "p")
    assert Path("log").read_text() == "ran"  # the process ended in good order
    assert "loaded" in printed("in.onnx", "out.param")
    assert "\np " in printed("passes")
