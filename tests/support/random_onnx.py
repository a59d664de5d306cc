"""Random ONNX graphs, compared with onnxruntime through both targets.

python -m tests.support.random_onnx --count 1000
"""

import argparse
import random
import sys
from collections import Counter

import numpy as np
from onnx import TensorProto, checker, helper

from nnconv import UnsupportedError
from tests.support.onnx_models import check, from_nodes, ints, session_of

PASSES = ["prune", "fold", "cse", "fuse", "fuse-scale", "composites", "pool-reshape", "layout"]
UNARY = ["Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Softplus", "Erf", "Sin", "Identity", "Softsign"]


class Maker:
    """Grows a graph. onnxruntime tells the shapes, at two settings of the free sizes."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.randint(9, 21)
        self.nodes, self.constants, self.values = [], {}, {}
        shape = [self.pick(1, 2, 3, 4, 5, 8) for _ in range(self.pick(1, 2, 3, 3, 4, 4, 4, 5))]
        if len(shape) > 1:
            shape[0] = self.pick(1, 1, "batch", 1 if len(shape) == 5 else 2)
        for axis in range(1, len(shape)):
            shape[axis] = self.pick(*[shape[axis]] * 5, f"size{axis}")
        self.sizes = [{f"size{i}": self.pick(*span) for i in range(5)} for span in ((4, 5), (7, 8))]
        self.inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
        shapes = [[sizes.get(n, 1 if n == "batch" else n) for n in shape] for sizes in self.sizes]
        self.values["x"] = [self.numbers.normal(size=s).astype(np.float32) for s in shapes]

    def pick(self, *choices):
        return self.random.choice(choices)

    def axis(self, rank):
        return self.random.randrange(-rank if self.opset >= 11 else 0, rank)

    def weights(self, *shape):
        return np.asarray(self.numbers.normal(size=shape) * 0.5, np.float32)

    def add(self, op_type, *operands, outputs=1, **attributes):
        names = []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"c{len(self.constants)}")
            if not isinstance(operand, str):
                self.constants[names[-1]] = operand
        results = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return self.pick(*results)

    def with_axes(self, op_type, x, axes, since=13, **attributes):
        if self.opset < since:
            return self.add(op_type, x, axes=axes, **attributes)
        return self.add(op_type, x, ints(*axes), **attributes)

    def model(self, outputs):
        return from_nodes(self.nodes, self.inputs, outputs, self.constants, self.opset)

    def grow(self, steps=None):
        """Try one step, and undo it unless it is valid and gives moderate numbers."""
        names, count, constants = list(self.values), len(self.nodes), dict(self.constants)
        x = self.pick(names[-1], names[-1], self.pick(*names))
        try:
            y = self.pick(*steps or STEPS)(self, x, self.values[x][0].shape)
            checker.check_model(built := self.model([y]), full_check=True)
            session = session_of(built)
            arrays = [session.run(None, {"x": feed})[0] for feed in self.values["x"]]
            declared = built.graph.output[0].type.tensor_type.shape.dim
            if any(dim.dim_value not in (0, n) for dim, n in zip(declared, arrays[0].shape)):
                raise ValueError("ONNX's inference and onnxruntime disagree")
            if all(
                a.ndim in range(1, 6) and 0 < a.size < 2e4 and abs(a).max() < 50 for a in arrays
            ):
                self.values[y] = arrays
                return
        except Exception:  # onnxruntime's errors share no narrower class
            pass
        del self.nodes[count:]
        self.constants = constants


def unary(m, x, shape):
    if m.pick(0, 1):
        return m.add(m.pick(*UNARY), x)
    return m.add(m.pick("LeakyRelu", "Elu", "HardSigmoid", "Selu"), x, alpha=m.pick(0.1, 0.5, 1.5))


def clip(m, x, shape):
    low, high = m.pick(0.0, -0.5), m.pick(6.0, 0.7)
    if m.opset < 11:
        return m.add("Clip", x, min=low, max=high)
    return m.add("Clip", x, m.pick("", np.float32(low)), np.float32(high))


def _broadcast(m, shape):
    return m.weights(*[m.pick(1, n) for n in shape[m.random.randint(0, len(shape)) :]])


def binary(m, x, shape):
    operands = [x, m.pick(_broadcast(m, shape), m.pick(*m.values))]
    op_type = m.pick("Add", "Sub", "Mul", "Max", "Min", "Div", "PRelu", "Sum", "Mean")
    if op_type == "PRelu":
        return m.add(op_type, x, _broadcast(m, shape))
    m.random.shuffle(operands)
    if op_type == "Div":
        operands[1] = m.add("Add", m.add("Abs", operands[1]), np.float32(0.5))
    return m.add(op_type, *operands)


def where(m, x, shape):
    mask = m.add(m.pick("Less", "Greater"), x, _broadcast(m, shape))
    return m.add("Where", mask, x, m.pick(_broadcast(m, shape), m.add("Neg", x)))


def _window(m, rank):
    kernel = [m.pick(1, 2, 3) for _ in range(rank)]
    window = {"kernel_shape": kernel, "strides": [m.pick(1, 1, 2) for _ in kernel]}
    if m.pick(0, 0, 1):
        return window | {"auto_pad": m.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return window | {"pads": [m.random.randrange(k) for k in kernel * 2]}


def convolution(m, x, shape):
    window, group = _window(m, len(shape) - 2), m.pick(1, 1, 2, shape[1])
    if "pads" in window:
        window["dilations"] = [m.pick(1, 1, 2) for _ in shape[2:]]
    each, op_type = m.pick(1, 2, 4), m.pick("Conv", "Conv", "ConvTranspose")
    channels = (each * group, shape[1] // group) if op_type == "Conv" else (shape[1], each)
    operands = [m.weights(*channels, *window["kernel_shape"]), m.weights(each * group)]
    return m.add(op_type, x, *operands[: m.pick(1, 2)], group=group, **window)


def pool(m, x, shape):
    op_type = m.pick("MaxPool", "AveragePool")
    if m.pick(0, 0, 0, 1):
        return m.add(f"Global{op_type}", x)
    window = _window(m, len(shape) - 2)
    if any(k > n or k < s for k, n, s in zip(window["kernel_shape"], shape[2:], window["strides"])):
        raise ValueError("runtimes disagree on such windows")
    if "pads" in window and m.opset >= 10:
        window["ceil_mode"] = m.pick(0, 0, 1)
    if op_type == "AveragePool" and not window.get("ceil_mode"):
        window["count_include_pad"] = m.pick(0, 1)
    return m.add(op_type, x, **window)


def normalization(m, x, shape):
    op_type = m.pick("Batch", "Batch", "Instance", "Layer") + "Normalization"
    if op_type.startswith("Layer"):
        axis = m.axis(len(shape))
        scale, bias = m.weights(*shape[axis:]), m.weights(*shape[axis:])
        return m.add(op_type, x, scale, bias, axis=axis, epsilon=0.01)
    operands = [m.weights(shape[1]) for _ in range(3)] + [abs(m.weights(shape[1])) + 0.3]
    return m.add(op_type, x, *operands[: 4 if op_type.startswith("Batch") else 2], epsilon=0.01)


def product(m, x, shape):
    if len(shape) == 2 and m.pick(0, 1):
        a, b = m.pick(0, 0, 1), m.pick(0, 1)
        operands = m.weights(*(shape[1 - a], 3)[:: -1 if b else 1]), _broadcast(m, (3,))
        return m.add("Gemm", x, *operands, transA=a, transB=b, alpha=m.pick(1.0, 0.5), beta=2.0)
    swapped = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    if m.pick(0, 0, 1):
        return m.add("MatMul", x, m.add("Transpose", x, perm=swapped))
    if m.pick(0, 0, 1):
        return m.add("MatMul", m.weights(3, shape[-2]), x)
    return m.add("MatMul", x, m.weights(shape[-1], *m.pick((), (1,), (4,), (4,))))


def along_axis(m, x, shape):
    axis = m.axis(len(shape))
    op_type = m.pick("Softmax", "LogSoftmax", "Flatten", "Concat", "Concat", "Split", "Gather")
    if op_type == "Split":
        counted = {"num_outputs": 2} if m.opset >= 18 else {}
        return m.add("Split", x, outputs=2, axis=axis, **counted)
    if op_type == "Gather":
        indices = m.numbers.integers(-shape[axis], shape[axis], m.pick((), (1,), (3,), (2, 2)))
        return m.add("Gather", x, np.asarray(indices), axis=axis)
    others = [m.pick(*m.values, m.weights(*shape))] * (op_type == "Concat")
    return m.add(op_type, x, *others, axis=axis)


def reduction(m, x, shape):
    op_type = "Reduce" + m.pick("Mean", "Mean", "Sum", "Max", "Min", "L2", "L1", "LogSumExp")
    axes = m.random.sample(range(len(shape)), m.pick(1, 1, 2))
    since = 13 if op_type == "ReduceSum" else 18
    return m.with_axes(op_type, x, axes, since, keepdims=m.pick(0, 1))


def transpose(m, x, shape):
    return m.add("Transpose", x, perm=m.random.sample(range(len(shape)), len(shape)))


def reshape(m, x, shape):
    at = m.random.randrange(len(shape))
    if m.pick(0, 1):
        return m.with_axes(m.pick("Squeeze", "Unsqueeze"), x, [at])
    return m.add("Reshape", x, ints(*[0] * at, *m.pick([-1], [2, -1], [-1, 2], [-1, shape[-1]])))


def computed_reshape(m, x, shape):
    sizes = m.add("Shape", x)
    axes = m.random.sample(range(len(shape)), m.random.randint(1, len(shape)))
    parts = [m.with_axes("Unsqueeze", m.add("Gather", sizes, np.int64(a)), [0]) for a in axes]
    if len(parts) > 1 and m.pick(0, 1):
        parts[:2] = [m.add("Mul", *parts[:2])]
    parts.insert(m.random.randint(0, len(parts)), ints(-1))
    return m.add("Reshape", x, m.add("Concat", *parts, axis=0))


def slicing(m, x, shape):
    axis, start, end = m.axis(len(shape)), m.pick(0, 1, -2, -1), m.pick(2, -1, 2**62, -(2**62))
    if m.opset < 10:
        return m.add("Slice", x, starts=[start], ends=[end], axes=[axis])
    half = m.add("Div", m.add("Gather", m.add("Shape", x), ints(axis)), ints(2))
    ends, step = m.pick(ints(end), ints(end), half), m.pick(1, 1, 2, -1, -2)
    return m.add("Slice", x, ints(start), ends, ints(axis), ints(step))


def padding(m, x, shape):
    mode, pads = m.pick("constant", "edge", "reflect"), [m.pick(0, 0, 1, 2) for _ in shape * 2]
    pads = [min(pad, size - 1) for pad, size in zip(pads, shape * 2)]
    if m.opset < 11:
        return m.add("Pad", x, pads=pads, mode=mode)
    return m.add("Pad", x, ints(*pads), np.float32(m.pick(0, 0, 1.5)), mode=mode)


def repetition(m, x, shape):
    if m.pick(0, 1):
        return m.add("Tile", x, ints(*[m.pick(1, 1, 2) for _ in shape]))
    return m.add("Expand", x, m.pick(ints(3, 1), ints(2), m.add("Shape", m.pick(*m.values))))


def resize(m, x, shape):
    scales = np.float32([1, 1, *[m.pick(1, 2, 2, 3, 0.5, 1.5) for _ in shape[2:]]])
    mode = m.pick("nearest", "linear")
    if m.opset < 11:
        return m.add("Upsample" if m.opset < 10 else "Resize", x, scales, mode=mode)
    corners = m.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    rounding = m.pick("floor", "round_prefer_floor")
    attributes = {"coordinate_transformation_mode": corners, "nearest_mode": rounding}
    return m.add("Resize", x, np.float32([]), scales, mode=mode, **attributes)


def blocks(m, x, shape):
    return m.add(m.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2)


STEPS = [unary, binary, convolution, along_axis, transpose] * 2
STEPS += [clip, where, pool, normalization, product, reduction, reshape, computed_reshape]
STEPS += [slicing, padding, repetition, resize, blocks, binary]


def random_case(seed):
    """A model, and the keywords for `check`."""
    maker = Maker(seed)
    length = maker.random.randint(2, 9)
    while len(maker.values) <= length:
        maker.grow()
    *inner, last = list(maker.values)[1:]
    built = maker.model([last, *maker.random.sample(inner, maker.pick(0, 1))])
    passes = maker.random.sample(PASSES, maker.random.randint(1, len(PASSES)))
    return built, {"sizes": maker.sizes, "passes": maker.pick("default", "default", "none", passes)}


def verdicts(seed, targets=(".param", ".onnx")):
    built, options = random_case(seed)
    for target in targets:
        try:
            check(built, target, tolerance=1e-3, **options)
            yield target, "right", ""
        except UnsupportedError as error:
            yield target, "WRONG" if target == ".onnx" else "refused", str(error)
        except Exception as error:
            yield target, "WRONG", repr(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--targets", nargs="+", default=[".param", ".onnx"])
    arguments, counts = parser.parse_args(), Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        for target, verdict, reason in verdicts(seed, arguments.targets):
            counts[target, verdict] += 1
            if verdict != "right":
                sys.stdout.write(f"{seed} {target} {verdict} {reason[:300]!r}\n")
                sys.stdout.flush()
    sys.stdout.write(f"{dict(counts)}\n")
    return any(verdict == "WRONG" for _, verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
