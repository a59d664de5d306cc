"""Barracuda as a target."""

from __future__ import annotations

from nnconv.formats.barracuda.file.writer import write
from nnconv.formats.barracuda.lower.lowering import LOWERINGS, lower
from nnconv.formats.barracuda.lower.rules.elementwise import can_fuse
from nnconv.ir import Target

__all__ = ["TARGET", "lower", "write"]

TARGET = Target(
    "barracuda",
    ops=LOWERINGS,
    rules=LOWERINGS.rules,
    can_fuse=can_fuse,
    default_passes="prune,fold,cse,fuse-scale,composites,fuse,layout",
    channels_last=True,
)
