"""Models that are large in nodes or in bytes. Run as `python -m bench.scale_models PATH`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

HUGE_LAYERS, HUGE_WIDTH = 5, 16384  # 1 GiB each
_CHANNELS = 4
_KERAS_KINDS = {"Conv": "Conv2D", "Relu": "ReLU", "Add": "Add", "Concat": "Concatenate"}


class Step(NamedTuple):
    name: str
    kind: str
    inputs: list[str]


def chain(count: int) -> Iterator[Step]:
    """Residual blocks, one after another."""
    last = "x"
    for block in range(count // 3):
        yield Step(f"conv{block}", "Conv", [last])
        yield Step(f"relu{block}", "Relu", [f"conv{block}"])
        yield Step(f"add{block}", "Add", [f"relu{block}", last])
        last = f"add{block}"


def wide(count: int) -> Iterator[Step]:
    """Branches that all read the input, and meet in one concatenation."""
    for branch in range(count // 2):
        yield Step(f"conv{branch}", "Conv", ["x"])
        yield Step(f"relu{branch}", "Relu", [f"conv{branch}"])
    yield Step("joined", "Concat", [f"relu{branch}" for branch in range(count // 2)])


def _kernels(steps: list[Step]) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    shape = (_CHANNELS, _CHANNELS, 1, 1)
    return {s.name: random.normal(0, 0.01, shape).astype("f4") for s in steps if s.kind == "Conv"}


def _save_onnx(path: Path, nodes: list, weights: list, shape: list[int]) -> None:
    first = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    last = helper.make_tensor_value_info(nodes[-1].output[0], 1, [None] * len(shape))
    graph = helper.make_graph(nodes, "model", [first], [last], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def _start_keras(file: h5py.File, layers: list[tuple[Step, dict]], shape: list[int]) -> h5py.Group:
    entries = [
        {
            "class_name": _KERAS_KINDS.get(step.kind, step.kind),
            "name": step.name,
            "config": {"name": step.name, **config},
            "inbound_nodes": [[[name, 0, 0, {}] for name in step.inputs]] if step.inputs else [],
        }
        for step, config in [(Step("x", "InputLayer", []), {"batch_input_shape": shape}), *layers]
    ]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[entries[-1]["name"], 0, 0]]}
    model = {"class_name": "Functional", "config": {"name": "model", "layers": entries, **ends}}
    file.attrs.update(keras_version="2.15.0", backend="tensorflow", model_config=json.dumps(model))
    root = file.create_group("model_weights")
    weighted = [step.name for step, config in layers if config]
    for part, start in enumerate(range(0, len(weighted), 2000)):  # an attribute holds 64 KiB
        root.attrs[f"layer_names{part}"] = weighted[start : start + 2000]
    for name in weighted:
        root.create_group(name).attrs["weight_names"] = [f"{name}/kernel:0"]
    return root


def write_graph(path: Path, steps: list[Step]) -> None:
    kernels = _kernels(steps)
    if path.suffix == ".onnx":
        nodes = [
            helper.make_node(
                kind,
                inputs + [f"{name}.w"] * (name in kernels),
                [name],
                **({"axis": 1} if kind == "Concat" else {}),
            )
            for name, kind, inputs in steps
        ]
        weights = [numpy_helper.from_array(data, f"{name}.w") for name, data in kernels.items()]
        _save_onnx(path, nodes, weights, [1, _CHANNELS, 8, 8])
        return
    conv = {"filters": _CHANNELS, "kernel_size": [1, 1], "use_bias": False}
    with h5py.File(path, "w") as file:
        layers = [(step, conv if step.name in kernels else {}) for step in steps]
        root = _start_keras(file, layers, [1, 8, 8, _CHANNELS])
        for name, kernel in kernels.items():
            root[f"{name}/{name}/kernel:0"] = kernel.transpose(2, 3, 1, 0)


def write_huge(path: Path) -> None:
    """Dense layers, whose weights ncnn needs transposed."""
    names = ["x", *(f"dense{index}" for index in range(HUGE_LAYERS))]
    block = np.random.default_rng(0).normal(0, 0.01, (1024, HUGE_WIDTH)).astype("f4")
    rows = range(0, HUGE_WIDTH, len(block))
    if path.suffix == ".onnx":
        nodes = [helper.make_node("MatMul", [a, f"{b}.w"], [b]) for a, b in pairwise(names)]
        weights = []
        with Path(f"{path}.data").open("wb") as data:
            for name in names[1:]:
                place = {"location": f"{path.name}.data", "offset": data.tell()}
                weight = TensorProto(name=f"{name}.w", data_type=1, dims=[HUGE_WIDTH] * 2)
                weight.data_location = TensorProto.EXTERNAL
                for key, value in place.items():
                    weight.external_data.add(key=key, value=str(value))
                weights.append(weight)
                data.writelines(block for _ in rows)
        _save_onnx(path, nodes, weights, [1, HUGE_WIDTH])
        return
    dense = {"units": HUGE_WIDTH, "use_bias": False}
    with h5py.File(path, "w") as file:
        layers = [(Step(b, "Dense", [a]), dense) for a, b in pairwise(names)]
        root = _start_keras(file, layers, [1, HUGE_WIDTH])
        for name in names[1:]:
            kernel = root.create_dataset(f"{name}/{name}/kernel:0", [HUGE_WIDTH] * 2, "f4")
            for row in rows:
                kernel[row : row + len(block)] = block


if __name__ == "__main__":
    target = Path(sys.argv[1])
    form, _, nodes = target.stem.partition("-")
    if form == "huge":
        write_huge(target)
    else:
        write_graph(target, list({"chain": chain, "wide": wide}[form](int(nodes))))
