"""The table of rules for Espresso's layers, and what a rule is told of its layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isinf
from typing import Any, NamedTuple

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.rules import LiftRule, RuleTable
from nnconv.ir import Op, Shape, Value
from nnconv.ir.types import with_rank
from nnconv.ops import Builder
from nnconv.tensor import Tensor

_NO_ARITHMETIC = ("hint_fallback_from_", "nd_mode", "version", "use_version")
_NEUTRAL = {
    **dict.fromkeys(["fused_relu", "fused_tanh", "has_relu", "has_tanh", "has_prelu"], 0),
    **dict.fromkeys(["has_biases", "has_batch_norm", "is_lookup", "quantization_mode"], 0),
    **dict.fromkeys(["pad_t", "pad_b", "pad_l", "pad_r", "pad_value"], 0),
    **dict.fromkeys(["pad_mode", "pad_fill_mode", "pad_pad_mode", "beta", "eps"], 0),
    **dict.fromkeys(["training", "training_instancenorm", "is_global", "center_mean"], 0),
    **dict.fromkeys(["dynamic_shape", "use_static_sizes", "use_fractional_scale_factors"], 0),
    **dict.fromkeys(["interleave", "channel_mode", "transpose_x", "transpose_y"], 0),
    **dict.fromkeys(["batch_dims", "align_corners"], 0),
    **dict.fromkeys(["stride_x", "stride_y", "dilation_x", "dilation_y"], 1),
    **dict.fromkeys(["n_groups", "n_parallel", "alpha"], 1),
}
"""The value at which a key does nothing, whichever layer has it."""
_PAST_FLOAT32 = 2.0**128 - 2.0**103  # the first number that rounds to infinity
_REAL_KEYS = ("alpha", "beta", "eps", "value", "scale", "bias_", "momentum", "fractional_")


class EspressoLayer(NamedTuple):
    config: Mapping[str, Any]
    weights: Mapping[str, Tensor]
    shapes: Sequence[Shape]
    """What the model records for its outputs."""
    input_shapes: Sequence[Shape]
    """And for its inputs."""
    is_resized: bool
    """Whether its inputs have other sizes than the recorded ones."""
    readers: Sequence[Op]


@dataclass
class EspressoRule(LiftRule):
    """A key may also have its neutral value, or the `only` value known for it."""

    reads: tuple[str, ...] = ()
    """How the keys start that it reads from `layer.config`, or can do without."""
    only: Mapping[str, Any] = field(default_factory=dict)

    option_word = "key"

    def has_no_effect(self, option: str) -> bool:
        return option.startswith(_NO_ARITHMETIC)

    def fault(self, option: str, value: Any) -> str | None:
        if option in self.options or option.startswith(self.reads):
            _check_number(option, value)
        elif option not in self.only and option not in _NEUTRAL:
            return super().fault(option, value)
        elif value != self.only.get(option, _NEUTRAL.get(option)):
            return f"the meaning of {option} {value!r:.60} is not known"
        return None


LAYER_RULES = RuleTable(EspressoRule)
espresso_layer = LAYER_RULES.rule


def _check_number(key: str, value: Any) -> None:
    if key == "biases" and isinstance(value, list):
        for bias in value:
            _check_number("bias_", bias)
        return
    is_real = isinstance(value, float) and any(word in key for word in _REAL_KEYS)
    fits_float32 = is_real and (abs(value) < _PAST_FLOAT32 or isinf(value))
    if not (fits_float32 or (isinstance(value, int) and (abs(value) < 2**63))):
        raise ModelError(f"its key {key!r} cannot be {value!r:.60}")


def as_images(build: Builder, x: Value) -> Value:
    """(seq * n, k, h, w)"""
    return x if x.rank == 4 else build.reshape(x, (-1, *with_rank(x.shape, 5)[2:]))


def like_images(build: Builder, y: Value, x: Value) -> Value:
    """A result of `as_images(x)` with the leading axes of x again."""
    return y if x.rank <= 4 else build.reshape(y, (*x.shape[:2], *y.shape[1:]))


def known(table: Mapping[Any, Any], key: str, code: Any) -> Any:
    if code not in table:
        raise UnsupportedError(f"the meaning of {key} {code!r} is not known")
    return table[code]
