import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from nnconv import ModelError, UnsupportedError
from tests.support.onnx_models import check, convert, from_nodes, ints, model, node, saved, weights
from tests.support.runtimes import assert_close, run_converted

both_targets = pytest.mark.parametrize("target", [".param", ".onnx"])
X = weights(1, 600)


def adding(constant):
    """x + constant, given as an initializer or as the attributes of a Constant node."""
    nodes = [
        helper.make_node("Cast", ["w"], ["f"], to=1),
        helper.make_node("Add", ["x", "f"], ["y"]),
    ]
    if isinstance(constant, dict):
        nodes.insert(0, helper.make_node("Constant", [], ["w"], **constant))
    built = from_nodes(nodes, [helper.make_tensor_value_info("x", 1, X.shape)], ["y"], {})
    built.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, X.shape))
    if isinstance(constant, TensorProto):
        built.graph.initializer.append(constant)
    elif isinstance(constant, onnx.SparseTensorProto):
        built.graph.sparse_initializer.append(constant)
    return built


def assert_adds(source, expected, target=".param", **options):
    assert_close(run_converted(convert(source, target, **options), [X]), [X + expected])


def sparse(indices, dims=(1, 600)):
    values = numpy_helper.from_array(np.float32([2, 3]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), dims)


@both_targets
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("code", [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16])
def test_element_types(code, raw, target):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    array = (np.arange(600) % 50 - 20 * (dtype.kind != "u")).astype(dtype)
    tensor = helper.make_tensor("w", code, [600], array.tobytes() if raw else array, raw)
    assert_adds(adding(tensor), array.astype(np.float32), target)
    assert_adds(adding({"value": tensor}), array.astype(np.float32), target, passes="none")


def test_unpacked_floats():
    tensor = TensorProto(name="w", data_type=1, dims=[600]).SerializeToString()
    tensor += b"".join(b"\x25" + number.tobytes() for number in X[0])
    path = saved(adding(None))

    def field(tag, data):
        return bytes([tag, len(data) & 0x7F | 0x80, len(data) >> 7]) + data

    path.write_bytes(path.read_bytes() + field(0x3A, field(0x2A, tensor)))
    assert_adds(path, X)


@both_targets
@pytest.mark.parametrize(
    "attribute",
    [{"value_float": 1.5}, {"value_floats": [0.5] * 600}, {"value_int": 3}, {"value_ints": [2]}],
)
def test_constant_forms(attribute, target):
    check(adding(attribute), target)


@both_targets
@pytest.mark.parametrize("indices", [[4, 9], [[0, 4], [0, 9]]])
def test_sparse(indices, target):
    dense = np.zeros(600)
    dense[[4, 9]] = 2, 3
    assert_adds(adding(sparse(indices)), dense, target)
    assert_adds(adding({"sparse_value": sparse(indices)}), dense, target)


@pytest.mark.parametrize("indices", [[4], [4, 600], [-1, 2], [[0, 1], [1, 1]], [0.0, 1.0]])
def test_bad_sparse_indices(indices):
    with pytest.raises(ModelError, match="sparse tensor 'w'"):
        convert(adding(sparse(indices)), ".onnx", passes="none")


@pytest.mark.parametrize("code", [1, 7, 8, 16, 22])
@pytest.mark.parametrize("dims", [[601], [2**32], [-1], [2**40, 2**40]])
def test_size_disagrees_with_data(code, dims):
    with pytest.raises(ModelError, match="tensor 'w'"):
        convert(adding(TensorProto(name="w", data_type=code, dims=dims, raw_data=b"0" * 8)))


def external(location, dims=(600,), **place):
    tensor = TensorProto(name="w", data_type=1, dims=dims, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **place}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


@both_targets
@pytest.mark.parametrize("place", [{}, {"offset": 3}, {"offset": 2**19 + 1, "length": 2400}])
def test_external_data(place, target):
    for constant in (tensor := external("sub/w.data", **place), {"value": tensor}):
        path = saved(adding(constant))
        (path.parent / "sub").mkdir()
        (path.parent / "sub/w.data").write_bytes(bytes(place.get("offset", 0)) + X.tobytes() + b"!")
        assert_adds(path, X, target)


def test_a_file_for_each_tensor_needs_few_descriptors(tmp_path):
    built = node("Sum", [2**16], *[np.ones(2**16, np.float32)] * 150)
    onnx.save(built, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    command = f"ulimit -n 256; {sys.executable} -m nnconv -q --passes none m.onnx out.onnx"
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True)
    assert len(onnx.load(tmp_path / "out.onnx").graph.initializer) == 150


@pytest.mark.parametrize(
    ("location", "place", "message"),
    [
        ("none", {}, "missing"),
        ("", {}, "missing"),
        ("a\0b", {}, "cannot read"),
        ("loop", {}, "'loop'"),
        ("empty", {}, "past the end"),
        ("data", {"offset": 4}, "past the end"),
        ("data", {"offset": -4}, "past the end"),
        ("data", {"offset": "x"}, "not a number"),
        ("data", {"length": 8}, "needs 2400 bytes"),
        ("../other", {}, "outside"),
        ("{tmp}/other", {}, "outside"),
        ("link", {}, "outside"),
        ("up/other", {}, "outside"),
    ],
)
def test_bad_external_data(location, place, message, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for name, content in {"data": X.tobytes(), "../other": X.tobytes(), "empty": b""}.items():
        (folder / name).write_bytes(content)
    for name, goal in {"link": "../other", "up": "..", "loop": "loop"}.items():
        (folder / name).symlink_to(goal)
    built = adding(external(location.format(tmp=tmp_path), **place))
    (folder / "m.onnx").write_bytes(built.SerializeToString())
    with pytest.raises(ModelError, match=message):
        convert(folder / "m.onnx")


def test_links_into_one_folder_of_blobs(tmp_path):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    (tmp_path / "blobs/a").write_bytes(adding(external("m.data")).SerializeToString())
    for name in ("blobs/b", "other"):
        (tmp_path / name).write_bytes(X.tobytes())
    (path := tmp_path / "snapshot/m.onnx").symlink_to("../blobs/a")
    (data := tmp_path / "snapshot/m.data").symlink_to("../blobs/b")
    assert_adds(path, X)
    data.unlink()
    data.symlink_to("../other")
    with pytest.raises(ModelError, match="outside"):
        convert(path)


@pytest.mark.parametrize("form", ["json", "textproto", "onnxtxt"])
@pytest.mark.parametrize("from_windows", [False, True])
def test_text_forms(form, from_windows, tmp_path):
    path = tmp_path / "model.txt"
    onnx.save(adding(numpy_helper.from_array(X, "w")), path, form)
    if from_windows:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_adds(path, X)
    path.write_bytes(path.read_bytes()[:400])
    with pytest.raises(ModelError, match=form):
        convert(path)


def test_deeply_nested_text(tmp_path):
    (path := tmp_path / "m.onnxtxt").write_text("<ir_version: 8> g (" + "seq(" * 100_000)
    with pytest.raises(ModelError, match="nested"):
        convert(path)


@pytest.mark.parametrize("name", ["model.pb", "model", "model.h5", "模型 1.ONNX"])
def test_any_suffix(name):
    check(saved(node("Relu", [1, 4]), name))


@both_targets
def test_long_name_of_the_domain(target):
    built = model("(float[1,4] x) => (y) { a = Relu(x) y = Softmax(a) }")
    built.opset_import[0].domain = "ai.onnx"
    check(built, target)


@both_targets
@pytest.mark.parametrize("opset", range(1, 7))
def test_early_opsets(opset, target):
    built = model("(float[1,600] x) => (float[1,600] y) { y = Relu(x) }", opset=opset)
    if target == ".onnx":
        assert onnx.load(convert(built, target).files[0]).graph.node == built.graph.node
    else:
        assert_close(run_converted(convert(built), [X]), [X.clip(0)])


@both_targets
@pytest.mark.parametrize("name", [b"\xff\xfe\xc0Q", b"a b\n", b"0=1,", "éé".encode()])
def test_odd_names(name, target):
    built = model("(float[1,600] QQQQ) => (QQQQ2) { QQQQ1 = Neg(QQQQ) QQQQ2 = Sub(w, QQQQ1) }", w=X)
    path = saved(built)
    path.write_bytes(path.read_bytes().replace(b"QQQQ", name))
    assert_adds(path, X, target)


FUNCTIONS = """(float[1,4] x) => (float[1,4] y) { y = my.Outer<slope = 0.3>(x) }
<domain: "my", opset_import: ["" : 17, "my" : 1]>
Outer<slope>(a) => (b) { t = my.Inner<k: float = @slope>(a) b = my.Inner(t) }
<domain: "my", opset_import: ["" : 17, "my" : 1]>
Inner<k: float = 0.5>(a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }"""


@both_targets
def test_functions(target):
    check(model(FUNCTIONS), target, feeds=[-np.ones((1, 4), np.float32)])


@both_targets
def test_recursion_and_explosion_are_refused(target):
    built = model(FUNCTIONS)
    built.functions[0].node[1].op_type = "Outer"
    with pytest.raises(ModelError, match="'Outer' calls itself"):
        convert(built, target, passes="none")
    for level in range(40):
        built.functions.append(built.functions[0])
        built.functions[-1].name = f"F{level}"
        for call in built.functions[-1].node:
            call.op_type = f"F{level - 1}" if level else "Inner"
    built.graph.node[0].op_type = "F39"
    with pytest.raises(ModelError, match="expand to more than"):
        convert(built, target)


@both_targets
def test_unsorted_nodes_and_subgraphs(target):
    built = model(
        """(float[1,600] x) => (float[1,600] y) {
            y = If<then_branch = t () => (float[1,600] r) { r = Sub(w, s) s = Identity(n) },
                   else_branch = e () => (float[1,600] q) { q = Abs(x) }>(c)
            n = Neg(x) }""",
        w=X,
        c=np.array(True),
    )
    assert_adds(built, X, target, passes="none")


@both_targets
def test_input_without_a_shape(target):
    built = node("Relu", [1, 600])
    for port in (*built.graph.input, *built.graph.output):
        port.type.tensor_type.ClearField("shape")
    report = convert(built, target, input_shapes={"x0": [1, 600]})
    assert_close(run_converted(report, [X]), [X.clip(0)])
    with pytest.raises(UnsupportedError, match="--input-shape x0="):
        convert(built)
    built.graph.input[0].ClearField("type")
    with pytest.raises(ModelError, match="input 'x0' has no type"):
        convert(built, target)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_ncnn_takes_every_float_as_float32(dtype):
    report = check(node("Mul", (dtype, [1, 600]), X.astype(dtype)), tolerance=1e-3)
    assert report.inputs[0].dtype == report.outputs[0].dtype == "float32"


@pytest.mark.parametrize(
    ("shape", "axes", "is_guess"),
    [
        (["batch", 4], [1], False),
        (["N", 4], [1], True),
        ([None, 5, 4], [1, 2], True),
        (["N", 2, 3, 4], [1, 2, 3], False),
        (["seq", 1, 4], [0, 1, 2], False),
        ([3, 4], [0, 1], False),
        (["N"], [0], False),
    ],
)
def test_batch_axis(shape, axes, is_guess):
    report = check(node("Relu", shape), sizes={"seq": 5})
    assert report.inputs[0].axes == axes
    assert any("taken for a batch" in note for note in report.notes) == is_guess


def test_a_guessed_batch_can_be_given_a_size():
    built = model("(float[N,4] x) => (y) { y = ReduceSum(x, a) }", a=ints(0))
    assert not check(built, input_shapes={"x": [5, 4]}).notes
