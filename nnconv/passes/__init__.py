"""The passes and the pipeline that runs them. Importing this registers the built-in ones."""

from nnconv.passes.general import (  # noqa: F401
    composites,
    duplicates,
    fold,
    fuse,
    fuse_forward,
    fuse_transpose,
    layout,
    ordering,
    pool_reshape,
    prune,
    slices,
)
from nnconv.passes.manager.registry import GROUPS, PASSES, Pass, register_pass, register_rules
from nnconv.passes.ncnn import kernels, siblings, sums  # noqa: F401

__all__ = ["GROUPS", "PASSES", "Pass", "register_pass", "register_rules"]
