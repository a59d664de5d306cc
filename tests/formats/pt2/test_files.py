"""Archives that are old, damaged or not what they seem, and the formulas of sizes."""

import pickle

import pytest

import nnconv
from nnconv.formats.pt2.file.formulas import size_of
from nnconv.sizes import free, leaves, maximum
from tests.support.pt2_files import EXPORTS, PROGRAM, WEIGHTS, body_of, members_of, write_archive

S = "Symbol('s0', positive=True, integer=True)"


def weight(members):
    return members[WEIGHTS]["config"]["conv.bias"]


def meta(members):
    return weight(members)["tensor_meta"]


def conv(members):
    return next(node for node in body_of(members)["nodes"] if "conv2d" in node["target"])


def add_argument(members):
    conv(members)["inputs"].append({"name": "fast", "arg": {"as_bool": True}})


def resize_result(members):
    body_of(members)["tensor_values"]["relu_"]["sizes"] = [{"as_int": 5}]


def overlap_weights(members):
    members["archive/data/weights/large"] = bytes(2**21)
    for first in range(300):
        sizes = {"sizes": [{"as_int": 2**18}], "storage_offset": {"as_int": first}}
        entry = weight(members) | {"path_name": "large", "tensor_meta": meta(members) | sizes}
        members[WEIGHTS]["config"][f"w{first}"] = entry
        spec = {"parameter": {"arg": {"name": "p_conv_bias"}, "parameter_name": f"w{first}"}}
        members[PROGRAM]["graph_module"]["signature"]["input_specs"].append(spec)


def change_through_many_views(members):
    def call(op, given, result):
        body_of(members)["tensor_values"][result] = body_of(members)["tensor_values"]["x"]
        return {
            "target": f"torch.ops.aten.{op}.default",
            "inputs": [{"name": "self", "arg": {"as_tensor": {"name": given}}}],
            "outputs": [{"as_tensor": {"name": result}}],
        }

    views = [call("alias", f"v{at - 1}" if at else "x", f"v{at}") for at in range(300)]
    body_of(members)["nodes"] += [*views, *[call("relu_", "v299", "v299")] * 300]


CHANGES = {
    "claim to decompress": overlap_weights,
    "too many views": change_through_many_views,
    "kept in a pickle": lambda m: weight(m).update(use_pickle=True),
    "before 2.9": lambda m: m.update({"archive/data/weights/model.pt": pickle.dumps({})}),
    "past the end": lambda m: meta(m).update(storage_offset={"as_int": 1}),
    "cannot be a size": lambda m: meta(m).update(strides=[{"as_int": -1}]),
    "repeat more than": lambda m: meta(m).update(
        sizes=[{"as_int": 2**30}], strides=[{"as_int": 0}]
    ),
    "is missing": lambda m: weight(m).update(path_name="../../../model.pt2"),
    "complex64 tensor": lambda m: meta(m).update(dtype=10),
    "big-endian": lambda m: m.update({"archive/byteorder": b"big"}),
    "version 9": lambda m: m[PROGRAM]["schema_version"].update(major=9),
    "not valid JSON": lambda m: m.update({PROGRAM: b"[" * 100_000}),
    "no exported program": lambda m: m.pop(PROGRAM),
    "holds 2 programs": lambda m: m.update({"archive/models/other.json": {}}),
    "made before": lambda m: body_of(m)["nodes"].reverse(),
    "effect that is unknown": lambda m: conv(m).update(outputs=[]),
    "argument 'fast' is unknown": add_argument,
    "but the file records": resize_result,
}


@pytest.mark.parametrize("message", CHANGES)
def test_refusals(message, tmp_path):
    CHANGES[message](members := members_of(EXPORTS / "small.pt2"))
    with pytest.raises(nnconv.NnconvError, match=message):
        nnconv.convert(write_archive(tmp_path / "model.pt2", members), tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["m/data.pkl"], "a PyTorch checkpoint"),
        (["m/data.pkl", "m/constants.pkl"], "a TorchScript file"),
        (["serialized_exported_program.json", "serialized_state_dict.pt"], "before 2.9"),
    ],
)
def test_other_files_of_pytorch_get_the_lines_that_export(names, message, tmp_path):
    with pytest.raises(nnconv.ModelError, match=rf"(?s){message}.*torch\.export\.save\("):
        nnconv.load(write_archive(tmp_path / "model.pt", dict.fromkeys(names, b"")))


def test_an_extra_file_does_not_make_it_a_keras_model(tmp_path):
    members = members_of(EXPORTS / "small.pt2") | {"archive/extra/config.json": {}}
    assert nnconv.load(write_archive(tmp_path / "model", members)).info.source_format == "pt2"


def test_formulas():
    n = free("n")
    text = (
        f"Add(Mul(Integer(-2), Pow({S}, Integer(2))), Max(Integer(3), FloorDiv({S}, Integer(2))))"
    )
    assert size_of(text, {"s0": n}) == maximum(3, n // 2) - 2 * n * n


@pytest.mark.parametrize(
    "text",
    [
        "print('run')",
        "Symbol('u0')",
        "Add(Integer(1)",
        "Integer(1))",
        f"FloorDiv({S}, Integer(0))",
        "Pow(Integer(9), Integer(999999999999))",
        "Pow(" * 200 + f"Add({S}, Integer(1))" + ", Integer(4))" * 200,
        "Add(" * 100_000,
    ],
    ids=lambda text: text[:24],
)
def test_other_text_is_an_unknown_size(text, capsys):
    assert {atom.kind for atom in leaves(size_of(text, {"s0": free("n")}))} == {"unknown"}
    assert not capsys.readouterr().out
