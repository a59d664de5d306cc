"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import INT64, Value
from nnconv.ops import Activation, Builder, Composed, Step
from nnconv.ops.define import require
from nnconv.ops.known import is_zero
from nnconv.ops.library.activations import thresholded

_PLAIN = {
    op.name.lower(): op for op in (ops.Relu, ops.Tanh, ops.Sigmoid, ops.Softsign, ops.Softplus)
}
_WITH_NUMBERS = {op.name.lower(): op for op in (ops.LeakyRelu, ops.Elu, ops.HardSigmoid)}


def _activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    """Each activation takes as many of the numbers as it has parameters."""
    key = name.lower()
    if key in _PLAIN:
        return Step(_PLAIN[key], {})
    if op := _WITH_NUMBERS.get(key):
        numbers = {"alpha": alphas, "beta": betas}
        return Step(op, {k: next(numbers[k], default) for k, default in op.defaults.items()})
    if key == "thresholdedrelu":
        limit = next(alphas, 1.0)
        return Composed(name, lambda b, x: thresholded(b, x, limit))
    if key not in ("affine", "scaledtanh"):
        raise UnsupportedError(f"its activation {name!r} is unknown")
    alpha, beta = next(alphas, None), next(betas, None)
    require(alpha is not None and beta is not None, f"its activation {name} lacks alpha or beta")
    if key == "affine":
        return Composed(name, lambda b, x: b.Add(b.Mul(x, alpha), beta))
    return Composed(name, lambda b, x: b.Mul(b.Tanh(b.Mul(x, beta)), alpha))


@onnx_op("RNN", "GRU", "LSTM", ignores=("hidden_size", "output_sequence"))
def recurrent(
    node: OnnxNode,
    build: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    if not (build.graph.target and build.graph.target.packs_weights):
        node.keep_in_onnx()
    require(direction in ("forward", "reverse", "bidirectional"), "its direction is unknown")
    require(clip is None or clip >= 0, "its clip is negative")
    cell, count = node.op_type.lower(), 2 if direction == "bidirectional" else 1
    usual = ops.USUAL_ACTIVATIONS[cell]
    alphas, betas = iter(activation_alpha), iter(activation_beta)
    functions = tuple(_activation(name, alphas, betas) for name in activations) or usual * count

    def swapped(value: Value) -> Value:
        return value if layout else build.move_axis(value, 1, 0)

    x = swapped(x)
    given = {"h": h, "c": c, "peepholes": peepholes}
    extras = {
        name: value if name == "peepholes" else swapped(value)
        for name, value in given.items()
        if value is not None and not is_zero(value)
    }
    if lengths is not None and set(ops.sizes_of(lengths) or ()) != {x.shape[1]}:
        ends = build.unsqueeze(build.cast(lengths, INT64), [1])
        extras["mask"] = build.Less(build.arange(x.shape[1]), ends)
    bias = bias or build.full((count, 2 * weight.shape[1]), 0, x.dtype)
    attrs = {
        "cell": cell,
        "activations": tuple(functions[i * len(usual) :][: len(usual)] for i in range(count)),
        "direction": direction,
        "extras": tuple(extras),
        "reset_after": bool(linear_before_reset),
        "clip": clip,
        "coupled": bool(input_forget),
    }
    y, *states = build.emit(ops.Recurrent, [x, weight, recurrence, bias, *extras.values()], attrs)
    if "mask" in extras and extras.keys() & {"h", "c"}:  # an empty sequence ends in zeros
        started = build.unsqueeze(build.cast(build.Greater(ends, 0), x.dtype), [2])
        states = [build.Mul(state, started) for state in states]
    return [y if layout else build.move_axis(y, 0, 2), *map(swapped, states)]
