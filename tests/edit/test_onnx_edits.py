"""Each edit of an ONNX model, judged by running the result in onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import nnconv
from tests.support.onnx_models import from_nodes, ints, model, saved, session_of, weights

IMAGES = weights(4, 3, 64, 64)
IMAGE = IMAGES[:1]
KERNEL, BIAS = weights(1000, 512) / 23, weights(1000)


def edit(op, **fields):
    return {"op": op} | fields


def edited(source, *edits):
    path = saved(source) if isinstance(source, onnx.ModelProto) else source
    target = path.with_name("edited.onnx")
    nnconv.convert(nnconv.apply_edits(nnconv.load(path), edits), target, passes="none")
    onnx.checker.check_model(target, full_check=True)
    return target


def run(source, **feeds):
    session = session_of(source)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))


def close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def softmax(x, axis=1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def sizes_of(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def resnet18():
    nodes, stored = [], {"flat_shape": ints(1, 512), "kernel": KERNEL, "bias": BIAS}

    def add(kind, name, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [name], f"/{name}", **attributes))
        return name

    def conv(name, x, before, after, size, stride):
        stored[f"{name}.w"] = weights(after, before, size, size) / (size * before**0.5)
        return add("Conv", name, x, f"{name}.w", strides=[stride] * 2, pads=[size // 2] * 4)

    x = add("Relu", "stem_relu", conv("stem", "image", 3, 64, 7, 2))
    x, before = add("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for i, after in enumerate([64, 64, 128, 128, 256, 256, 512, 512]):
        y = add("Relu", f"r{i}", conv(f"a{i}", x, before, after, 3, after // before))
        y = conv(f"b{i}", y, after, after, 3, 1)
        x = x if after == before else conv(f"skip{i}", x, before, after, 1, 2)
        x, before = add("Relu", f"block{i}", add("Add", f"sum{i}", x, y)), after
    x = add("Reshape", "flat", add("GlobalAveragePool", "mean", x), "flat_shape")
    add("Softmax", "probs", add("Gemm", "logits", x, "kernel", "bias", transB=1), axis=1)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, IMAGE.shape)
    return onnx.shape_inference.infer_shapes(from_nodes(nodes, [image], ["probs"], stored))


@pytest.fixture(scope="module")
def net():
    """Its path, and the tensors that the unedited model computes for each of IMAGES."""
    built = resnet18()
    path = saved(built)
    built.graph.output.extend(built.graph.value_info)
    session, names = session_of(built), [output.name for output in built.graph.output]
    rows = [session.run(None, {"image": image[None]}) for image in IMAGES]
    return path, {name: np.concatenate(parts) for name, parts in zip(names, zip(*rows))}


HEAD = weights(3, 512) / 23
CASES = {
    "bridge": ([edit("delete", node="/probs")], lambda t: {"probs": t["logits"]}),
    "dependents": (
        [edit("delete", node="/logits", mode="dependents")],
        lambda t: {"flat": t["flat"]},
    ),
    "alone and rewire": (
        [
            edit("delete", node="/block7", mode="alone"),
            edit("rewire", node="/mean", input=0, tensor="sum7"),
        ],
        lambda t: {"probs": softmax(t["sum7"].mean((2, 3)) @ KERNEL.T + BIAS)},
    ),
    "add a weight and a node": (
        [
            edit("add_weight", name="heat", values=2.0),
            edit("add_node", name="cool", type="Div", inputs=["logits", "heat"], splice=True),
        ],
        lambda t: {"probs": softmax(t["logits"] / 2)},
    ),
    "attribute": (
        [edit("set_attribute", node="/logits", name="beta", value=3)],
        lambda t: {"probs": softmax(t["logits"] + 2 * BIAS)},
    ),
    "class count": (
        [
            edit("set_weight", name="kernel", values=HEAD.tolist()),
            edit("set_weight", name="bias", values=[1, 2, 3]),
        ],
        lambda t: {"probs": softmax(t["flat"] @ HEAD.T + [1, 2, 3])},
    ),
    "outputs": (
        [edit("add_output", name="block3"), edit("remove_output", name="probs")],
        lambda t: {"block3": t["block3"]},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_edit_gives_the_expected_outputs(net, case):
    edits, expect = CASES[case]
    found = run(edited(net[0], *edits), image=IMAGE)
    expected = expect({name: rows[:1] for name, rows in net[1].items()})
    assert list(found) == list(expected)
    for name in expected:
        close(found[name], expected[name])


def test_rename_and_retype(net):
    names = {"image": "pixels", "probs": "scores", "kernel": "k", "flat": "f", "/stem": "first"}
    renames = [edit("rename", old=old, new=new) for old, new in names.items()]
    path = edited(
        net[0], *renames, *[edit("retype", name=n, dtype="float64") for n in names.values()][:2]
    )
    scores = run(path, pixels=IMAGE.astype("f8"))["scores"]
    close(scores, net[1]["probs"][:1])
    nodes = {node.name: node for node in onnx.load(path).graph.node}
    assert scores.dtype == "f8" and "first" in nodes and nodes["/logits"].input[:2] == ["f", "k"]


def test_add_and_remove_an_input(net):
    path = edited(
        net[0],
        edit("add_input", name="features", shape=[1, 512]),
        edit("rewire", node="/logits", input=0, tensor="features"),
        edit("delete", node="/stem", mode="dependents"),
        edit("remove_input", name="image"),
    )
    close(run(path, features=HEAD[:1])["probs"], softmax(HEAD[:1] @ KERNEL.T + BIAS))


def test_extract_clean_and_infer_shapes(net):
    path = edited(net[0], edit("extract", inputs=["block1"], outputs=["block3"]))
    close(run(path, block1=net[1]["block1"][:1])["block3"], net[1]["block3"][:1])
    ends = [edit("add_output", name="pool"), edit("remove_output", name="probs")]
    more = edit("add_node", name="minus", type="Neg", inputs=["stem"], splice=True)
    path = edited(net[0], *ends, more, edit("clean"), edit("infer_shapes"))
    graph = onnx.load(path).graph
    assert [tensor.name for tensor in graph.initializer] == ["stem.w"]
    assert {info.name: sizes_of(info) for info in graph.value_info}["minus"] == [1, 64, 32, 32]
    assert run(path, image=IMAGE)["pool"].shape == (1, 64, 16, 16)


def test_input_shape(net):
    built, image = onnx.load(net[0]), weights(1, 3, 96, 64)
    built.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 96
    del built.graph.value_info[:]
    path = edited(net[0], edit("input_shape", name="image", shape=[None, None, 96, None]))
    close(run(path, image=image)["probs"], run(built, image=image)["probs"])


@pytest.mark.parametrize("size", [4, "N"])
def test_batch(net, size):
    path = edited(net[0], edit("batch", size=size))
    close(run(path, image=IMAGES)["probs"], net[1]["probs"])
    assert sizes_of(onnx.load(path).graph.output[0]) == [size, 1000]


def test_half_a_class_count_is_refused(net):
    with pytest.raises(nnconv.EditError, match="/logits"):
        edited(net[0], CASES["class count"][0][0])


BRANCH = """c = Constant<value = bool {1}>()
    y = If(c) <then_branch = t () => (float[1,2,4,4] p) { p = Neg(a) },
               else_branch = e () => (float[1,2,4,4] q) { q = Abs(a) }>"""
BATCHED = {
    "hard-coded": ("y = Reshape(x, s)", {"s": ints(1, 32)}),
    "with -1": ("y = Reshape(x, s)", {"s": ints(1, -1, 4)}),
    "merged": ("a = Reshape(x, s) y = Reshape(a, t)", {"s": ints(2, 16), "t": ints(1, 4, 8)}),
    "folded": ("s = Concat<axis = 0>(a, b) y = Reshape(x, s)", {"a": ints(1), "b": ints(-1)}),
    "computed": (
        "d = Shape(x) n = Gather(d, i) s = Concat<axis = 0>(n, b) y = Reshape(x, s)",
        {"i": ints(0), "b": ints(-1)},
    ),
    "shared with a weight": (
        "a = Reshape(x, s) b = Reshape(w, s) y = Add(a, b)",
        {"s": ints(1, 32), "w": weights(32)},
    ),
    "resize": ('y = Resize<mode = "linear">(x, , , s)', {"s": ints(1, 2, 8, 8)}),
    "uneven resize": ('y = Resize<mode = "linear">(x, , , s)', {"s": ints(1, 2, 7, 3)}),
    "branch": (f"a = Relu(x) {BRANCH}", {}),
    "stored rows": ("y = Concat<axis = 1>(x, w)", {"w": weights(1, 2, 4, 4)}),
}
BY_DATA = (
    "r = ReduceMax<keepdims = 0>(x) c = Greater(r, z) a = Relu(x) " + BRANCH.partition("\n")[2],
    {"z": np.float32(-9)},
)


def small(body, stored=None):
    return model(f"(float[1,2,4,4] x) => (y) {{ {body} }}", stored)


@pytest.mark.parametrize("size", [4, "N"])
@pytest.mark.parametrize("case", BATCHED)
def test_batch_gives_the_rows_of_single_runs(case, size):
    source, x = small(*BATCHED[case]), weights(4, 2, 4, 4)
    path = edited(source, edit("batch", size=size))
    close(run(path, x=x)["y"], np.concatenate([run(source, x=row[None])["y"] for row in x]))
    assert sizes_of(onnx.load(path).graph.output[0])[0] != 1


@pytest.mark.parametrize("size", [4, "N"])
@pytest.mark.parametrize("body", ["y = Concat<axis = 0>(x, w)", "y = Squeeze(x, i)"])
def test_a_batch_that_cannot_change_is_refused(body, size):
    with pytest.raises(nnconv.EditError, match="'y'"):
        edited(small(body, {"w": weights(1, 2, 4, 4), "i": ints(0)}), edit("batch", size=size))


X = weights(1, 2, 4, 4)
CAPTURES = {
    "rename": ([edit("rename", old="a", new="b")], -np.maximum(np.sin(X), 0)),
    "name reused": (
        [
            edit("rename", old="a", new="b"),
            edit("rename", old="s", new="a"),
            edit("add_output", name="a"),
        ],
        -np.maximum(np.sin(X), 0),
    ),
    "delete": ([edit("delete", node="a")], -np.sin(X)),
    "splice": (
        [
            edit("delete", node="a"),
            edit("add_node", name="n", type="Neg", inputs=["s"], splice=True),
        ],
        np.sin(X),
    ),
}


@pytest.mark.parametrize("case", CAPTURES)
def test_a_subgraph_follows_what_it_captures(case):
    edits, expected = CAPTURES[case]
    close(run(edited(small(f"s = Sin(x) a = Relu(s) {BRANCH}"), *edits), x=X)["y"], expected)


def test_a_subgraph_reads_what_is_spliced_after_an_input():
    source = model(f"(float[1,2,4,4] a) => (y) {{ {BRANCH} }}")
    path = edited(source, edit("add_node", name="n", type="Sin", inputs=["a"], splice=True))
    close(run(path, a=X)["y"], -np.sin(X))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (edit("rename", old="x", new="p"), "inside a subgraph"),
        (edit("delete", node="a", mode="alone"), "no outputs|deleted"),
        (edit("rewire", node="y", input=0, tensor="r"), "cond"),
    ],
)
def test_an_edit_that_breaks_a_subgraph_is_refused(change, reason):
    with pytest.raises(nnconv.EditError, match=reason):
        edited(small(*BY_DATA), change)


def test_what_is_not_edited_stays_as_it_was():
    source = model(
        f"""(float[1,2,4,4] x) => (y, float[1,2,4,4] z) {{
            a = local.Twice(x) {BRANCH} z = acme.Magic<level = 3>(y, w) }}
        <domain: "local", opset_import: ["" : 17]> Twice (u) => (v) {{ v = Add(u, u) }}""",
        w=weights(3),
    )
    graph = source.graph
    graph.node[1].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.array(True)))  # as bytes
    for part in (source, graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        part.doc_string = "about it"
    helper.set_model_props(source, {"author": "someone"})
    result = onnx.load(edited(source, edit("rename", old="x", new="image")))
    graph.input[0].name = graph.node[0].input[0] = "image"
    assert sorted(map(str, result.graph.node)) == sorted(map(str, graph.node))
    del result.graph.node[:], graph.node[:]
    assert result == source


def test_unnamed_and_duplicate_nodes_have_stable_names():
    source = small("[same] a = Sin(x) [same] b = Neg(a) c = Relu(b) y = Abs(c)")
    names = [node.name for node in nnconv.load(saved(source)).sorted()[1:-1]]
    assert len(set(names)) == 4 and names[0] == "same" and names[2:] == ["c", "y"]
    path = edited(source, edit("rename", old="c", new="d"), edit("delete", node="c"))
    close(run(path, x=X)["y"], abs(np.sin(X)))
    assert [node.name for node in onnx.load(path).graph.node] == [*names[:2], ""]


def test_unsorted_nodes_and_stale_shapes_come_out_valid():
    source = small("a = Sin(x) b = Neg(a) y = Abs(b)")
    source.graph.node.reverse()
    source.graph.value_info.append(helper.make_tensor_value_info("a", 1, [9, 9]))
    source.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 5
    close(run(edited(source, edit("clean")), x=X)["y"], abs(np.sin(X)))


def test_a_custom_op_is_added():
    fields = {"name": "g", "type": "QuickGelu", "domain": "com.microsoft", "inputs": ["x"]}
    with pytest.raises(nnconv.EditError, match="dtype"):
        edited(small("y = Neg(x)"), edit("add_node", **fields))
    fields |= {"attributes": {"alpha": 2.0}, "dtype": "float32", "shape": [1, 2, 4, 4]}
    path = edited(small("y = Neg(x)"), edit("add_node", **fields, splice=True))
    close(run(path, x=X)["y"], -X / (1 + np.exp(-2 * X)))


def test_a_name_that_is_both_ends_cannot_be_retyped():
    both = edit("add_output", name="x")
    with pytest.raises(nnconv.EditError, match="both an input and an output"):
        edited(small("y = Neg(x)"), both, edit("retype", name="x", dtype="float16"))


CONV = "y = Conv<kernel_shape = [3, 3]>(x, w)", {"w": weights(2, 2, 3, 3)}
GRU = (
    "a = Reshape(x, s) y = GRU<hidden_size = 2>(a, w, r, , , h)",
    {
        "s": ints(8, 1, 4),
        "w": weights(1, 6, 4),
        "r": weights(1, 6, 2),
        "h": np.zeros((1, 1, 2), "f4"),
    },
)


def attribute(name, value):
    return edit("set_attribute", node="y", name=name, value=value)


def weight(name, values):
    return edit("set_weight", name=name, values=np.asarray(values).tolist())


@pytest.mark.parametrize(
    ("source", "change", "reason"),
    [
        (CONV, weight("w", weights(2, 2, 1, 1)), "kernel_shape"),
        (
            ("y = ScatterND(x, i, u)", {"i": np.int64([[0, 1, 2]]), "u": weights(1, 4)}),
            weight("u", weights(2, 2)),
            "its updates",
        ),
        (CONV, attribute("kernel_shape", [2, 2]), "kernel_shape"),
        (CONV, attribute("auto_pad", "SAME"), "auto_pad is one of"),
        (CONV, attribute("pads", [-1, 0, 0, 0]), "negative"),
        (GRU, attribute("hidden_size", 3), "hidden_size"),
        (GRU, attribute("activations", ["Sigmoid", "Cosh"]), "Cosh"),
        (GRU, weight("h", np.zeros((1, 2, 2))), "initial state"),
        (("y = Pad(x, p)", {"p": ints(*[1] * 8)}), attribute("mode", "wrap"), "mode is one of"),
        (("y = Pad(x, p)", {"p": ints(*[1] * 8)}), attribute("mode", "reflect"), "too short"),
        (("y = Gather<axis = 2>(x, i)", {"i": ints(3, 0)}), attribute("axis", 1), "indices"),
        (("y = Reshape(x, s)", {"s": ints(1, 32)}), weight("s", [[1, 32]]), "must be a list"),
        (
            ("a, i = TopK(x, k) y = Reshape(a, s)", {"k": ints(2), "s": ints(1, 16)}),
            weight("k", [3]),
            "cannot reshape",
        ),
    ],
)
def test_an_edit_that_no_runtime_would_take_is_refused(source, change, reason):
    with pytest.raises(nnconv.EditError, match=reason):
        edited(small(*source), change)


def test_a_kernel_and_its_shape_change_together():
    kernel = weights(2, 2, 1, 1)
    path = edited(small(*CONV), weight("w", kernel), attribute("kernel_shape", [1, 1]))
    close(run(path, x=X)["y"], np.einsum("nchw,oc->nohw", X, kernel[:, :, 0, 0]))


def test_an_edit_does_not_visit_every_node(monkeypatch):
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(40))
    graph = nnconv.load(saved(model(f"(float[1,4] v0) => (v40) {{ {chain} }}")))
    visits, visit = [], type(graph).__iter__
    monkeypatch.setattr(type(graph), "__iter__", lambda own: visits.append(own) or visit(own))

    def visits_for(count):
        visits.clear()
        edits = []
        for i in range(1, count):
            edits += [
                edit("rename", old=f"v{i}", new=f"w{i}"),
                edit("add_node", name=f"n{i}", type="Abs", inputs=[f"w{i}"], splice=True),
                edit("delete", node=f"n{i}"),
                edit("add_output", name=f"w{i}"),
            ]
        nnconv.apply_edits(graph, edits)
        return len(visits)

    assert visits_for(30) == visits_for(3)
