"""ncnn as a target."""

from __future__ import annotations

from nnconv.formats.interface import lazy
from nnconv.formats.ncnn.lower import rules  # noqa: F401
from nnconv.formats.ncnn.lower.lowering import LOWERINGS
from nnconv.formats.ncnn.lower.releases import RELEASES, offers
from nnconv.formats.ncnn.lower.rules.activations import can_fuse
from nnconv.ir import Target

TARGET = Target(
    "ncnn",
    ops=LOWERINGS,
    rules=LOWERINGS.rules,
    can_fuse=can_fuse,
    default_passes="prune,fold,cse,fuse-scale,composites,pool-reshape,fuse,layout,fuse-transpose,fuse-forward,slices,sums,as-2d,depth-multiplier,merge-siblings,merge-projections,gemm",
    single_sample=True,
    single_use=True,
    computes_in_half=True,
    divides_inexactly=True,
    keeps_own_nodes=True,
    offers=offers,
    releases=RELEASES,
    notation=lazy("nnconv.formats.ncnn.lower.notation.NcnnNotation"),
)
