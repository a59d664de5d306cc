"""Builds small ONNX models, and checks their conversions against onnxruntime.

check(model("(float[N,4] x) => (y) { y = MatMul(x, w) }", w=weights(4, 3)), sizes={"N": 2})
check(node("Conv", [1, 3, "H", 8], weights(4, 3, 3, 3), pads=[1] * 4, opset=11), ".onnx")
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import nnconv
from tests.support.runtimes import assert_close, run_converted

OPSET = 17
FREE_SIZE = 6
_FOLDER = tempfile.TemporaryDirectory(prefix="nnconv-onnx-")


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def model(text, initializers=None, *, opset=OPSET, **more):
    """From a graph in ONNX's syntax, which local functions may follow. Outputs need no type."""
    text = text.strip()
    built = onnx.parser.parse_model(
        f'<opset_import: ["" : {opset}]> {"g " * (text[0] == "(")}{text}'
    )
    return _finished(built, (initializers or {}) | more, opset)


def node(op_type, *operands, outputs=1, opset=OPSET, **attributes):
    """One node. An operand is a NumPy constant, None, or an input: `shape` or `(dtype, shape)`."""
    inputs, constants, names = [], {}, []
    for index, operand in enumerate(operands):
        names.append("" if operand is None else f"x{index}")
        if isinstance(operand, np.ndarray | np.generic):
            constants[names[-1]] = operand
        elif operand is not None:
            is_typed = len(operand) == 2 and isinstance(operand[1], list | tuple)
            dtype, shape = operand if is_typed else (np.float32, operand)
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            inputs.append(helper.make_tensor_value_info(names[-1], code, shape))
    results = [f"y{index}" for index in range(outputs)]
    nodes = [helper.make_node(op_type, names, results, **attributes)]
    return from_nodes(nodes, inputs, results, constants, opset)


def from_nodes(nodes, inputs, output_names, initializers, opset=OPSET):
    outputs = [onnx.ValueInfoProto(name=name) for name in output_names]
    graph = helper.make_graph(nodes, "g", inputs, outputs)
    built = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return _finished(built, initializers, opset)


def _finished(built, initializers, opset):
    built.ir_version = 8 if opset < 19 else 9 if opset < 21 else 10 if opset < 23 else 11
    for name, array in initializers.items():
        built.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    for domain in sorted({n.domain for n in (*built.graph.node, *built.functions)} - {""}):
        built.opset_import.append(helper.make_opsetid(domain, 1))
    inferred = onnx.shape_inference.infer_shapes(built, data_prop=True).graph
    types = {v.name: v.type for v in (*inferred.output, *inferred.value_info, *inferred.input)}
    for output in built.graph.output:
        if not output.HasField("type") and output.name in types:
            output.type.CopyFrom(types[output.name])
    return built


def saved(built, name="source.onnx"):
    """The path of the model, in a new folder."""
    path = Path(tempfile.mkdtemp(dir=_FOLDER.name)) / name
    path.write_bytes(built.SerializeToString())
    return path


def convert(source, target=".param", **options):
    """`source` is a model or its path. The files last until the process ends."""
    path = saved(source) if isinstance(source, onnx.ModelProto) else source
    return nnconv.convert(
        path, Path(tempfile.mkdtemp(dir=_FOLDER.name)) / f"out{target}", **options
    )


def session_of(source):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    is_built = isinstance(source, onnx.ModelProto)
    return onnxruntime.InferenceSession(source.SerializeToString() if is_built else source, options)


def random_feeds(session, report, sizes):
    """A free size that `sizes` does not name is FREE_SIZE, or 1 on the first axis."""
    rng, feeds = np.random.default_rng(0), {}
    ports = {port.source_name: port for port in report.inputs}
    for given in session.get_inputs():
        declared = ports[given.name].source_shape or given.shape
        shape = [
            sizes.get(name, fixed if fixed is not None else FREE_SIZE if axis else 1)
            for axis, (name, fixed) in enumerate(zip(given.shape or declared, declared))
        ]
        code = onnx.TensorProto.DataType.Value(given.type[len("tensor(") : -1].upper())
        dtype = helper.tensor_dtype_to_np_dtype(code)
        values = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 3, shape)
        feeds[given.name] = np.asarray(values).astype(dtype)
    return feeds


def check(source, target=".param", *, sizes=None, feeds=None, tolerance=1e-4, **options):
    """Convert once, compare with onnxruntime, and return the report.

    `sizes` maps the names of free sizes to numbers; a list of such maps makes one run for each.
    `feeds` replaces random inputs, by name or as a list in order.
    """
    session = session_of(source)
    report = convert(source, target, **options)
    if target == ".onnx":
        _check_validity(source, report.files)
    for chosen in sizes if isinstance(sizes, list) else [sizes or {}]:
        given = random_feeds(session, report, chosen)
        given |= feeds if isinstance(feeds, dict) else dict(zip(given, feeds or ()))
        expected = session.run([port.source_name for port in report.outputs], given)
        found = run_converted(report, [given[port.source_name] for port in report.inputs])
        for ours, theirs in zip(found, expected, strict=True):
            assert ours.shape == theirs.shape, f"an output is {ours.shape}, not {theirs.shape}"
            assert target != ".onnx" or ours.dtype == theirs.dtype, (ours.dtype, theirs.dtype)
            if theirs.size:
                assert_close([ours], [theirs], tolerance)
    return report


def _check_validity(source, files):
    path = next(file for file in files if file.endswith(".onnx"))
    try:
        onnx.checker.check_model(path, full_check=True)
    except onnx.checker.ValidationError as error:
        # The checker wants a rank for each output, which a source may not know either.
        outputs = source.graph.output if isinstance(source, onnx.ModelProto) else ()
        has_ranks = all(output.type.tensor_type.HasField("shape") for output in outputs)
        if has_ranks or "Field 'shape' of 'type' is required" not in str(error):
            raise
