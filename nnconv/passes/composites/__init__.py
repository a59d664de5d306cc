"""`composites`: recognises the layers that exporters spell out, where the target has them."""

from nnconv.passes.composites import activations, attention, norms
from nnconv.passes.registry import register_rules

register_rules(
    "composites",
    "Recognise spelt-out GELU, SiLU, hard swish, Mish, norms and attention as single layers.",
    activations.gated_activation,
    activations.hard_sigmoid,
    norms.norm_over_axes,
    attention.scaled_dot_product,
    attention.projected_attention,
)
