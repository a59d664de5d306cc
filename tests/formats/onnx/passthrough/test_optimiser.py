"""ONNX to ONNX: nothing lost without passes, and nothing larger or different with them."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import nnconv
from nnconv.formats.onnx.file import writer
from tests.support.onnx_models import check, convert, ints, model, node, saved, weights

EVERYTHING = """
<ir_version: 10, opset_import: ["" : 21, "local" : 1, "vendor" : 3], producer_name: "maker",
 producer_version: "2", domain: "org.example", model_version: 7, doc_string: "all of it",
 metadata_props: ["labels": "cat,dog"]>
main (float[N,4] x, bool flag, seq(float[2]) items, optional(float[3]) maybe, float[4] bias)
  => (float[N,4] y, int64 count, bool present, float[N,4] z, string[2] text)
<float[4] bias = {1, 2, 3, 4}, string[2] words = {"a", "b"}, float[N,4] shifted>
{
  [first] shifted = Add(x, bias)
  unused = Neg(x)
  two = Constant<value_float = 2.0>()
  y = If(flag) <then_branch = a () => (float[N,4] p) { p = Mul(shifted, two) },
                else_branch = b () => (float[N,4] q) { q = local.Twice(shifted) }>
  count = SequenceLength(items)
  present = OptionalHasElement(maybe)
  z = vendor.Mystery<mode = "odd">(x, bias)
  text = Identity(words)
}
<domain: "local", opset_import: ["" : 21]>
Twice (a) => (b) { b = Add(a, a) }
"""


def everything():
    built = onnx.parser.parse_model(EVERYTHING)
    built.graph.doc_string = built.graph.node[0].doc_string = "kept"
    built.graph.initializer[0].doc_string = built.graph.input[0].doc_string = "also kept"
    built.graph.initializer.extend(
        helper.make_tensor(f"t{code}", code, [3], [1, 2, 3])
        for code in (TensorProto.FLOAT8E4M3FN, TensorProto.INT4, TensorProto.BFLOAT16)
    )
    parts = numpy_helper.from_array(weights(2), "thin"), numpy_helper.from_array(ints(1, 5))
    built.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [8]))
    return built


def canonical(built):
    """Without what carries no meaning: the order of weights, and how their numbers are encoded."""
    tensors = sorted(built.graph.initializer, key=lambda tensor: tensor.name)
    stored = [
        (t.name, t.data_type, t.doc_string, numpy_helper.to_array(t).tolist()) for t in tensors
    ]
    built.graph.ClearField("initializer")
    nodes = sorted(map(str, built.graph.node))
    built.graph.ClearField("node")
    return stored, nodes, str(built)


def written(report):
    return onnx.load(report.files[0])


def kinds(report):
    return Counter(each.op_type for each in written(report).graph.node)


def test_nothing_is_lost_without_passes():
    assert canonical(written(convert(everything(), ".onnx", passes="none"))) == canonical(
        everything()
    )


def test_passes_keep_what_they_do_not_understand():
    result, source = written(convert(everything(), ".onnx")), everything()
    onnx.checker.check_model(result, full_check=True)
    for field in ("functions", "opset_import", "metadata_props", "doc_string", "ir_version"):
        assert getattr(result, field) == getattr(source, field)
    assert list(result.graph.input) == list(source.graph.input)[:4]
    assert result.graph.output == source.graph.output
    for kind in ("Mystery", "If", "OptionalHasElement"):
        assert next(n for n in source.graph.node if n.op_type == kind) in result.graph.node


def test_report_describes_an_optional_input():
    port = convert(everything(), ".onnx").inputs[3]
    assert (port.shape, port.dtype) == ([3], "float32")


def conv_block(opset=17, dtype=np.float32):
    name = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    arrays = {"w": weights(8, 4, 3, 3), "s": weights(8), "m": weights(8, seed=1)}
    arrays |= {"v": weights(8) ** 2 + 1, "d": weights(8, 40), "b": weights(40)}
    return model(
        f"""({name}[N,4,3,3] x) => (y) {{
            c = Conv(x, w)  n = BatchNormalization(c, s, m, m, v)  i = Identity(n)
            f = Flatten(i)  p = MatMul(f, d)  y = Add(p, b) }}""",
        {key: array.astype(dtype) for key, array in arrays.items()},
        opset=opset,
    )


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 23])
def test_layers_fuse_in_the_models_own_opset(opset):
    report = check(conv_block(opset), ".onnx", sizes={"N": 3})
    assert kinds(report) == {"Conv": 1, "Flatten": 1, "Gemm": 1}
    assert written(report).opset_import[0].version == opset


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats_keep_their_type(dtype):
    result = written(convert(conv_block(dtype=dtype), ".onnx"))
    onnx.checker.check_model(result, full_check=True)
    assert {numpy_helper.to_array(t).dtype for t in result.graph.initializer} == {np.dtype(dtype)}
    assert len(result.graph.node) == 5


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w)  b = Mul(a, k)  c = MatMul(b, w)  y = Mul(c, k)",
        "v = Identity(w)  a = MatMul(x, v)  b = Mul(a, k)  y = MatMul(b, w)",
        "t = Transpose(w)  a = MatMul(x, t)  y = MatMul(a, w)",
        "a = Gemm<transB = 1>(x, w)  b = Add(a, k)  y = MatMul(b, w)",
        "t = Cast<to = 1>(half)  a = MatMul(x, t)  y = Mul(a, k)",
        "u = Identity(half)  t = Cast<to = 1>(u)  y = MatMul(x, t)",
        "t = ConstantOfShape(size)  a = Exp(t)  y = MatMul(x, a)",
    ],
)
def test_weights_are_neither_copied_nor_widened(body):
    arrays = {"w": weights(64, 64), "k": weights(64), "size": ints(64, 64)}
    arrays["half"] = weights(64, 64).astype(np.float16)
    used = {name: array for name, array in arrays.items() if name in re.findall(r"\w+", body)}
    source = model(f"(float[2,64] x) => (y) {{ {body} }}", used)
    assert Path(check(source, ".onnx").files[0]).stat().st_size <= source.ByteSize()


def test_quantised_nodes_stay():
    source = model(
        """(float[1,4] x) => (y) {
            q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
            w = DequantizeLinear(stored, s, z)  p = MatMul(d, w)  y = Add(p, b) }""",
        s=np.float32(0.1),
        z=np.int8(0),
        stored=(weights(4, 3) * 9).astype(np.int8),
        b=weights(3),
    )
    assert sorted(map(str, written(check(source, ".onnx")).graph.node)) == sorted(
        map(str, source.graph.node)
    )


@pytest.mark.parametrize(
    ("opset", "step"),
    [
        (7, "Max(t, t)"),
        (7, "Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(t)"),
        (9, "Slice<starts = [1], ends = [4], axes = [0]>(t)"),
        (9, "Softmax<axis = 3>(t)"),
        (9, 'Pad<pads = [0, 1, 0, 0, 0, 0, 1, 0], mode = "reflect">(t)'),
        (11, "ReduceL2<axes = [1]>(t)"),
        (11, "LogSoftmax<axis = 1>(t)"),
        (13, "LRN<size = 3>(t)"),
    ],
)
def test_nodes_between_transposes_stay_valid(opset, step):
    text = f"t = Transpose<perm = [0,2,3,1]>(x)  u = {step}  y = Transpose<perm = [0,3,1,2]>(u)"
    source = model(f"(float[N,4,H,6] x) => (y) {{ {text} }}", opset=opset)
    assert kinds(check(source, ".onnx", sizes={"N": 3})).total() <= 3


def test_size_that_depends_on_data_is_still_computed():
    text = (
        "(float[8] x) => (y) { r = Relu(x)  n = NonZero(r)  s = Shape(n)  y = ConstantOfShape(s) }"
    )
    assert kinds(check(model(text), ".onnx"))["NonZero"] == 1


def test_slices_of_different_axes_merge():
    text = "(float[N,6,6] x) => (y) { a = Slice(x, one, four, one)  y = Slice(a, one, four, two) }"
    report = check(model(text, one=ints(1), two=ints(2), four=ints(4)), ".onnx")
    assert kinds(report) == {"Slice": 1}


def test_fp16_leaves_a_weight_that_overflows():
    text = "(float[1,32] x) => (y) { a = MatMul(x, small)  y = MatMul(a, large) }"
    source = model(text, small=weights(32, 32), large=weights(32, 32) * 1e6)
    report = check(source, ".onnx", fp16=True, tolerance=2e-3)
    types = {t.name: t.data_type for t in written(report).graph.initializer}
    assert types == {"small:fp16": TensorProto.FLOAT16, "large": TensorProto.FLOAT}
    assert any("'large'" in note for note in report.notes)


@pytest.mark.parametrize("passes", ["none", "default"])
def test_input_shapes_and_names_are_applied(passes):
    source = node("Relu", ["N", "W"])
    options = {"input_shapes": {"x0": [2, 5]}, "blob_names": "pnnx", "passes": passes}
    graph = written(check(source, ".onnx", **options)).graph
    for port, name in ((graph.input[0], "in0"), (graph.output[0], "out0")):
        assert (port.name, [d.dim_value for d in port.type.tensor_type.shape.dim]) == (name, [2, 5])


@pytest.mark.parametrize("limit", [2000, writer.MAX_FILE_BYTES])
def test_in_place_with_external_data(limit, monkeypatch):
    monkeypatch.setattr(writer, "MAX_FILE_BYTES", limit)
    path = saved(conv_block())
    contents = []
    for _ in range(3):
        report = nnconv.convert(path, path)
        contents.append([Path(file).read_bytes() for file in report.files])
    assert len(report.files) == (2 if limit == 2000 else 1)
    assert contents[1] == contents[2]
    assert onnx.load(path).graph.initializer[0].raw_data == (
        written(check(conv_block(), ".onnx")).graph.initializer[0].raw_data
    )


def test_same_input_gives_same_bytes():
    path = saved(everything())
    assert len({Path(convert(path, ".onnx").files[0]).read_bytes() for _ in range(3)}) == 1


@pytest.mark.parametrize("passes", ["none", "default"])
def test_constant_outputs(passes):
    source = model("(float[2] x) => (y, z, k) { y = Neg(k)  z = Relu(x) }", k=weights(3))
    check(source, ".onnx", passes=passes)
