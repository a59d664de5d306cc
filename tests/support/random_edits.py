"""Small models, and random edits that name their parts."""

import numpy as np

from nnconv.edit.session import Session
from tests.support.handmade_h5 import write_classifier
from tests.support.onnx_models import ints, model, saved, weights

ONNX_TEXT = """(float[1,3,8,8] x, float[1,4,1,1] shift) => (y, low) {
    [conv] a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
    r = Relu(a)
    [add] s = Add(r, shift)
    low = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s)
    c = Concat<axis = 1>(low, low)
    f = Reshape(c, sizes)
    [dense] d = Gemm(f, k, kb)
    y = Softmax<axis = 1>(d)
}"""
BRANCH_TEXT = """(float[1,3,8,8] x) => (y, big) {
    a = Mul(x, w)
    top = ReduceMax<keepdims = 0>(a)
    c = Greater(top, zero)
    [choice] r = If(c) <then_branch = t () => (float[1,3,8,8] p) { p = Add(a, x) },
                        else_branch = e () => (float[1,3,8,8] q) { q = Sub(a, w) }>
    big = Resize(r, , , sizes)
    y = Relu(r)
}"""
VALUES = [0, 1, 2, -1, 5, 0.5, [1, 1], [2, 2], [3, 3], [0, 0, 0, 0], "same", "valid", "relu", None]


def source_of(kind, folder):
    if kind == "keras":
        return write_classifier(folder / "model.h5")
    if kind == "branch":
        own = {"w": weights(3, 1, 1), "zero": np.float32(0), "sizes": ints(1, 3, 12, 12)}
        return saved(model(BRANCH_TEXT, own))
    own = {"w": weights(4, 3, 3, 3), "b": weights(4), "k": weights(128, 5), "kb": weights(5)}
    return saved(model(ONNX_TEXT, own, sizes=ints(1, 128)))


def random_edit(rng, graph, op):
    session, pick = Session(graph, None), rng.choice
    tensors, layers = session.tensors(), session.layers()
    tensor, node, new = pick([*tensors]), pick([*layers] or [""]), f"new{rng.randrange(30)}"
    weight = pick([name for name, value in tensors.items() if value.const is not None] or [tensor])
    shape = pick([tensors[weight].type.shape or (), (4,), (2, 3)])
    values = np.full(shape if tensors[weight].const else (), rng.randint(1, 3)).tolist()
    first, last = pick(graph.input_ports or [None]), pick(graph.output_ports)
    end, sizes = (
        (first or last).name,
        [pick([1, 3, 4, 8, None, "n"]) for _ in range(pick([2, 4, 4]))],
    )
    kind, count = pick([("Neg", 1), ("Add", 2), ("Transpose", 1), ("Flatten", 1), ("MatMul", 2)])
    operands = [tensor, pick([*tensors])][:count]
    dtype = pick(["float32", "float16", "int32"])
    return {"op": op} | {
        "delete": {"node": node, "mode": pick(["bridge", "alone", "dependents"])},
        "add_node": {"name": new, "type": kind, "inputs": operands, "splice": pick([True, False])},
        "rewire": {"node": node, "input": rng.randrange(2), "tensor": tensor},
        "set_attribute": {
            "node": node,
            "name": pick([*(layers[node].attrs if node else ()), "axis"]),
            "value": pick(VALUES),
        },
        "rename": {"old": pick([tensor, node]), "new": pick([new, new, tensor])},
        "set_weight": {"name": weight, "values": values},
        "add_weight": {"name": new, "values": values},
        "add_output": {"name": tensor},
        "remove_output": {"name": last.name},
        "add_input": {"name": new, "shape": sizes},
        "remove_input": {"name": end},
        "retype": {"name": pick([end, last.name]), "dtype": dtype},
        "input_shape": {"name": end, "shape": sizes},
        "extract": {pick(["inputs", "outputs"]): [tensor]},
        "batch": {"size": pick([1, 2, "N"])},
        "clean": {},
        "infer_shapes": {},
    }[op]
