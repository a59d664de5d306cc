import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nnconv.cli import main
from tests.support import onnx_models

pytestmark = pytest.mark.usefixtures("source")

ODD = "i\"d's\\??/{0}%sé"
TABLE = onnx_models.weights(7, 4)
KERNEL = onnx_models.weights(2, 3, 1, 1)


def two_input_model():
    model = onnx_models.model(
        """(int32[1,T] ids, float[N,3,H,W] image) => (words, pooled) {
            words = Gather(table, ids)
            features = Conv(image, kernel)
            pooled = GlobalMaxPool(features)
        }""",
        table=TABLE,
        kernel=KERNEL,
    )
    model.graph.input[0].name = model.graph.node[0].input[1] = ODD
    return str(onnx_models.saved(model))


@pytest.mark.parametrize("suffix", [".param", ".onnx"])
def test_the_python_snippet_runs(capsys, suffix):
    target = f"{ODD.replace('/', ' ')}{suffix}"
    assert main([two_input_model(), target, "--snippet", "python", "-v", "--print-pipeline"]) == 0
    printed = capsys.readouterr()
    assert "wrote " in printed.err
    Path("call.py").write_text(printed.out + "np.savez('got.npz', **outputs)\n")
    subprocess.run([sys.executable, "call.py"], check=True, capture_output=True)
    got = np.load("got.npz")
    np.testing.assert_allclose(got["words"].reshape(-1, 4), TABLE[[0] * 32])
    np.testing.assert_allclose(got["pooled"].ravel(), KERNEL.sum(axis=1).ravel(), rtol=1e-5)


@pytest.mark.parametrize("target", ["out.param", "out.onnx"])
def test_names_in_cpp_are_escaped(capsys, target):
    assert main([two_input_model(), target, "--snippet", "cpp"]) == 0
    assert r'''"i\042d's\134\077\077/{0}%s\303\251"''' in capsys.readouterr().out


def test_there_is_none_for_barracuda(capsys):
    assert main(["model.h5", "out.nn", "--snippet", "cpp"]) == 1
    assert "no snippet for barracuda" in capsys.readouterr().err
    assert not Path("out.nn").exists()


def test_there_is_none_for_strings(capsys):
    model = onnx_models.model("(string[2] x) => (y) { y = Identity(x) }")
    assert main([str(onnx_models.saved(model)), "out.onnx", "--snippet", "python"]) == 1
    assert "no snippet for input 'x'" in capsys.readouterr().err
    assert not Path("out.onnx").exists()
