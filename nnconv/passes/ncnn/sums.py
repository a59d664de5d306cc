"""`sums`: gathers adds and their constant factors into one layer."""

from __future__ import annotations

from math import frexp

import numpy as np

from nnconv import Builder, Node, Value, ops, register_rules, rule

_MAX_TERMS = 4
"""All the terms of one sum are in memory at once."""
_MAX_FACTOR = 2.0**14
"""Spreading a larger factor over the terms could overflow half precision."""

Terms = list[tuple[Value, float]]


def _terms(node: Node) -> Terms | None:
    """The node as a sum of multiples of computed values of its own type."""
    if node.op is ops.WeightedSum:
        terms = list(zip(node.inputs, node.attrs["factors"]))
    elif node.op in (ops.Add, ops.Sub):
        terms = list(zip(node.inputs, (1.0, 1.0 if node.op is ops.Add else -1.0)))
    elif node.op in (ops.Mul, ops.Div):
        x, other = node.inputs
        if node.op is ops.Mul and x.const is not None:
            x, other = other, x
        if not other.scalar:
            return None
        terms = [(x, other.scalar if node.op is ops.Mul else 1 / other.scalar)]
    else:
        return None
    return terms if all(x.const is None and x.type == node.output.type for x, _ in terms) else None


def _loses_digits(inner: Terms, factor: float, is_first: bool) -> bool:
    """A difference of near values is exact, but not if they are scaled or added to others first."""
    is_difference = len({k > 0 for _, k in inner}) > 1
    is_exact_factor = abs(factor) <= 1 and abs(frexp(factor)[0]) == 0.5
    return is_difference and not (is_first and is_exact_factor)


@rule(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.WeightedSum)
def gather_terms(node: Node, build: Builder) -> Value | None:
    if node.output.dtype != np.float32 or not build.graph.can_run(ops.WeightedSum):
        return None
    outer = _terms(node) or []
    terms: Terms = []
    for x, factor in outer:
        inner = _terms(x.producer) if x.has_one_use else None
        if inner and _loses_digits(inner, factor, is_first=not terms):
            inner = None
        terms += [(y, float(factor * k)) for y, k in inner or [(x, 1.0)]]
    if terms == outer or not 1 < len(terms) <= _MAX_TERMS:
        return None
    values, factors = zip(*terms)
    if not all(1 / _MAX_FACTOR <= abs(k) <= _MAX_FACTOR for k in factors):
        return None
    # A value that is added and subtracted may be there to round the rest.
    return build.WeightedSum(*values, factors=factors) if len({*values}) == len(values) else None


register_rules("sums", "Compute scaled adds and sums of several values in one layer.", gather_terms)
