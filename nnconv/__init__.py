"""nnconv compiles neural-network models: it is right, or it refuses and says why.

Names load on first use, so that the command can set up the process before NumPy is imported.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from nnconv import ops, sizes, tensor, testing
    from nnconv.api import Protection, Report, convert, load, load_plugin, optimize, save
    from nnconv.api.custom_ops import custom_op
    from nnconv.api.text import dump, parse
    from nnconv.drawing import Plot, plot
    from nnconv.edit.apply import apply_edits
    from nnconv.edit.script import read_script
    from nnconv.errors import (
        EditError,
        MismatchError,
        ModelError,
        NnconvError,
        OptionError,
        OutputError,
        PassError,
        RunError,
        UnsupportedError,
    )
    from nnconv.formats import register_format
    from nnconv.formats.interface import Format, Runtime
    from nnconv.formats.keras.extension import Layer, keras_activation, keras_layer
    from nnconv.formats.ncnn.extension import NcnnLayer, ncnn_layer
    from nnconv.formats.onnx.extension import OnnxNode, onnx_op
    from nnconv.formats.pt2.extension import TorchNode, torch_op
    from nnconv.inspection import Inspection, inspect
    from nnconv.ir import (
        Graph,
        Int8Support,
        Node,
        Op,
        Origin,
        Port,
        Quantisation,
        Shape,
        Size,
        Target,
        Trait,
        Type,
        Use,
        Value,
        WeightForm,
    )
    from nnconv.ops import Builder
    from nnconv.passes.manager.registry import register_group, register_pass, register_rules
    from nnconv.rewrite import Replacement, Rewriter, Rule, apply_rules, rule
    from nnconv.rewrite.inputs import redefine_input
    from nnconv.tuning import Comparison, Profile, Tuning, profile, tune
    from nnconv.verification import Verification, measure_protection, verify

__all__ = [
    "Builder",
    "Comparison",
    "EditError",
    "Format",
    "Graph",
    "Inspection",
    "Int8Support",
    "Layer",
    "MismatchError",
    "ModelError",
    "NcnnLayer",
    "NnconvError",
    "Node",
    "OnnxNode",
    "Op",
    "OptionError",
    "Origin",
    "OutputError",
    "PassError",
    "Plot",
    "Port",
    "Profile",
    "Protection",
    "Quantisation",
    "Replacement",
    "Report",
    "Rewriter",
    "Rule",
    "RunError",
    "Runtime",
    "Shape",
    "Size",
    "Target",
    "TorchNode",
    "Trait",
    "Tuning",
    "Type",
    "UnsupportedError",
    "Use",
    "Value",
    "Verification",
    "WeightForm",
    "apply_edits",
    "apply_rules",
    "convert",
    "custom_op",
    "dump",
    "inspect",
    "keras_activation",
    "keras_layer",
    "load",
    "load_plugin",
    "measure_protection",
    "ncnn_layer",
    "onnx_op",
    "ops",
    "optimize",
    "parse",
    "plot",
    "profile",
    "read_script",
    "redefine_input",
    "register_format",
    "register_group",
    "register_pass",
    "register_rules",
    "rule",
    "save",
    "sizes",
    "tensor",
    "testing",
    "torch_op",
    "tune",
    "verify",
]

_HOMES = (
    "errors",
    "formats",
    "formats.interface",
    "ir",
    "ops",
    "rewrite",
    "rewrite.inputs",
    "passes.manager.registry",
    "api",
    "api.custom_ops",
    "api.text",
    "inspection",
    "verification",
    "tuning",
    "edit.script",
    "edit.apply",
    "drawing",
)
_FORMAT_NAMES = {
    **dict.fromkeys(("Layer", "keras_activation", "keras_layer"), "keras"),
    **dict.fromkeys(("NcnnLayer", "ncnn_layer"), "ncnn"),
    **dict.fromkeys(("OnnxNode", "onnx_op"), "onnx"),
    **dict.fromkeys(("TorchNode", "torch_op"), "pt2"),
}


def __getattr__(name: str) -> Any:
    if name in ("ops", "sizes", "tensor", "testing"):
        return import_module(f"nnconv.{name}")
    if name in _FORMAT_NAMES:
        return getattr(import_module(f"nnconv.formats.{_FORMAT_NAMES[name]}.extension"), name)
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"nnconv.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'nnconv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
