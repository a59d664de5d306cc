"""Barracuda as a target."""

from __future__ import annotations

from nnconv.formats.barracuda.lower import rules  # noqa: F401
from nnconv.formats.barracuda.lower.lowering import LOWERINGS
from nnconv.formats.barracuda.lower.rules.elementwise import can_fuse
from nnconv.ir import Target

TARGET = Target(
    "barracuda",
    ops=LOWERINGS,
    rules=LOWERINGS.rules,
    can_fuse=can_fuse,
    default_passes="prune,fold,cse,fuse-scale,composites,fuse,layout",
    channels_last=True,
)
