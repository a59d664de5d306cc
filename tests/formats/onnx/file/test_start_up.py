"""Importing all of `onnx` takes longer than most conversions."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime

MODEL = """
<ir_version: 8, opset_import: ["": 18]>
model (float[1, 64] x, float[4, 6] y) => (float[1, ?, 9, 2] spectrum, int64[2, ?] at, float[4, 6] z)
<int64 step = {4}, int64 length = {16}, int64[1] two = {2}> {
    spectrum = STFT(x, step, "", length)
    at = NonZero(y)
    z = MeanVarianceNormalization<axes = [1]>(y)
}
"""

CONVERT = """
import sys, nnconv

nnconv.convert(sys.argv[1], sys.argv[2])
edit = {"op": "set_attribute", "node": "z", "name": "axes", "value": [0]}
nnconv.apply_edits(nnconv.load(sys.argv[1]), [edit])
assert "onnx" not in sys.modules
import onnx

assert onnx.onnx_cpp2py_export.checker.ValidationError is onnx.checker.ValidationError
onnx.checker.check_model(sys.argv[2])
"""


def test_schemas_and_inference_need_only_the_compiled_core(tmp_path):
    paths = [tmp_path / "in.onnx", tmp_path / "out.onnx"]
    onnx.save(onnx.parser.parse_model(MODEL), paths[0])
    result = subprocess.run([sys.executable, "-c", CONVERT, *paths], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    rng = np.random.default_rng(0)
    feeds = {"x": rng.random((1, 64), "f4"), "y": rng.random((4, 6), "f4")}
    expected, found = (onnxruntime.InferenceSession(path).run(None, feeds) for path in paths)
    for a, b in zip(expected, found, strict=True):
        np.testing.assert_allclose(b, a, atol=1e-4)
