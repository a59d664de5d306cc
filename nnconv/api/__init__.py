"""The Python API: `convert`, or in steps `load`, `optimize` and `save`."""

# First, since these take longer from deep within our imports: Python keeps regrowing its stack.
import networkx  # noqa: F401
import numpy  # noqa: F401

from nnconv.api.conversion import (
    convert,
    load,
    opened,
    optimize,
    pipeline_steps,
    save,
    target_ports,
)
from nnconv.api.plugins import load_plugin
from nnconv.api.report import Report
from nnconv.api.shorthands import with_int8
from nnconv.formats.interface import Protection

__all__ = [
    "Protection",
    "Report",
    "convert",
    "load",
    "load_plugin",
    "opened",
    "optimize",
    "pipeline_steps",
    "save",
    "target_ports",
    "with_int8",
]
