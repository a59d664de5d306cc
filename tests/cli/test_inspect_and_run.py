import json
import re
from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.cli import main
from tests.support.handmade_h5 import classifier_layers, layer, write_sequential
from tests.support.onnx_models import node, saved


@pytest.fixture
def call(capsys, source):
    def call(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return call


def test_table(call):
    lines = call("inspect", "model.h5").splitlines()
    rows = lines[4:12]
    assert rows[1].split() == ["conv", "Conv2D", "[batch,", "6,", "8,", "4]", "76", "3,456"]
    assert rows[-1].split() == ["total", "6", "layers", "117", "3,476"]
    assert len({*map(len, rows)}) == 1
    assert "converts to ncnn" in lines


def test_json(call):
    found = json.loads(call("inspect", "model.h5", "--json"))
    assert (found["format_version"], found["format"]) == (1, "keras")
    kernel = {"name": "kernel", "dtype": "float32", "shape": [3, 2, 3, 4]}
    assert found["layers"][0]["weights"][0] == kernel
    assert found["layers"][1]["inputs"] == ["conv"]
    assert found["targets"]["onnx"] == {"converts": True, "blockers": [], "reason": None}


def test_control_characters_are_escaped(call):
    write_sequential("odd.h5", (4,), [layer("Odd\x1b[2J", "a\nb\x1b[0m")])
    listing = call("inspect", "odd.h5")
    assert "does not convert to ncnn:" in listing
    for text in (listing, call("inspect", "odd.h5", "--layer", "a\nb\x1b[0m")):
        assert "\x1b" not in text and r"a\nb\x1b[0m" in text


def test_layer_is_shown_and_saved(call):
    text = call("inspect", "model.h5", "--layer", "conv", "--save", "w.npz")
    assert "filters = 4" in text and "kernel: float32[3, 2, 3, 4]" in text
    for role, values in classifier_layers()[0][1].items():
        np.testing.assert_array_equal(np.load("w.npz")[role], values.astype(np.float32))


def test_unknown_layer_suggests_the_nearest(call):
    error = call("inspect", "model.h5", "--layer", "conw", "--save", "w.npz", status=1)
    assert "model.h5" in error and "Did you mean 'conv'" in error
    assert not Path("w.npz").exists()


def test_source_and_param_give_the_same(call):
    image = np.random.default_rng(0).random((6, 8, 3), np.float32)
    np.save("hwc.npy", image)
    np.save("chw.npy", image.transpose(2, 0, 1))
    nnconv.convert("model.h5", "m.param")
    text = call("run", "model.h5", "--no-framework", "--data", "hwc.npy", "--save", "a.npz")
    assert "onnxruntime" in text
    assert "run by: ncnn" in call("run", "m.param", "--data", "chw.npy", "--save", "b.npz")
    np.testing.assert_allclose(np.load("a.npz")["dense"][0], np.load("b.npz")["dense"], atol=1e-5)
    assert "'image' is float32[3, 6, 8]" in call("run", "m.param", "--data", "hwc.npy", status=1)
    assert "float32[3, 9, 9]" in call("run", "m.param", "--input-shape", "3,9,9")


def test_seeds(call):
    path = saved(node("Neg", (1, 20)))
    first, again, other = (call("run", path, "--seed", seed) for seed in (1, 1, 2))
    assert first == again and first.splitlines()[-1] != other.splitlines()[-1]


def test_top_five(call):
    np.save("x.npy", np.arange(20.0)[None])
    text = call("run", saved(node("Neg", (1, 20))), "--data", "x.npy")
    assert "top five: 0: -0, 1: -1, 2: -2, 3: -3, 4: -4" in text


def test_param_with_free_sizes(call):
    Path("m.param").write_text("7767517\n2 2\nInput x 0 1 x\nAbsVal abs 1 1 x file\n")
    Path("m.bin").touch()
    assert "--input-shape x=" in call("run", "m.param", status=1)
    assert "output file: float32[2, 3]" in call("run", "m.param", "--input-shape", "x=2,3")
    np.save("x.npy", [[-1, 2]])
    call("run", "m.param", "--data", "x.npy", "--save", "y.npz")
    assert np.load("y.npz")["file"].tolist() == [[1, 2]]


def test_saving_spares_the_model(call, source):
    before = source.read_bytes()
    Path("link.npz").symlink_to(source)
    for path in ("model.h5", "link.npz"):
        call("inspect", "model.h5", "--layer", "conv", "--save", path, status=1)
    assert source.read_bytes() == before


@pytest.mark.parametrize("states_sizes", [True, False])
def test_the_shape_of_a_param_may_count_the_batch_or_not(call, states_sizes):
    nnconv.convert("model.h5", "m.param")
    if not states_sizes:
        text = re.sub(r"(?m)^(Input +\S+ +0 1 \S+).*", r"\1", Path("m.param").read_text())
        Path("m.param").write_text(text)
    assert "float32[3, 9, 7]" in call("run", "m.param", "--input-shape", "1,3,9,7")
    for shape in ("3,9,7", "1,3,9,7"):
        assert "float32[3, 9, 7]" in call("m.param", "n.param", "--input-shape", shape)
