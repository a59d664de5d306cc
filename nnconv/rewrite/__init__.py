"""How graphs change: the rewriter, and the driver that runs local rules to a fixpoint."""

from nnconv.rewrite.driver import Replacement, Rule, apply_rules, rule
from nnconv.rewrite.lifting import LiftNode, lift, unlifted
from nnconv.rewrite.refusals import raise_refusals
from nnconv.rewrite.rewriter import Rewriter

__all__ = [
    "LiftNode",
    "Replacement",
    "Rewriter",
    "Rule",
    "apply_rules",
    "lift",
    "raise_refusals",
    "rule",
    "unlifted",
]
