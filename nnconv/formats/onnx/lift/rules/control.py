"""Control flow that is decided before the model runs."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.lift.context import known_ints
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import BOOL, INT64, Value
from nnconv.limits import MAX_NODES, MAX_UNROLLED_STEPS
from nnconv.ops import Builder
from nnconv.ops.library.indexing import stack, unstack
from nnconv.sizes import fixed

_TOO_LONG = f"it has to be unrolled over more than {MAX_UNROLLED_STEPS:,} steps"


@onnx_op("If")
def branch(
    node: OnnxNode,
    build: Builder,
    condition: Value,
    *,
    then_branch: pb.GraphProto,
    else_branch: pb.GraphProto,
) -> list[Value]:
    if condition.scalar is None:
        raise UnsupportedError("its condition is not known until the model runs")
    return node.run_graph(then_branch if condition.scalar else else_branch, [])


def _stacked(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    if not parts:
        raise UnsupportedError("it never runs, so its result is empty")
    return stack(build, parts, axis)


def _check_growth(build: Builder, before: int, steps_left: int) -> None:
    """Loops within loops are refused after one round of the outer, and not at the limit itself."""
    now = len(build.graph)
    if now + (now - before) * steps_left > MAX_NODES:
        raise UnsupportedError(f"unrolled, it needs more than {MAX_NODES:,} nodes")


@onnx_op("Loop")
def loop(node: OnnxNode, build: Builder, *given: Value | None, body: pb.GraphProto) -> list[Value]:
    node.keep_in_onnx()
    trips, condition = (*given, None)[:2]
    states = [state for state in given[2:] if state is not None]
    count = MAX_UNROLLED_STEPS + 1 if trips is None else known_ints(trips, "number of trips")[0]
    going = condition or build.constant(True, BOOL)
    collected: list[list[Value]] = [[] for _ in body.output[1 + len(states) :]]
    for trip in range(count):
        if going.scalar is None:
            raise UnsupportedError("its condition is not known until the model runs")
        if not going.scalar:
            break
        if trip == MAX_UNROLLED_STEPS:
            raise UnsupportedError(_TOO_LONG)
        # Runtimes give these two as scalars or as vectors, whichever the body declares.
        counters = [
            build.reshape(value, [1] * len(declared.type.tensor_type.shape.dim))
            for value, declared in zip([build.constant(trip, INT64), going], body.input)
        ]
        before = len(build.graph)
        going, *results = node.run_graph(body, [*counters, *states])
        if count <= MAX_UNROLLED_STEPS:
            _check_growth(build, before, count - trip - 1)
        states = results[: len(states)]
        for parts, part in zip(collected, results[len(states) :]):
            parts.append(part)
    return [*states, *[_stacked(build, parts, 0) for parts in collected]]


@onnx_op("Scan")
def scan(
    node: OnnxNode,
    build: Builder,
    *given: Value | None,
    body: pb.GraphProto,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    node.keep_in_onnx()
    inputs = [value for value in given if value is not None]
    kept = len(inputs) - num_scan_inputs
    ins, outs = [0] * len(inputs[kept:]), [0] * len(body.output[kept:])

    def run(values: Sequence[Value]) -> list[Value]:
        states, steps = list(values[:kept]), []
        backwards = directions or scan_input_directions or ins
        for x, axis, back in zip(values[kept:], scan_input_axes or ins, backwards, strict=True):
            if fixed(x.shape[axis], "the length that it scans") > MAX_UNROLLED_STEPS:
                raise UnsupportedError(_TOO_LONG)
            parts = unstack(build, x, axis)
            steps.append(parts[::-1] if back else parts)
        rows: list[list[Value]] = []
        for step in zip(*steps, strict=True):
            before = len(build.graph)
            results = node.run_graph(body, [*states, *step])
            _check_growth(build, before, len(steps[0]) - len(rows) - 1)
            states = results[:kept]
            rows.append(results[kept:])
        ways = zip(zip(*rows), scan_output_axes or outs, scan_output_directions or outs)
        return states + [
            _stacked(build, row[::-1] if back else row, axis) for row, axis, back in ways
        ]

    if node.opset > 8:
        return run(inputs)
    if given[0] is not None:
        raise UnsupportedError("its sequences have lengths of their own")
    samples = zip(*[unstack(build, x, 0) for x in inputs], strict=True)  # opset 8 has a batch axis
    return [stack(build, parts, 0) for parts in zip(*map(run, samples))]
