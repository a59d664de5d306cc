"""nnconv compiles neural-network models: it is right, or it refuses and says why.

Names load on first use, so that the command can set up the process before NumPy is imported.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from nnconv import ops
    from nnconv.api import Report, convert, load, optimize, save
    from nnconv.errors import (
        MismatchError,
        ModelError,
        NnconvError,
        OptionError,
        OutputError,
        PassError,
        RunError,
        UnsupportedError,
    )
    from nnconv.formats.keras.extension import Layer, keras_activation, keras_layer
    from nnconv.inspection import Inspection, inspect
    from nnconv.ir import Graph, Node, Value
    from nnconv.ops import Builder
    from nnconv.passes import register_pass
    from nnconv.tuning import Tuning, tune
    from nnconv.verification import Verification, verify

__all__ = [
    "Builder",
    "Graph",
    "Inspection",
    "Layer",
    "MismatchError",
    "ModelError",
    "NnconvError",
    "Node",
    "OptionError",
    "OutputError",
    "PassError",
    "Report",
    "RunError",
    "Tuning",
    "UnsupportedError",
    "Value",
    "Verification",
    "convert",
    "inspect",
    "keras_activation",
    "keras_layer",
    "load",
    "ops",
    "optimize",
    "register_pass",
    "save",
    "tune",
    "verify",
]

_HOMES = (
    "errors",
    "ir",
    "ops",
    "passes",
    "api",
    "inspection",
    "verification",
    "tuning",
    "formats.keras.extension",
)


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("nnconv.ops")
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"nnconv.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'nnconv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
