"""The passes and their manager. Importing this registers the built-in ones."""

from nnconv.passes.general import (  # noqa: F401
    composites,
    duplicates,
    fold,
    fuse,
    fuse_forward,
    fuse_transpose,
    layout,
    ordering,
    pixels,
    pool_reshape,
    prune,
    slices,
)
from nnconv.passes.manager.registry import GROUPS, PASSES, RESERVED
from nnconv.passes.ncnn import kernels, projections, siblings, sums  # noqa: F401
from nnconv.passes.quantize import (
    int8,  # noqa: F401
    weights,  # noqa: F401
)

RESERVED.update(PASSES, GROUPS)
