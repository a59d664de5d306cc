"""Corners of ONNX's specification and of protobuf's wire format."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from nnconv import ModelError, UnsupportedError
from nnconv.formats.onnx.file.spans import header
from tests.support.onnx_models import check, convert, ints, model, node, saved, weights
from tests.support.runtimes import assert_close, run_converted

BOTH = pytest.mark.parametrize("target", [".param", ".onnx"])
FAR = 2**63 - 1
NUMBERS = {"zero": ints(0), "one": ints(1), "two": ints(2), "five": ints(5), "far": ints(FAR)}
LENGTH = "s = Shape(x) n = Gather(s, two)"
CEILING = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0, 0, 1, 1], "ceil_mode": 1}


def with_doubled_shape(built):
    """A second output that shows which shape nnconv took the first to have."""
    name = built.graph.output[0].name
    built.graph.node.append(helper.make_node("Shape", [name], ["shape"]))
    built.graph.node.append(helper.make_node("Add", ["shape", "shape"], ["doubled"]))
    built.graph.output.append(helper.make_tensor_value_info("doubled", 7, [None]))
    return built


def fused(op_type, *operands, **attributes):
    built = node(op_type, *operands, domain="com.microsoft", **attributes)
    built.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return built


DISPUTED = {
    "LpPool": node("LpPool", [1, 2, 4, 4], opset=18, **CEILING),
    "MaxPool": node("MaxPool", [1, 2, 4, 4], **CEILING),
    "half MaxPool": node("MaxPool", ("f2", [1, 2, 4, 4]), **CEILING),
    "MaxPool with indices": node("MaxPool", [1, 2, 4, 4], outputs=2, **CEILING),
    "dilated SAME": node(
        "MaxPool", [1, 2, 9], kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER"
    ),
    "ConvTranspose": node(
        "ConvTranspose",
        [1, 2, 4],
        weights(2, 3, 3),
        strides=[2],
        auto_pad="SAME_UPPER",
        output_padding=[1],
    ),
    "Squeeze": node("Squeeze", [1, 6, 1], ints()),
    "Slice": node("Slice", [1, 3, 5], ints(3), ints(FAR), ints(2), ints(-1)),
    "flag": node("ReduceSum", [2, 3], ints(), noop_with_empty_axes=2),
}


@pytest.mark.parametrize("passes", ["default", "fold"])
@pytest.mark.parametrize("name", DISPUTED)
def test_shapes_that_inference_and_runtime_dispute(name, passes):
    built = onnx.ModelProto.FromString(DISPUTED[name].SerializeToString())
    for output in built.graph.output:
        for dim in output.type.tensor_type.shape.dim:
            dim.Clear()
    check(with_doubled_shape(built), ".onnx", passes=passes)


@pytest.mark.parametrize(
    "text",
    [
        "a = Sub(n, five) y = Slice(x, a, far, two)",
        "h = Div(n, two) a = Neg(h) y = Slice(x, a, far, two)",
        "a = Sub(n, five) b = Sub(a, one) c = Max(b, m1) y = Gather<axis = 2>(x, c)",
        "y = Slice(x, five, far, two)",
        "a = Squeeze(n) b = Squeeze(five) c = Squeeze(one) y = Range(b, a, c)",
    ],
)
def test_indices_that_change_sign_or_cross(text):
    built = model(f"(float[1,3,L] x) => (y) {{ {LENGTH} {text} }}", NUMBERS, m1=ints(-1))
    check(with_doubled_shape(built), ".onnx", sizes=[{"L": n} for n in (1, 4, 7)])


def test_index_from_the_end_that_follows_from_a_free_size():
    text = f"{LENGTH} h = Div(n, two) a = Neg(h) t = Slice(x, a, far, two) u = Shape(t)"
    text += " k = Gather(u, two) y = Slice(x, zero, k, two)"
    report = check(model(f"(float[1,3,L] x) => (y) {{ {text} }}", NUMBERS), sizes={"L": 7})
    assert not report.notes


def test_history_may_be_empty():
    text = f"""(float[1,2,past,4] x) => (y, z) {{ {LENGTH} g = Greater(n, zero) z = Cast<to = 1>(g)
        t = Concat<axis = 0>(two, n, two, two) y = Reshape<allowzero = 1>(x, t) }}"""
    check(model(text, NUMBERS), ".onnx", sizes=[{"past": 0}, {"past": 3}])


@pytest.mark.parametrize("exponent", [np.array([30, 12], "i4"), np.array([20.5, 10], "f4")])
def test_large_powers_of_integers(exponent):
    report = convert(node("Pow", ints(3, 7), exponent), ".onnx")
    expected = (np.array([3.0, 7.0]) ** exponent.astype("f8")).astype(np.int64)
    assert run_converted(report, [])[0].tolist() == expected.tolist()


ADDED = "c = Cast<to = 1>(p) y = Add(x, c) }"
LOOP = "y = Loop(n, t) <body = b (int64[1] i, bool c) => (bool d, r) { d = Identity(c)"
CONVERTED = {
    "huge step": node("Slice", [1, 3, "L"], ints(1), ints(FAR), ints(2), ints(FAR)),
    "integer base": node("Pow", ("i8", [1, 9]), np.float32(5)),
    "negative exponent": model(
        "(float[1,3] x) => (y) { p = Pow(a, b)" + ADDED, a=ints(2, 1, -1), b=ints(-1, -2, -3)
    ),
    "empty product": model(
        "(float[1,4] x) => (y) { s = Shape<start = 2>(x) p = ReduceProd(s) " + ADDED
    ),
    "integer mean": node("ReduceMean", ("i4", [1, 5, 3]), axes=[2]),
    "size in double": model(
        """(float[1,100] x) => (y) { s = Shape<start = 1>(x) d = Cast<to = 11>(s) m = Mul(d, k)
        e = Cast<to = 7>(m) y = Slice(x, zero, e, one) }""",
        NUMBERS,
        k=np.float64(0.53),
    ),
    "empty part": model(
        "(float[1,3,4] x) => (y) { a, b, c = Split<axis = 1>(x, k) y = Concat<axis = 1>(c, b, a) }",
        k=ints(1, 0, 2),
    ),
    "counter of rank 1": model(
        "(float[3,4] x) => (y) { " + LOOP + " r = Gather(x, i) }> }", n=np.int64(3), t=np.bool_(1)
    ),
    "range before opset 11": model(
        f"""(float[1,3,L] x) => (y) {{ {LENGTH} o = ConstantOfShape<value = int64[1] {{1}}>(n)
        p = NonZero(o) {ADDED}""",
        NUMBERS,
        opset=9,
    ),
    "pool of bytes": node("MaxPool", ("u1", [1, 2, 6, 6]), kernel_shape=[2, 2], pads=[1, 0, 0, 0]),
    "private attribute": node("Relu", [1, 4], __origin=1),
}


@BOTH
@pytest.mark.parametrize("name", CONVERTED)
def test_corner(name, target):
    check(CONVERTED[name], target)


LENGTHS, FLAGS = np.array([3], "i4"), np.array([[1, 0, 1, 1, 0]], "i4")
PROJECTION = [1, "L", 8], weights(8, 24) / 3, weights(24)
SEPARATE = [1, 4, 8], [1, 5, 8], [1, 5, 6]
EMBEDDINGS = [("i4", [1, "L"])] * 2 + [weights(*s) for s in [(9, 8), (7, 8), (3, 8), (8,), (8,)]]
BEYOND_THE_STANDARD = [
    node("DynamicSlice", [1, 5], ints(1), ints(3), ints(1), opset=9),
    node("MeanVarianceNormalization", [2, 3, 4, 4], opset=8),
    node("MeanVarianceNormalization", [2, 3, 4, 4], opset=8, across_channels=1),
    node("MeanVarianceNormalization", [1, 3, 4, 4], opset=8, normalize_variance=0),
    fused("Attention", *PROJECTION, num_heads=2),
    fused("Attention", *PROJECTION, LENGTHS, num_heads=2, unidirectional=1),
    fused("Attention", *PROJECTION, FLAGS, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.2),
    fused("Attention", *PROJECTION, np.tri(5, dtype="i4")[None], None, [1, 2, 5, 5], num_heads=2),
    fused("Attention", *PROJECTION, 1 - FLAGS, num_heads=2, unidirectional=1),
    fused("MultiHeadAttention", *SEPARATE, num_heads=2),
    fused("MultiHeadAttention", *SEPARATE, None, LENGTHS, num_heads=2),
    fused("MultiHeadAttention", *SEPARATE, weights(22), FLAGS, [1, 2, 4, 5], num_heads=2),
]


@pytest.mark.parametrize("built", BEYOND_THE_STANDARD, ids=lambda m: m.graph.node[0].op_type)
def test_op_beyond_the_standard(built):
    check(built, sizes={"L": 5})


@pytest.mark.parametrize("rest", [1, 2], ids=["mask", "mask and positions"])
def test_embedding_with_its_norm(rest):
    built = fused("EmbedLayerNormalization", *EMBEDDINGS, *[("i4", [1, "L"])] * rest, outputs=2)
    built.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.INT32
    check(built, sizes={"L": 5}, feeds={"x7": np.array([[1, 1, 1, 0, 0]], "i4")})


def test_gemm_of_any_rank():
    x, weight, bias = weights(1, 4, 3), weights(4, 5), weights(5)
    report = convert(node("Gemm", [1, 4, 3], weight, bias, transA=1, opset=29))
    assert_close(run_converted(report, [x]), [x.swapaxes(1, 2) @ weight + bias])


def test_statistics_of_a_half_layer_norm_are_floats():
    text = "(float16[1,4] x) => (z) { y, m, r = LayerNormalization(x, w) z = Cast<to = 10>(m) }"
    check(model(text, w=weights(4).astype("f2")), ".onnx")


def branch(then_inputs, then_nodes, rest):
    return f"""(float[1,4] x, bool c) => (float[1,4] y) {{
        a = If(c) <then_branch = t ({then_inputs}) => (float[1,4] o) {{ {then_nodes} }},
            else_branch = e () => (float[1,4] p) {{ p = Abs(x) }}> {rest} }}"""


def test_folded_value_has_the_name_of_one_in_an_earlier_branch():
    text = branch("", "w = Relu(x) o = Neg(w)", "w = Neg(k) y = Add(a, w)")
    check(model(text, k=weights(4)), ".onnx")


@pytest.mark.parametrize("passes", ["default", "none"])
def test_old_branch_lists_its_weight_as_an_input(passes):
    built = model(branch("float[4] w", "o = Add(x, w)", "y = Relu(a)"), opset=9)
    built.graph.node[0].attribute[0].g.initializer.append(numpy_helper.from_array(weights(4), "w"))
    built.ir_version = 3
    check(built, ".onnx", passes=passes)


def test_floats_that_are_partly_packed_in_a_graph_that_comes_in_parts():
    built, values = node("Add", [1, 400], weights(400)), weights(400)
    del built.graph.initializer[:]
    tensor = helper.make_tensor("x1", onnx.TensorProto.FLOAT, [399], values[:-1].tolist())
    tensor.dims[0] = 400
    data = tensor.SerializeToString() + b"\x25" + values[-1].tobytes()
    graph = header(5, len(data)) + data
    path = saved(built)
    path.write_bytes(path.read_bytes() + header(7, len(graph)) + graph)
    check(path)


NESTED_LOOPS = """(float[3] x) => (y) {
    y = Loop(n, , x) <body = a (int64 i, bool c, s) => (c, t) {
        t = Loop(n, , s) <body = b (int64 j, bool d, u) => (d, v) { v = Sin(u) }> }> }"""
SURPLUS_OUTPUT = """(float[3] x) => (float[3] y) { t, y = own.F(x) }
    <domain: "own", opset_import: ["" : 17]> F (p) => (r) { r = Sin(p) }"""
FREE_SCALES = """(float[1,2,H,4] x) => (y) {
    s = Shape(x) c = Cast<to = 1>(s) d = Div(k, c) y = Upsample(x, d) }"""


@pytest.mark.parametrize(
    ("built", "words"),
    [
        (node("Relu", [0, 3]), "no empty tensors"),
        (node("Relu", [1, 2**32]), "only ONNX can hold"),
        (node("Tile", [1, 2], ints(1, 2**31)), "only ONNX can hold"),
        (node("Resize", [2, 1], None, np.array([1, 1e9], "f4")), "resizes an axis to more"),
        (node("Add", [2], np.ones(2, "c8")), "complex"),
        (node("Pow", ("i8", [3]), np.float32(0.5)), "may be a fraction"),
        (node("ReduceSum", [2, 3], keepdims=2), "must be 0 or 1"),
        (node("Conv", [1, 2, 8], weights(2, 2, 1), strides=[4], auto_pad="SAME_UPPER"), "disagree"),
        (model(NESTED_LOOPS, n=np.int64(1000)), "more than 1,000,000 nodes"),
        (model(FREE_SCALES, k=np.array([1, 2, 16, 8], "f4"), opset=9), "--input-shape x="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused(built, words):
    with pytest.raises(UnsupportedError, match=words):
        convert(built)


@pytest.mark.parametrize(
    ("built", "words"),
    [
        (node("HardSigmoid", [3], alpha=[0.5]), "'alpha' must be a number"),
        (node("Transpose", [2, 3], perm=[1.0, 0.0]), "list of whole numbers"),
        (node("Unsqueeze", [3], ints(0, -3)), "repeat"),
        (node("Tile", [3], ints(-1)), "size of -1"),
        (node("Split", [5], num_outputs=4, outputs=4, opset=18), "size of -1"),
        (node("AveragePool", ("u1", [1, 1, 6]), kernel_shape=[3]), "works on integers"),
        (node("Attention", *[[1, 2, 1, 4]] * 3, [3, 1], opset=23), "more queries or keys"),
        (node("Xor", [3], [3]), "not booleans"),
        (node("Conv", [1, 2, 8], weights(0, 2, 1)), "kernel is empty"),
        (model(SURPLUS_OUTPUT), "more inputs or outputs"),
        (node("SequenceMap", [3]), "not valid ONNX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed(built, words):
    with pytest.raises(ModelError, match=words):
        convert(built)
