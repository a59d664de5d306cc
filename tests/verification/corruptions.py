"""Makes one seeded change to a converted model's files, and measures it without `verify`."""

import re
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

import nnconv
from nnconv.errors import RunError
from nnconv.formats.ncnn.file.param import parse_param
from nnconv.formats.onnx.file.names import Naming
from nnconv.verification.check import FP32_TOLERANCE, verifier
from nnconv.verification.converted import Converted

ACTIVATIONS = {"ReLU", "Relu", "Sigmoid", "TanH", "Tanh", "Swish", "HardSwish", "Softmax", "GELU"}
ORDERED = {"Concat", "BinaryOp", "Sub", "Div", "MatMul", "Gemm"}
CONVOLUTIONS = {"Convolution", "ConvolutionDepthWise", "Convolution1D"}


class Outcome(NamedTuple):
    kind: str
    layers: list
    """The source layers that the changed layer was made from."""
    caught: bool
    named: str | None


def changed_block(weights, rng):
    """From a slight change, which starts below the tolerance, to a gross one."""
    flat = weights.ravel().copy()
    size = max(1, flat.size // 4)
    start = rng.integers(flat.size - size + 1)
    scale = (np.abs(flat).mean() or 1) * rng.choice([0.02, 0.3, 2])
    flat[start : start + size] += rng.normal(0, scale, size)
    return flat.reshape(weights.shape)


def ncnn_corruptions(path, lowered, rng, target):
    """Writes each in turn to `target`, and yields its kind and the node that it changed."""
    lines, stored = path.read_text().splitlines(), path.with_suffix(".bin").read_bytes()
    nodes = [node for node in lowered if node.op is not nnconv.ops.Output]
    edits, offset = [], 0
    for index, (layer, node) in enumerate(zip(parse_param(path), nodes, strict=True)):
        words = lines[index + 2].split()

        def with_param(key, value, words=words):
            return [w for w in words if not w.startswith(f"{key}=")] + [f"{key}={value}"]

        for weight in node.attrs.get("weights", ()):
            offset += 4 * weight.tagged
            edits.append(("weights", index, words, slice(offset, offset + 4 * weight.tensor.size)))
            offset += 4 * weight.tensor.size
        if layer.kind in ORDERED and len(layer.inputs) == 2:
            edits.append(("operands", index, [*words[:4], words[5], words[4], *words[6:]], None))
        if layer.kind in CONVOLUTIONS:
            left = layer.params.get(4, 0)
            right = layer.params.get(15, left)
            edits.append(("pad", index, with_param(4, max(left, -1) + 1), None))
            if left >= 0 < right:
                edits.append(
                    ("pad", index, with_param(15, right - 1, with_param(4, left + 1)), None)
                )
        if layer.kind in {*CONVOLUTIONS, "InnerProduct"} and layer.params.get(9):
            edits.append(("activation", index, with_param(9, 0), None))
        if layer.kind in ACTIVATIONS:
            edits.append(("activation", index, ["Noop", *words[1:6]], None))
    for choice in rng.permutation(len(edits)):
        kind, index, words, block = edits[choice]
        data = bytearray(stored)
        if block:
            data[block] = changed_block(np.frombuffer(stored[block], np.float32), rng).tobytes()
        written = target()
        written.write_text(
            "\n".join([*lines[: index + 2], " ".join(words), *lines[index + 3 :], ""])
        )
        written.with_suffix(".bin").write_bytes(data)
        yield kind, nodes[index], written


def onnx_corruptions(path, lowered, rng, target):
    graph, naming = onnx.load(path).graph, Naming(lowered)
    made = {name: value.producer for value, name in naming.values.items()}
    floats = {t.name: i for i, t in enumerate(graph.initializer) if t.data_type == 1}
    reads = [name for node in graph.node for name in node.input]
    edits = []
    for index, node in enumerate(graph.node):
        own = [name for name in node.input if name in floats and reads.count(name) == 1]
        edits += [("weights", index, floats[name]) for name in own]
        if node.op_type in ORDERED and len(node.input) == 2 and not floats.keys() & {*node.input}:
            edits.append(("operands", index, None))
        if any(attribute.name == "pads" for attribute in node.attribute):
            edits += [("pad", index, 0), ("pad", index, 1)]
        if node.op_type in ACTIVATIONS:
            edits.append(("activation", index, None))
    for choice in rng.permutation(len(edits)):
        kind, index, detail = edits[choice]
        model = onnx.load(path)
        node = model.graph.node[index]
        if kind == "weights":
            tensor = model.graph.initializer[detail]
            values = changed_block(numpy_helper.to_array(tensor), rng)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        elif kind == "operands":
            node.input.reverse()
        elif kind == "pad":
            pads = next(attribute.ints for attribute in node.attribute if attribute.name == "pads")
            pads[0] += 1
            pads[len(pads) // 2] -= min(detail, pads[len(pads) // 2])
        else:
            node.op_type = "Identity"
            del node.attribute[:]
        onnx.save(model, written := target())
        yield kind, made[node.output[0]], written


def sweep(source, folder, suffix, seed=0, most=1000):
    """The outcome of each corruption that moves an output well beyond the tolerance."""
    rng, graphs, outcomes = np.random.default_rng(seed), [], []
    path = folder / f"right{suffix}"
    nnconv.convert(source, path, observer=lambda step, graph: graphs.append(graph))
    lowered = graphs[-1]
    numbers = iter(range(10**6))
    corruptions = ncnn_corruptions if suffix == ".param" else onnx_corruptions
    with verifier(nnconv.load(source), framework=False) as session:
        assert session.verify(path, None, False).matches
        right = Converted(path, session.runner, folder)
        feeds = {port.name: other_input(port, rng) for port in right.contents.inputs}
        expected = right.run(feeds, right.contents.outputs)

        def moves(written):
            """Against the unchanged files, on inputs that `verify` never sees."""
            try:
                got = session.runner.run(right.runtime, written, feeds, right.contents.outputs)
            except RunError:
                return True
            return any(
                got[name].shape != want.shape
                or not np.abs(got[name] - want).max() <= 3 * FP32_TOLERANCE * np.abs(want).max()
                for name, want in expected.items()
            )

        def target():
            return folder / f"wrong{next(numbers)}{suffix}"

        for kind, changed, written in corruptions(path, lowered, rng, target):
            if moves(written):
                layers = [origin.name for origin in changed.origins]
                outcomes.append(Outcome(kind, layers, *verdict(session, written)))
            for file in folder.glob(f"{written.stem}.*"):
                file.unlink()
            if len(outcomes) == most:
                break
    return outcomes


def other_input(port, rng):
    shape = [size or (32 if axis else 1) for axis, size in enumerate(port.shape)]
    is_float = np.dtype(port.dtype).kind == "f"
    return (rng.uniform(-1, 1, shape) if is_float else rng.integers(0, 5, shape)).astype(port.dtype)


def verdict(session, path):
    try:
        result = session.verify(path, None, False)
    except RunError as error:
        named = re.search(r"diverges is '([^']*)'", str(error))
        return True, named and named[1]
    return not result.matches, result.first_divergence and result.first_divergence.layer
