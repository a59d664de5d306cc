import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nnconv
from nnconv.viewer.server import Server


@pytest.fixture
def serve():
    servers = []

    def start(path):
        server = Server(nnconv.load(path, without_data=True))
        threading.Thread(target=server.serve, daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def tiny():
    return Path(__file__).parents[2] / "examples" / "tiny.h5"


@pytest.fixture
def onnx_file(tmp_path):
    """Makes a convolution and then one op of the given type and name."""

    def make(op="Relu", name="last", **saving):
        weight = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype(np.float32)
        shape = [1, 4] if op == "Det" else [1, 4, 6, 6]
        graph = helper.make_graph(
            [
                helper.make_node("Conv", ["x", "w"], ["features"], "conv", strides=[1, 1]),
                helper.make_node(op, ["features"], ["y"], name),
            ],
            "small",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, 8, 8])],
            [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, shape)],
            [numpy_helper.from_array(weight, "w")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, tmp_path / "small.onnx", **saving)
        return tmp_path / "small.onnx"

    return make
