import re
from pathlib import Path

import pytest

import nnconv
from nnconv.cli import main
from nnconv.errors import NnconvError
from tests.support.onnx_models import model, saved

HIDDEN = """(float[1,4] x) => (float[1,4] y, int64[2,?] z) {
    r = RandomNormalLike(x)
    y = Add(x, r)
    n = NonZero(y)
    z = Add(n, n)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(source, target="out.param", **options):
    with pytest.raises(NnconvError) as raised:
        nnconv.convert(source, target, **options)
    assert not re.search(r"\?\d|Error", str(raised.value))
    return raised.value


def test_a_cause_behind_another_is_listed_and_its_consequences_are_not():
    error = refusal(saved(model(HIDDEN)))
    assert [problem.kind for problem in error.problems] == ["RandomNormalLike", "NonZero"]


def test_one_cause_takes_one_line():
    steps = "\n".join(f"t{i + 1} = RandomNormalLike(t{i})" for i in range(49))
    error = refusal(saved(model(f"(float[1,4] t0) => (float[1,4] t49) {{ {steps} }}")))
    assert len(error.problems) == 49
    assert str(error).count("no random layers") == 1 and "and 46 more" in str(error)


def test_input_shape_is_suggested_where_it_helps():
    lines = ["Convolution c 1 1 x c 0=1 1=1 6=3", "Interp i 1 1 c y 0=2 1=0.5 2=0.5"]
    Path("m.param").write_text("\n".join(["7767517", "3 3", "Input x 0 1 x", *lines]))
    Path("m.bin").write_bytes(bytes(16))
    assert "--input-shape x=" in str(refusal("m.param", "out.onnx"))
    nnconv.convert("m.param", "out.onnx", input_shapes={"x": (1, 3, 8, 8)})


def test_input_shape_is_not_suggested_where_it_does_not_help():
    source = saved(model(HIDDEN.replace("[1,4]", "[1,length]")))
    assert "--input-shape" not in str(refusal(source))


def test_inspect_gives_each_verdict_one_line(capsys):
    assert main(["inspect", str(saved(model(HIDDEN)))]) == 0
    ncnn, onnx, _ = capsys.readouterr().out.splitlines()[-3:]
    assert ncnn.startswith("does not convert to ncnn") and ncnn.endswith("1 more, in NonZero")
    assert onnx == "converts to onnx"


@pytest.mark.parametrize("target", ["out.param", "out.onnx"])
def test_an_extra_input_is_named_in_plain_words(target):
    lines = ["Input x 0 1 x 0=4 1=4 2=2", "Input v 0 1 v 0=1", "Padding pad 2 1 x v p 0=1"]
    Path("m.param").write_text("\n".join(["7767517", "4 4", *lines, "ReLU r 1 1 p y"]))
    Path("m.bin").touch()
    assert re.search(r"'pad' \(Padding\): it has 2 inputs", str(refusal("m.param", target)))
