"""`composites`: recognises the target's layers where exporters write them in several steps."""

from nnconv import register_rules
from nnconv.passes.general.composites import activations, attention, norms, shuffles

register_rules(
    "composites",
    "Recognise activations, norms, attention and pixel shuffles that take several steps.",
    activations.gated_activation,
    activations.hard_sigmoid,
    activations.capped_relu,
    norms.norm_by_quotient,
    norms.norm_by_sum,
    shuffles.pixel_shuffle,
    attention.scaled_dot_product,
    attention.projected_attention,
)
