"""Barracuda as a source."""

from nnconv.formats.barracuda.file.reader import read
from nnconv.formats.barracuda.lift.lifting import lift

__all__ = ["lift", "read"]
