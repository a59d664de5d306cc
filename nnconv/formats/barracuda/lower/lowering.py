"""Turns a legal graph of core ops into a graph of Barracuda layers."""

from __future__ import annotations

from nnconv.formats.barracuda.lower import rules  # noqa: F401
from nnconv.formats.barracuda.lower.net import LOWERINGS, BarracudaNet
from nnconv.formats.barracuda.lower.rules.elementwise import can_fuse
from nnconv.ir import Graph, Target


def lower(core: Graph) -> Graph:
    return BarracudaNet(core).lower(core)


TARGET = Target(
    "barracuda",
    ops=LOWERINGS,
    rules=LOWERINGS.rules,
    can_fuse=can_fuse,
    default_passes="prune,fold,cse,fuse-scale,composites,fuse,layout",
    channels_last=True,
)
