"""Changes the batch of random ONNX graphs: each gives the rows of single runs, or is refused.

python -m tests.support.random_batches --count 1000
"""

import argparse
import sys
from collections import Counter

import numpy as np
import onnx
from onnx import TensorProto, helper

import nnconv
from tests.support.onnx_models import ints, saved, session_of
from tests.support.random_onnx import STEPS, Maker


def traced_reshape(m, x, shape):
    """With the batch among its numbers, as an exporter writes it."""
    at = m.random.randint(1, len(shape))
    sizes = [*shape[: at - 1], *m.pick([-1], [1, -1], [2, -1], [np.prod(shape[at - 1 :])])]
    return m.add("Reshape", x, ints(*m.pick(sizes, m.pick(*m.values.values())[0].shape)))


def traced_constant(m, x, shape):
    rows = np.repeat(m.weights(1, *shape[1:]), shape[0], 0)
    return m.add("Concat", rows, x, axis=-1) if m.pick(0, 1) else m.add("Add", x, rows)


def traced_sizes(m, x, shape):
    if m.pick(0, 1):
        return m.add("Expand", x, ints(*shape))
    empty = np.float32([])
    return m.add("Resize", x, empty, empty, ints(*shape[:2], *[m.pick(3, 6) for _ in shape[2:]]))


def recurrent(m, x, shape):
    batch, _, width = shape
    state = np.repeat(m.weights(1, 1, 2) * m.pick(0, 1), batch, 1)
    operands = m.weights(1, 6, width), m.weights(1, 6, 2), "", "", m.pick("", state)
    return m.add("GRU", m.add("Transpose", x, perm=[1, 0, 2]), *operands, outputs=2, hidden_size=2)


def look_up(m, x, shape):
    indices = m.numbers.integers(0, shape[0], m.pick((1,), (shape[0],), (shape[0], 2)))
    return m.add("Gather", x, indices)


def assignment(m, x, shape):
    indices = np.int64([[[m.pick(row, row, row, 0), shape[1] - 1]] for row in range(shape[0])])
    updates = np.repeat(m.weights(1, 1, *shape[2:]), shape[0], 0)
    return m.add("ScatterND", x, indices, m.pick(updates, m.add("Gather", x, ints(0), axis=1)))


def largest(m, x, shape):
    m.add("TopK", x, ints(1), outputs=2, axis=m.axis(len(shape)))
    return m.nodes[-1].output[0]


_TRACED = [
    traced_reshape,
    traced_reshape,
    traced_constant,
    traced_sizes,
    recurrent,
    look_up,
    assignment,
    largest,
]


def random_model(seed):
    """A model, and an input that it was made for."""
    m = Maker(seed)
    batch, others = m.pick(1, 1, 1, 2), [m.pick(1, 2, 3, 4, 6) for _ in range(m.pick(1, 2, 2, 3))]
    declared = m.pick(batch, batch, batch, "batch" if batch == 1 else batch)
    m.inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [declared, *others])]
    m.values["x"] = [m.weights(batch, *others)]
    length = m.random.randint(1, 6)
    while len(m.values) <= length:
        m.grow(STEPS + _TRACED * 2)
    return m.model([list(m.values)[-1]]), m.values["x"][0]


def _has_the_rows(source, path, example):
    """Three examples in one run, against one run for each."""
    onnx.checker.check_model(path, full_check=True)
    old, new = session_of(source), session_of(path)
    pairs = zip(new.get_inputs()[0].shape, example.shape)
    axis = next(axis for axis, (a, b) in enumerate(pairs) if a != b)
    rng = np.random.default_rng(0)
    parts = [rng.normal(size=example.shape).astype(np.float32) for _ in range(3)]
    rows = [old.run(None, {"x": part})[0] for part in parts]
    (found,) = new.run(None, {"x": np.concatenate(parts, axis)})
    joined = [np.concatenate(rows, axis) for axis in range(rows[0].ndim)]
    if all(np.array_equal(row, rows[0], equal_nan=True) for row in rows):
        joined.append(rows[0])
    return any(
        own.shape == found.shape and np.allclose(own, found, 1e-3, 1e-4, equal_nan=True)
        for own in joined
    )


def verdict(seed):
    built, example = random_model(seed)
    source = saved(built)
    path, size = source.with_name("edited.onnx"), len(example) * 3
    size = "N" if seed % 2 else size
    edit = {"op": "batch", "size": size}
    if seed % 3 == 0 and built.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1:
        edit = {"op": "input_shape", "name": "x", "shape": [size, *example.shape[1:]]}
    try:
        nnconv.convert(nnconv.apply_edits(nnconv.load(source), [edit]), path, passes="none")
    except nnconv.EditError as error:
        return "refused", error.args[0]
    if size != "N" and session_of(path).get_inputs()[0].shape[0] != size:
        edit["size"] = example.shape[1] * 3  # it was taken for time-first
        nnconv.convert(nnconv.apply_edits(nnconv.load(source), [edit]), path, passes="none")
    try:
        return ("right", "") if _has_the_rows(source, path, example) else ("WRONG", "other rows")
    except Exception as error:  # onnxruntime's errors share no narrower class
        return "WRONG", repr(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    arguments, counts = parser.parse_args(), Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        word, reason = verdict(seed)
        counts[word] += 1
        if word != "right":
            sys.stdout.write(f"{seed} {word} {reason[:300]!r}\n")
    sys.stdout.write(f"{dict(counts)}\n")
    return "WRONG" in counts


if __name__ == "__main__":
    sys.exit(main())
