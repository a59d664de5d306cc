"""A graph that is parsed from its dump converts to the same bytes."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnconv
from nnconv.cli import main
from nnconv.testing import after_passes, check_rewrite
from tests.passes.graphs import SUFFIXES
from tests.passes.test_random_graphs import random_graph, random_passes
from tests.support.onnx_models import model, weights

TEXT = (
    "x: float32[1, 3, H, 8] = Input()\nc = Conv(x, random(4, 3, 3, 3), random(4))\nreturn Relu(c)"
)
RESIZE = (
    "y = Resize(random(1, 1, 4), sizes=(8,), sampling=Sampling('nearest', 'asymmetric'), "
    "scales=({}))"
)
RECURRENT = (
    "y, h = Recurrent(random(1, 3, 4), random(1, 2, 4), random(1, 2, 2), random(1, 4), "
    "cell='rnn', activations=(({},),))"
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def converted(source, target):
    report = nnconv.convert(source, f"out{SUFFIXES[target]}")
    return [Path(file).read_bytes() for file in report.files]


@pytest.mark.parametrize("target", ["ncnn", "onnx"])
def test_random_graphs(target):
    for seed in range(25):
        passes = random_passes(random.Random(seed))
        graph = nnconv.optimize(random_graph(seed, target=target), passes, target).copy()
        nnconv.dump(graph, "m.nnir")
        assert str(nnconv.load("m.nnir")) == str(graph), seed
        assert converted("m.nnir", target) == converted(graph, target), seed


@pytest.mark.parametrize("target", SUFFIXES)
def test_an_activation_of_several_ops(target):
    body = """y = RNN<hidden_size=5, activations=["ScaledTanh"], activation_alpha=[2.0],
        activation_beta=[0.5]>(x, w, r)"""
    text = f"(float[3,1,4] x) => (y) {{ {body} }}"
    onnx.save(model(text, w=weights(1, 5, 4), r=weights(1, 5, 5)), "m.onnx")
    assert main(["opt", "m.onnx", "--to", target, "--passes", "prune", "-o", "m.nnir"]) == 0
    assert converted("m.nnir", target) == converted("m.onnx", target)


def test_a_graph_built_by_hand():
    graph = nnconv.Graph()
    x = graph.input("x", [1, "n"])
    graph.output("y", nnconv.Builder(graph).Mul(x, np.float32(2)))
    assert converted(nnconv.parse(str(graph)), "ncnn") == converted(graph, "ncnn")


def test_written_text_is_a_source_for_any_target(capsys):
    Path("m.nnir").write_text(TEXT.replace("Relu(c)", "Reshape(Relu(c), shape=(1, 24*H - 48))"))
    assert main(["m.nnir", "m.param", "--input-shape", "x=1,3,5,8", "--verify"]) == 0
    assert main(["opt", "m.nnir", "--passes", "cse,fuse-activation", "--diff"]) == 0
    out = capsys.readouterr().out
    assert "# cse changed nothing" in out and "+++ after fuse-activation" in out


def test_a_lifted_text_is_inspected_and_run_but_not_cut_or_edited():
    nnconv.dump(nnconv.parse(TEXT, "ncnn"), "m.nnir")
    assert main(["inspect", "m.nnir"]) == main(["run", "m.nnir"]) == 0
    with pytest.raises(nnconv.OptionError, match="optimised for ncnn"):
        nnconv.load("m.nnir", outputs=["c"])
    with pytest.raises(nnconv.EditError, match="before `optimize`"):
        nnconv.apply_edits(nnconv.load("m.nnir"), [])


def test_the_helpers_tell_a_wrong_graph_and_wrong_numbers(own_passes):
    assert "= Activated(x, random(4, 3, 3, 3), random(4)," in after_passes(TEXT, "fuse")
    with pytest.raises(AssertionError, match="another graph"):
        check_rewrite(TEXT, "fuse", run=False)
    drop = nnconv.rule(nnconv.ops.Relu)(lambda node, build: node.inputs[0])
    nnconv.register_rules("wrong", "", drop)
    with pytest.raises(AssertionError, match="has an error"):
        after_passes(TEXT, "wrong")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("y = Rellu(x)", "Did you mean 'Relu'"),
        ("y = relu(x)", r"Did you mean 'Relu'\?"),
        ("y = 2 * x + 1", "with ops"),
        ("y = Softmax(x, axis='a')", "(?<=2: )Softmax's axis must be"),
        ("y = Gather(x, int64([0, 4]), axis=1)", "Gather: index 4 is outside"),
        ("y = Pad(weight(float32[0]), pads=((1, 1),), mode='edge')", "Pad: an empty axis"),
        (RESIZE.format("3e38,"), "Resize: a scale is out of range"),
        (RESIZE.format("9.0,"), "cannot give 8 cells"),
        (RESIZE.format("2.0, 2.0"), "one scale for each"),
        (RECURRENT.format("Reshape(shape=(2,))"), "Reshape is no activation"),
        (RECURRENT.format("LRN(alpha=1)"), "LRN.* missing"),
        ("y = Relu(z)", "no line before it makes 'z'"),
        ("y: float32[1, 5] = Relu(x)", r"is float32\[1, 4\], and not"),
        ("y = Softmax(x)", "Softmax missing .* 'axis'"),
        ("y = Reshape(x, shape=(n, 4))", "no free size"),
        ("y = open('made', 'w')", "no op or function"),
        ("y = Add(x, [n for n in x])", "not part of the IR"),
        ("y = Add(x, random(99999, 99999))", "may have"),
        ("y = Relu(x", "never closed"),
        ("y = " + "-" * 9000 + "1", "nested"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_name_the_line(line, cause):
    with pytest.raises(nnconv.ModelError, match=f"line 2: .*{cause}"):
        nnconv.parse(f"x: float32[1, 4] = Input()\n{line}\nreturn y")


def test_an_attribute_past_float32_is_infinite():
    text = "x: float32[1, 4] = Input(); return Clip(x, low=-1, high={})"
    huge, infinite = (converted(nnconv.parse(text.format(n)), "ncnn") for n in ("1e300", "inf"))
    assert huge == infinite and "1e+300" not in str(nnconv.parse(text.format("1e300")))
    assert "1e+300" in str(nnconv.parse(text.format("1e300").replace("32", "64")))


def test_an_unlifted_graph_holds_no_core_op():
    graph = nnconv.load(model("(float[2] x) => (y) { y = Neg(x) }"))
    text = str(nnconv.optimize(graph, "none", "onnx"))
    with pytest.raises(nnconv.ModelError, match="cannot hold the core op Relu"):
        nnconv.parse(text.replace("return", "z = Relu(x)\nreturn"))


def test_text_and_files_are_not_mixed_up():
    with pytest.raises(nnconv.OptionError, match="`load` reads a file"):
        nnconv.parse(Path("m.nnir"))
    with pytest.raises(nnconv.OptionError, match="names a model for onnx"):
        nnconv.dump(nnconv.parse(TEXT), "m.onnx")
    with pytest.raises(nnconv.ModelError, match=r"^the expected text: line 1"):
        check_rewrite(TEXT, "none", "return x", run=False)


def test_weights_come_only_from_the_file_beside_the_text():
    Path("inner").mkdir()
    nnconv.dump(nnconv.parse(TEXT), "m.nnir")
    text = Path("m.nnir").read_text()
    with pytest.raises(nnconv.ModelError, match="not in the text"):
        converted(nnconv.parse(text), "ncnn")
    Path("inner/m.nnir.bin").symlink_to("../m.nnir.bin")
    for name in ("m.nnir.bin", "../m.nnir.bin"):
        Path("inner/m.nnir").write_text(text.replace("m.nnir.bin", name))
        with pytest.raises(nnconv.ModelError, match="not in the folder"):
            nnconv.load("inner/m.nnir")
    Path("m.nnir").write_text(text.replace("at=0", "at=64"))
    with pytest.raises(nnconv.ModelError, match="outside the file"):
        nnconv.load("m.nnir")


def test_only_core_ops_parse_back():
    refused = []

    def observer(step, graph):
        try:
            nnconv.parse(str(graph))
        except nnconv.ModelError as error:
            assert "only for reading" in str(error)
            refused.append(step)

    source = Path(__file__).parents[3] / "examples/tiny.h5"
    nnconv.convert(source, "m.param", observer=observer)
    assert refused == ["read", "lower", "split", "toposort"]
