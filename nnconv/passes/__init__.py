"""The passes and the pipeline that runs them. Importing this registers the built-in ones."""

from nnconv.passes import (  # noqa: F401
    composites,
    duplicates,
    fold,
    fuse,
    fuse_forward,
    fuse_transpose,
    kernels,
    layout,
    ordering,
    pool_reshape,
    prune,
    siblings,
    slices,
    sums,
)
from nnconv.passes.registry import GROUPS, PASSES, Pass, register_pass, register_rules

__all__ = ["GROUPS", "PASSES", "Pass", "register_pass", "register_rules"]
