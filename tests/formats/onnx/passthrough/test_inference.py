"""Nodes that ONNX's inference cannot type are copied all the same."""

import onnx
import pytest

import nnconv
from nnconv.formats.onnx.file.proto import compiled
from nnconv.formats.onnx.passthrough.inference import output_types

MODEL = """
<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": {opset}]>
model (float[2, 3] x) => (float[2, 3] y) {{ y = ai.onnx.ml.{op}(x) }}
"""


def converted(folder, op, opset):
    onnx.save(onnx.parser.parse_model(MODEL.format(op=op, opset=opset)), folder / "in.onnx")
    nnconv.convert(folder / "in.onnx", folder / "out.onnx")
    return onnx.load(folder / "out.onnx")


@pytest.mark.parametrize(("op", "opset"), [("OfTheFuture", 3), ("Binarizer", 2**40)])
def test_nodes_without_a_schema(tmp_path, op, opset):
    assert [node.op_type for node in converted(tmp_path, op, opset).graph.node] == [op]


def test_a_changed_interface_is_not_taken_for_an_odd_node(tmp_path, monkeypatch):
    converted(tmp_path, "Binarizer", 3)
    graph = nnconv.load(tmp_path / "in.onnx")
    node = graph.outputs[0].producer
    assert output_types(graph.info.detail, node, node.inputs) == [graph.inputs[0].type]
    monkeypatch.setattr(compiled().defs, "get_schema", lambda: None)
    with pytest.raises(TypeError):
        output_types(graph.info.detail, node, node.inputs)
