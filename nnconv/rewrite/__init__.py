"""The two ways a graph changes: local rules run to a fixpoint, and node-by-node lifting."""

from nnconv.rewrite.driver import Replacement, Rule, apply_rules, rule, spend_rewrite
from nnconv.rewrite.lifting import LiftNode, lift, unlifted
from nnconv.rewrite.refusals import raise_refusals

__all__ = [
    "LiftNode",
    "Replacement",
    "Rule",
    "apply_rules",
    "lift",
    "raise_refusals",
    "rule",
    "spend_rewrite",
    "unlifted",
]
