"""Gather and the recurrent op as other sources give them, against NumPy and ONNX Runtime."""

import numpy as np
import pytest

import nnconv
from nnconv import ops
from nnconv.formats.ncnn.lower.lowering import TARGET
from nnconv.ir import FLOAT32, INT32, Graph, Port, Type
from tests.support.runtimes import assert_close, run_converted

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(5000, 3)).astype("f")
IDS = np.array([[4999, 0, 2049], [7, 3001, 1]], np.int32)


def run(path, make, arrays, **options):
    graph = Graph(target=TARGET)

    def port(name, shape):
        return Port(name, name, shape, tuple(range(len(shape))))

    inputs = [
        graph.add_input(port(f"in{i}", array.shape), Type(array.dtype, array.shape))
        for i, array in enumerate(arrays)
    ]
    outputs = make(ops.Builder(graph), *inputs)
    graph.set_outputs(outputs, [port(f"out{i}", y.shape) for i, y in enumerate(outputs)])
    report = nnconv.save(graph, path / "m.param", **options)
    return report, run_converted(report, arrays)


def test_ids_stay_int32_through_copies(tmp_path):
    def make(build, a, b):
        joined = build.concat([build.slice(a, 1, 1, 3), build.cast(b, INT32)], 1)
        return [build.Gather(TABLE, build.transpose(joined, (1, 0)))]

    report, found = run(tmp_path, make, [IDS, IDS.astype("f")])
    assert_close(found, [TABLE[np.hstack([IDS[:, 1:], IDS]).T]])
    assert [port.dtype for port in report.inputs] == ["int32", "int32"]
    lines = (tmp_path / "m.param").read_text().splitlines()[2:]
    assert all("31=23" in line for line in lines if line.startswith(("Crop", "Concat", "Embed")))


def test_ids_as_numbers_are_exact_in_a_float16_file(tmp_path):
    def make(build, ids):
        return [build.Gather(TABLE, ids), build.Add(build.cast(ids, FLOAT32), 1)]

    report, found = run(tmp_path, make, [IDS], fp16=True)
    assert report.inputs[0].dtype == "int32"
    np.testing.assert_array_equal(found[1], IDS + 1)


def test_input_with_ids_and_measurements_stays_float(tmp_path):
    def make(build, x):
        ids = build.cast(build.slice(x, 1, 0, 1), INT32)
        return [build.Gather(TABLE, ids), build.Neg(build.slice(x, 1, 1, 2))]

    x = np.array([[4001, 0.25], [2, -9000.5]], "f")
    report, found = run(tmp_path, make, [x])
    assert report.inputs[0].dtype == "float32"
    assert_close(found, [TABLE[[[4001], [2]]], -x[:, 1:]], 0)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("constant", ["data", "indices", None])
def test_gather_on_any_axis(tmp_path, axis, constant):
    data = RNG.normal(size=(4, 5, 8)).astype("f")
    indices = np.array([2, 3, 0, 0] if constant == "data" else [-2, -1, 0, 1, 3, -4], np.int32)

    arrays = {"data": [indices], "indices": [data], None: [data, indices]}[constant]

    def make(build, *fed):
        operands = {"data": (data, *fed), "indices": (*fed, indices), None: fed}[constant]
        return [build.Gather(*operands, axis=axis)]

    assert_close(run(tmp_path, make, arrays)[1], [np.take(data, indices, axis)], 0)


@pytest.mark.parametrize(
    ("cell", "direction", "options", "extras"),
    [
        ("lstm", "bidirectional", {}, ("c",)),
        ("lstm", "bidirectional", {"clip": 0.5}, ("h", "peepholes", "mask")),
        ("lstm", "reverse", {"coupled": True}, ()),
        ("gru", "bidirectional", {"reset_after": True}, ("h",)),
        ("gru", "reverse", {"clip": 0.5}, ("mask",)),
        ("rnn", "forward", {"clip": 0.5}, ("h",)),
    ],
)
def test_recurrent_has_onnxs_meaning(tmp_path, cell, direction, options, extras):
    import onnxruntime
    from onnx import helper

    count, rows, lengths = 1 + (direction == "bidirectional"), ops.GATES[cell] * 4, np.int32([5, 3])
    shapes = {"x": (2, 5, 3), "w": (count, rows, 3), "r": (count, rows, 4), "b": (count, 2 * rows)}
    shapes |= {"h": (2, count, 4), "c": (2, count, 4), "peepholes": (count, 12)}
    data = {name: RNG.normal(0, 0.7, shape).astype("f") for name, shape in shapes.items()}
    data["mask"] = np.arange(5) < lengths[:, None]

    def make(build, x):
        activations = (ops.USUAL_ACTIVATIONS[cell],) * count
        attrs = {"cell": cell, "direction": direction, "activations": activations, "extras": extras}
        return build.emit(ops.Recurrent, [x, *map(data.get, (*"wrb", *extras))], attrs | options)

    feeds = {name: data[name] for name in (*"xwrb", *extras)}
    feeds |= {name: feeds[name].swapaxes(0, 1).copy() for name in "xhc" if name in feeds}
    feeds |= {"mask": lengths} if "mask" in extras else {}
    slots = [*"xwrb", "mask", "h", "c", "peepholes"][: 8 if cell == "lstm" else 6]
    names = {"reset_after": "linear_before_reset", "coupled": "input_forget", "clip": "clip"}
    node = helper.make_node(
        cell.upper(),
        [slot if slot in feeds else "" for slot in slots],
        ["y", "last_h", "last_c"][: 2 + (cell == "lstm")],
        hidden_size=4,
        direction=direction,
        **{names[key]: value for key, value in options.items()},
    )
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feeds.items()
    ]
    outputs = list(map(helper.make_empty_tensor_value_info, node.output))
    model = helper.make_model_gen_version(
        helper.make_graph([node], "g", inputs, outputs), opset_imports=[helper.make_opsetid("", 14)]
    )
    y, *states = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    expected = [y.transpose(2, 0, 1, 3), *[state.swapaxes(0, 1) for state in states]]
    assert_close(run(tmp_path, make, [data["x"]])[1], expected)
