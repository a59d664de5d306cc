"""`composites`: recognises the target's layers where exporters write them in several steps."""

from nnconv import Graph, PassError, apply_rules, ops, register_pass
from nnconv.passes.general.composites import activations, attention, guards, norms, rotary, shuffles

_RULES = (
    activations.gated_activation,
    activations.hard_sigmoid,
    activations.capped_relu,
    norms.norm_by_quotient,
    norms.norm_by_sum,
    shuffles.pixel_shuffle,
    rotary.rotation_by_sum,
    rotary.rotation_by_parts,
    attention.scaled_dot_product,
    attention.plain_operands,
    guards.guard_by_flags,
    attention.projected_attention,
)


@register_pass("composites")
def composites(graph: Graph, *, also: tuple[str, ...] = ()) -> None:
    """Recognise activations, norms, attention, rotary embeddings and pixel shuffles.

    `also` names ops to form even if the target has no layer for them, so that a later rule can
    match them. `legalize` expands those that remain.
    """
    known = {op.name: op for op in ops.RECOGNISED}
    if unknown := [name for name in also if name not in known]:
        raise PassError(f"it does not recognise {unknown[0]!r}, only {', '.join(known)}")
    wanted, target = [known[name] for name in also], graph.target
    if wanted and target:
        graph.target = target._replace(
            ops={*target.ops, *wanted},
            offers=lambda graph, op: op in wanted or target.offers(graph, op),
        )
    try:
        apply_rules(graph, _RULES)
    finally:
        graph.target = target
