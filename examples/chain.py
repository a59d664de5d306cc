"""A format of its own: a JSON list of functions that are applied to a vector in turn.

{"chain": ["Relu", "Tanh"], "size": 4}
"""

import json
from pathlib import Path

import numpy as np

import nnconv

FUNCTIONS = {"Relu": lambda x: np.maximum(x, 0), "Tanh": np.tanh, "Neg": np.negative}


def read(path, options):
    model, graph = json.loads(path.read_text()), nnconv.Graph()
    vector = nnconv.Type(np.dtype("float32"), (1, model["size"]))
    x = graph.add_input(nnconv.Port("x", "x", has_batch=True), vector)
    for position, kind in enumerate(model["chain"]):
        if kind not in FUNCTIONS:
            raise nnconv.ModelError(f"step {position} is the unknown function {kind!r}")
        build = nnconv.Builder(graph, (nnconv.Origin(position, f"step{position}", kind),))
        x = getattr(build, kind)(x)
    graph.set_outputs([x], [nnconv.Port("y", "y", has_batch=True)])
    return graph


def write(graph, path, files, options):
    chain, x = [], graph.outputs[0]
    while x.producer.inputs:
        chain.insert(0, x.op.name)
        (x,) = x.producer.inputs
    is_chain = graph.inputs == [x] and len(graph.outputs) == 1
    if not is_chain or x.rank != 2 or not isinstance(size := x.shape[1], int):
        raise nnconv.UnsupportedError("a chain takes one vector of fixed size, and gives one")
    files.stage(path).write_text(json.dumps({"chain": chain, "size": size}))


# The runtime. `verify`, `run` and `tune` call these two in a child process.
def load(path, threads=None):
    return json.loads(Path(path).read_text())["chain"]


def run(chain, feeds, names):
    (x,) = feeds.values()
    for kind in chain:
        x = FUNCTIONS[kind](x)
    return {"y": x}


TARGET = nnconv.Target(
    "chain", ops=[getattr(nnconv.ops, kind) for kind in FUNCTIONS], element_types=["float32"]
)

nnconv.register_format(
    nnconv.Format(
        "chain",
        "Chain",
        suffixes=[".chain"],
        detect=lambda path, head: head.startswith(b'{"chain"'),
        read=read,
        supported=lambda: {"functions": FUNCTIONS},
        target=lambda: TARGET,
        write=write,
        runtime=nnconv.Runtime("numpy", Path(__file__)),
    )
)
