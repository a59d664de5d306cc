"""ONNX models written to .nn, read back and run, with the fields checked on their own too."""

import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from nnconv import UnsupportedError
from nnconv.formats.barracuda.file.codes import LAYERS
from nnconv.formats.barracuda.file.records import parse
from nnconv.tensor import MappedFile
from tests.support.onnx_models import check, convert, model, node
from tests.support.random_onnx import random_case

IMAGE = (2, 4, 7, 10)


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def written(report):
    return parse(MappedFile(Path(report.files[0])))


def kinds(report):
    return [layer.kind for layer in written(report).layers]


CNN = model(
    """(float[N,3,8,10] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, w)
        features = Relu(a)
        c = Conv<group=4, auto_pad="SAME_UPPER", strides=[2,2]>(features, d)
        e = LeakyRelu<alpha=0.2>(c)
        f = Concat<axis=1>(e, c)
        g = Flatten(f)
        h = MatMul(g, m)
        y = Softmax(h)
    }""",
    w=weights(4, 3, 3, 3) / 4,
    d=weights(4, 1, 3, 3) / 4,
    m=weights(160, 5) / 10,
)
DILATED = {"kernel_shape": [2, 3], "dilations": [2, 2], "strides": [2, 1], "pads": [1, 0, 1, 2]}
CASES = {
    "cnn": CNN,
    "dilated": node("Conv", IMAGE, weights(3, 4, 2, 3), dilations=[2, 3]),
    "groups": node("Conv", IMAGE, weights(6, 2, 3, 3), group=2),
    "multiplier": node("Conv", IMAGE, weights(8, 1, 3, 3), group=4),
    "conv1d": node("Conv", (2, 4, 9), weights(3, 4, 3), strides=[2], pads=[0, 2]),
    "unequal_strides": node("ConvTranspose", IMAGE, weights(4, 3, 3, 3), strides=[2, 3]),
    "uneven_pads": node("ConvTranspose", IMAGE, weights(4, 3, 3, 3), pads=[0, 1, 2, 0]),
    "dilated_max": node("MaxPool", IMAGE, **DILATED),
    "dilated_mean": node("AveragePool", IMAGE, opset=19, **DILATED),
    "lrn": node("LRN", IMAGE, size=3, alpha=0.5),
    "wrap": node("Pad", IMAGE, ints(0, 1, 2, 0, 0, 0, 1, 3), mode="wrap", opset=19),
    "steps": node("Slice", IMAGE, ints(0), ints(7), ints(2), ints(3)),
    "steep_leak": node("LeakyRelu", IMAGE, alpha=2.0),
    "slopes": node("PRelu", IMAGE, weights(4, 1, 1)),
    "cube": node("Pow", IMAGE, np.float32(3)),
    "truncation": node("Cast", IMAGE, to=6),
    "large_product": node("MatMul", (2, 3, 90, 100), (3, 100, 110)),
    "gather": node("Gather", IMAGE, ints(-1, 0, 2), axis=1),
    **{f"softmax{axis}": node("Softmax", IMAGE, axis=axis) for axis in range(4)},
    **{f"argmax{axis}": node("ArgMax", IMAGE, axis=axis) for axis in range(4)},
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check(CASES[name], ".nn")


@pytest.mark.parametrize("is_half", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_random_models_are_right_or_refused(seed, is_half):
    built, options = random_case(seed)
    try:
        check(built, ".nn", tolerance=2e-2 if is_half else 1e-3, fp16=is_half, **options)
    except UnsupportedError as error:
        assert any(excuse in str(error) for excuse in ("--input-shape", "3-D", "separate axes"))


def test_an_ordinary_network_is_plain():
    report = check(CNN, ".nn", sizes={"N": 3})
    assert "Transpose" not in kinds(report)
    assert written(report).version == 16
    assert written(report).layers[0].fields.activation == "Relu"
    assert not [note for note in report.notes if "needs Barracuda" in note]


@pytest.mark.parametrize("start", [0, 1])
def test_slices_of_a_free_batch(start):
    source = node("Slice", ("N", 4), ints(start, 1), ints(10**9, 3))
    check(source, ".nn", sizes=[{"N": 2}, {"N": 5}])


def test_indices_are_never_negative():
    (load,) = [x for x in written(convert(CASES["gather"], ".nn")).layers if x.kind == "Load"]
    assert load.datasets[0][1].numpy().tolist() == [[[[3, 0, 2]]]]
    source = node("Gather", weights(5, 3), (np.int64, (2, 2)))
    assert "Less" in kinds(check(source, ".nn", feeds=[np.array([[-1, 0], [-5, 4]])]))


def test_only_large_products_use_matmul():
    assert "MatMul" in kinds(convert(CASES["large_product"], ".nn"))
    assert "MatMul" not in kinds(check(node("MatMul", (2, 3, 4), (2, 4, 5)), ".nn"))


def test_half_weights():
    report = check(CNN, ".nn", fp16=True, tolerance=1e-2)
    assert written(report).version == 20


@pytest.mark.parametrize(
    "source",
    [
        node("Conv", IMAGE, weights(3, 4, 1, 1) * 1e6),
        node("Gather", (1, 3000), ints(2049, 5, 7), axis=1),
        node("Max", IMAGE, np.float32(1e-12)),
    ],
)
def test_weights_that_do_not_fit_keep_the_model_float32(source):
    report = check(source, ".nn", fp16=True)
    assert written(report).version == 16
    assert any("stays float32" in note for note in report.notes)


@pytest.mark.parametrize(("fp16", "release"), [(False, "2.2"), (True, "2.3")])
def test_one_note_names_the_newest_need(fp16, release):
    source = model("(float[1,4] x) => (y) { a = Sin(x) b = Erf(a) y = Round(b) }")
    (note,) = [n for n in convert(source, ".nn", fp16=fp16).notes if "needs Barracuda" in n]
    assert release in note


def test_outputs_by_pattern():
    report = convert(CNN, ".nn", outputs=["feat.*"])
    assert (written(report).outputs, kinds(report)) == (["features"], ["Conv2D"])


def test_names_become_ascii():
    source = node("Relu", IMAGE)
    source.graph.input[0].name = source.graph.node[0].input[0] = "größe"
    assert [name for name, _ in written(check(source, ".nn")).inputs] == ["gr__e"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (node("Conv", (1, 2, 4, 4, 4), weights(2, 2, 2, 2, 2)), "layer .* no 3-D Conv"),
        (node("Relu", (2, 2, 2, 2, 2)), "input 'x0'"),
        (node("Relu", (1, 2**16, 2**15)), "input 'x0'.* 32 bits"),
        (node("Tile", (2, 2**15), ints(2**15, 1)), "layer .* 32 bits"),
        (node("Pad", (2, 3), ints(0, 0, 0, 2**29), mode="wrap", opset=19), "limit"),
        (node("Conv", (1, 1, "H", "W"), weights(1, 1, 2, 2), dilations=[10**4] * 2), "limit"),
        (node("MaxPool", (1, 1, 1, "W"), kernel_shape=[1, 10**6], dilations=[1, 2]), "limit"),
    ],
)
def test_refusals(source, reason):
    with pytest.raises(UnsupportedError, match=reason):
        convert(source, ".nn")


NETRON_SCRIPT = """
import { readFileSync } from 'fs';
import { BinaryReader } from './base.mjs';
import { ModelFactory } from './barracuda.mjs';
const context = { read: async () => BinaryReader.open(readFileSync(process.argv[2])) };
const { layers } = await new ModelFactory().open(context);
const hex = (tensor) => Buffer.from(tensor.data).toString('hex');
console.log(JSON.stringify(layers.map((x) => [x.name, x.type, x.inputs, x.tensors.map(hex)])));
"""


@pytest.mark.skipif(not (shutil.which("node") and find_spec("netron")), reason="needs Netron")
def test_netron_reads_the_same_layers_and_weights(tmp_path):
    package = Path(find_spec("netron").origin).parent
    shutil.copy(package / "base.js", tmp_path / "base.mjs")
    parser = (package / "barracuda.js").read_text()
    bare = parser.replace("return new barracuda.Model(metadata, model)", "return model")
    (tmp_path / "barracuda.mjs").write_text(bare)
    (tmp_path / "main.mjs").write_text(NETRON_SCRIPT)
    report = convert(CNN, ".nn")
    command = ["node", tmp_path / "main.mjs", report.files[0]]
    theirs = json.loads(subprocess.check_output(command))
    assert theirs == [
        [x.name, LAYERS[x.kind], x.inputs, [t.numpy().tobytes().hex() for _, t in x.datasets]]
        for x in written(report).layers
    ]
    kernel = (weights(4, 3, 3, 3) / 4).transpose(2, 3, 1, 0)
    assert theirs[0][3][0] == kernel.tobytes().hex()
