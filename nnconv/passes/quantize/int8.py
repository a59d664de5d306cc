"""The passes of `--int8`. Their work is imported only when they run."""

from __future__ import annotations

from nnconv import Graph, register_group, register_pass


@register_pass("calibrate", on_request=True)
def calibrate(graph: Graph) -> None:
    """Run the float model on the data, and measure what its layers read."""
    from nnconv.passes.quantize.calibration import calibrated

    graph.info.int8_plan = calibrated(graph)


@register_pass("equalise", on_request=True)
def equalise(graph: Graph) -> None:
    """Share each channel's range between activations and weights."""
    from nnconv.passes.quantize.equalising import equalise_channels

    equalise_channels(graph)


@register_pass("round-weights", on_request=True)
def round_weights(graph: Graph, *, damping: float = 0.02) -> None:
    """Round weights so that each makes up for the errors of those before it."""
    from nnconv.passes.quantize.rounding import round_with_feedback

    round_with_feedback(graph, damping)


@register_pass("correct-bias", on_request=True)
def correct_bias(graph: Graph) -> None:
    """Take the mean error of the rounded weights out of each bias."""
    from nnconv.passes.quantize.plan import plan_of

    plan_of(graph).corrects_bias = True


@register_pass("choose-layers", on_request=True)
def choose_layers(graph: Graph, *, cosine: float = 0.99, top: float = 0.97, keep: str = "") -> None:
    """Keep the most harmful layers in float, until the model is within tolerance."""
    from nnconv.passes.quantize.guard import guard

    guard(graph, cosine, top, keep)


@register_pass("quantise", on_request=True)
def quantise(graph: Graph) -> None:
    """Put the integer layers into the graph, and report how well it agrees with float."""
    from nnconv.passes.quantize.guard import finish

    finish(graph)


register_group(
    "int8",
    "Quantise weights and activations, with the samples of --data.",
    "calibrate",
    "equalise",
    "round-weights",
    "correct-bias",
    "choose-layers",
    "quantise",
)
