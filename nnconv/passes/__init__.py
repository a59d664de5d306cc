"""The passes and the pipeline that runs them. Importing this registers the built-in ones."""

from nnconv.passes import (
    composites,
    duplicates,
    fold,
    fuse,
    kernels,
    layout,
    ordering,
    pool_reshape,
    prune,
)  # noqa: F401
from nnconv.passes.registry import GROUPS, PASSES, Pass, register_pass, register_rules

__all__ = ["GROUPS", "PASSES", "Pass", "register_pass", "register_rules"]
