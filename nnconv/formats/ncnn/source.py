"""ncnn as a source."""

from nnconv.formats.ncnn.file.reader import read
from nnconv.formats.ncnn.lift.lifting import lift

__all__ = ["lift", "read"]
