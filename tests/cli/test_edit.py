import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.cli import main
from nnconv.edit.session import OPERATIONS
from tests.support.handmade_h5 import layer, write_sequential
from tests.support.runtimes import assert_close, run_onnx

pytestmark = pytest.mark.usefixtures("source")

ROOT = Path(__file__).parents[2]
STORED_SCRIPT = Path(__file__).with_name("edits_v1.json")
IMAGE = np.random.default_rng(0).normal(size=(1, 6, 8, 3)).astype(np.float32)


def edit(options, files="model.h5 out.onnx"):
    assert main(["edit", *files.split(), "--report", "report.json", *options.split()]) == 0
    return json.loads(Path("report.json").read_text())


def ends(report):
    return {port["name"]: port["shape"] for port in report["inputs"] + report["outputs"]}


def outputs(*names):
    return run_onnx("out.onnx", {"image": IMAGE}, names)


def script(*edits, path="edits.json", version=1, encoding="utf-8"):
    Path(path).write_text(json.dumps({"format_version": version, "edits": edits}), encoding)


@pytest.fixture
def refusal(capsys):
    def refusal(options):
        Path("out.onnx").write_text("old")
        before = set(Path().iterdir())
        assert main(["edit", "model.h5", "out.onnx", "--report", "r.json", *options.split()]) == 1
        assert Path("out.onnx").read_text() == "old"
        assert set(Path().iterdir()) == before
        return capsys.readouterr().err

    return refusal


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--rename image=a --rename a=b", {"b": [None, 6, 8, 3], "dense": [None, 5]}),
        ("--batch 4", {"image": [4, 6, 8, 3], "dense": [4, 5]}),
        ("--batch 4 --batch N", {"image": [None, 6, 8, 3], "dense": [None, 5]}),
        ("--input-shape image=2,?,9,3", {"image": [2, 6, 9, 3], "dense": [2, 5]}),
        ("--input-shape 2,5,5,3 --batch 3", {"image": [3, 5, 5, 3], "dense": [3, 5]}),
        ("--delete pool", {"image": [None, 6, 8, 3], "dense": [None, 6, 8, 5]}),
        ("--delete-from dense", {"image": [None, 6, 8, 3], "pool": [None, 4]}),
        ("--add-output pool --remove-output dense", {"image": [None, 6, 8, 3], "pool": [None, 4]}),
        ("--inputs relu --outputs pool", {"relu": [None, 6, 8, 4], "pool": [None, 4]}),
        (
            "--set conv.strides=2,4 --outputs conv",
            {"image": [None, 6, 8, 3], "conv": [None, 3, 2, 4]},
        ),
    ],
)
def test_options(options, expected):
    assert ends(edit(options)) == expected


def test_weights_and_attributes_change_the_numbers():
    kernel = np.arange(8.0).reshape(2, 4).T
    np.save("w.npy", kernel)
    np.save("b.npy", np.array([1, -1], ">i2"))
    weights = "--weight dense/kernel=w.npy --weight dense/bias=b.npy"
    edit(f"{weights} --set dense.activation=linear --add-output pool")
    dense, pool = outputs("dense", "pool")
    assert_close([dense], [pool @ kernel + [1, -1]])


def test_passes_run_only_when_asked_for(capsys):
    plain = edit("-q", "model.h5 out.param")
    assert not capsys.readouterr().out
    assert "BatchNorm" in plain["layer_counts"]
    size = Path("out.bin").stat().st_size
    assert "BatchNorm" not in edit("--passes default", "model.h5 out.param")["layer_counts"]
    edit("--fp16", "model.h5 out.param")
    assert Path("out.bin").stat().st_size < size
    assert ends(edit("--io-layout source", "model.h5 out.param"))["image"] == [6, 8, 3]


@pytest.mark.parametrize("name", ["a.b", "a=b", "a,b", "a.b=c,d"])
def test_names_with_punctuation(name):
    weights = {"kernel": np.eye(3), "bias": np.zeros(3)}
    layers = [layer("Dense", name, weights, units=3), layer("ReLU", "last")]
    write_sequential("model.h5", (6, 8, 3), layers)
    np.save("b=1.npy", np.ones(3))
    changes = f"--set {name}.activation=tanh --weight {name}/bias=b=1.npy --outputs {name}"
    edit(f"{changes} --rename {name}=x=y --rename x=y=z")
    assert_close(outputs("z"), [np.tanh(IMAGE + 1)])


@pytest.mark.parametrize("name", ["m.onnx", "m.param", "m.nn"])
def test_in_place(name):
    nnconv.convert("model.h5", name)
    edit("--rename dense=y", f"{name} other{Path(name).suffix}")
    edit("--rename dense=y", f"{name} {name}")
    assert nnconv.load(name).output_ports[0].name == "y"
    for path in Path().glob("other.*"):
        assert path.read_bytes() == path.with_stem("m").read_bytes()


def test_a_version_1_script_keeps_working():
    assert {step.edit["op"] for step in nnconv.read_script(STORED_SCRIPT)} == set(OPERATIONS)
    x = np.arange(96, dtype=np.uint8).reshape(2, 4, 4, 3)
    edit("--input-shape 2,4,4,3 --outputs conv")
    means = run_onnx("out.onnx", {"image": x.astype(np.float32)}, ["conv"])[0].mean((1, 2))
    shutil.copy(STORED_SCRIPT, "edits.json")
    assert list(ends(edit("--script edits.json"))) == ["pixels", "scaled", "pool"]
    found = run_onnx("out.onnx", {"pixels": x}, ["scaled", "pool"])
    assert_close(found, [(means[:, :2] + [1, 2]) * 3, means])


def test_a_script_with_a_byte_order_mark_takes_its_turn():
    script({"op": "rename", "old": "a", "new": "b"}, encoding="utf-8-sig")
    assert "c" in ends(edit("--rename image=a --script edits.json --rename b=c"))


def test_a_failing_script_names_its_step(refusal):
    script({"op": "batch", "size": 2}, {"op": "delete", "node": "dropuot"})
    assert refusal("--script edits.json") == (
        "nnconv: model.h5: step 2 of edits.json (delete): "
        "there is no layer 'dropuot'. Did you mean 'dropout'?\n"
    )


def test_a_scripts_files_stay_in_its_folder(refusal):
    Path("sub").mkdir()
    for path in ("b.npy", "sub/b.npy"):
        np.save(path, np.ones(5))
    Path("sub/link.npy").symlink_to("../b.npy")
    for file in ("../b.npy", str(Path("b.npy").resolve()), "link.npy"):
        script({"op": "set_weight", "name": "dense/bias", "file": file}, path="sub/e.json")
        assert "outside the script's folder" in refusal("--script sub/e.json")
    script({"op": "set_weight", "name": "dense/bias", "file": "b.npy"}, path="sub/e.json")
    edit("--script sub/e.json")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"format_version": 2, "edits": []}', "has format_version 2, and this nnconv reads 1"),
        ('{"format_version": true, "edits": []}', "has format_version True"),
        ('{"format_version": 1, "edits": [', "cannot read the script"),
        ("[]", "not an edit script"),
        ('{"format_version": 1, "edits": [3]}', 'an object with an "op"'),
        ('{"format_version": 1, "edits": [{"op": "renme"}]}', "Did you mean 'rename'"),
        ('{"format_version": 1, "edits": [{"op": "batch"}]}', "needs the field 'size'"),
        ('{"format_version": 1, "edits": [{"op": "batch", "size": 1.5}]}', "cannot be '1.5'"),
    ],
)
def test_bad_scripts(refusal, text, reason):
    Path("edits.json").write_text(text)
    assert reason in refusal("--script edits.json")


def test_bad_arrays(refusal):
    np.save("pickled.npy", np.array([{}] * 5), allow_pickle=True)
    np.save("whole.npy", np.ones(5))
    whole = Path("whole.npy").read_bytes()
    Path("short.npy").write_bytes(whole[:-4])
    Path("header.npy").write_bytes(whole.replace(b"}", b"("))
    Path("empty.npy").touch()
    for name in ("pickled", "short", "header", "empty"):
        assert f"cannot read {name}.npy" in refusal(f"--weight dense/bias={name}.npy")
    assert "there is no file" in refusal("--weight dense/bias=missing.npy")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--rename imag=x", "Did you mean 'image'?"),
        ("--rename a=b --rename image=a", "edit 1 (rename): there is no tensor 'a'"),
        ("--set conv.stride=2", "Did you mean 'strides'?"),
        ("--weight dense/kernal=w.npy", "Did you mean 'dense/kernel'"),
        ("--add-output pol", "Did you mean 'pool'"),
        ("--set dense.units=3", "the model would be invalid: layer 'dense'"),
        ("--set conv.strides=0", "layer 'conv'"),
        ("--set dense.activation=bogus", "bogus"),
        ("--batch 0", "not a batch size"),
        ("--remove-output dense", "no outputs"),
    ],
)
def test_errors_name_the_model(refusal, options, reason):
    message = refusal(options)
    assert message.startswith("nnconv: model.h5: ")
    assert reason in message


@pytest.mark.parametrize("options", ["--rename image", "--set conv=2", "--weight =w.npy"])
def test_bad_usage(options, capsys):
    with pytest.raises(SystemExit, match="2"):
        edit(options)
    assert "is not like" in capsys.readouterr().err


def test_the_manuals_examples():
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/edit.md").read_text(), re.S))
    shutil.copytree(ROOT / "examples", "examples")
    Path("edits.json").write_text(blocks["json"])
    np.save("w.npy", np.ones((8, 3)))
    np.save("b.npy", np.ones(3))
    exec(blocks["python"], {"nnconv": nnconv})
    assert nnconv.load("tiny.onnx").input_ports[0].name == "pixels"
    for line in blocks["sh"].splitlines():
        assert main(line.partition("#")[0].split()[1:]) == 0


def test_a_name_that_no_file_can_hold_is_refused(source):
    edit = {"op": "rename", "old": "image", "new": "a\ud800"}
    with pytest.raises(nnconv.EditError, match="'new' cannot be"):
        nnconv.apply_edits(nnconv.load(source), [edit])
