"""`composites`: recognises the layers that exporters spell out, where the target has them."""

from nnconv.passes.general.composites import activations, attention, norms, shuffles
from nnconv.passes.manager.registry import register_rules

register_rules(
    "composites",
    "Recognise spelt-out activations, norms, attention and pixel shuffles as single layers.",
    activations.gated_activation,
    activations.hard_sigmoid,
    activations.capped_relu,
    norms.norm_by_quotient,
    norms.norm_by_sum,
    shuffles.pixel_shuffle,
    attention.scaled_dot_product,
    attention.projected_attention,
)
