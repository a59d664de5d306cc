"""The typed SSA graph that every format, pass and tool shares."""

from nnconv.ir.graph import Graph
from nnconv.ir.model import Int8Support, ModelInfo, Port, Quantisation, Target, WeightForm
from nnconv.ir.node import CONSTANT, INPUT, OUTPUT, Label, Node, Origin, Use, Value
from nnconv.ir.op import Op, Trait
from nnconv.ir.types import BOOL, FLOAT32, INT32, INT64, UNKNOWN, Type
from nnconv.sizes import Shape, Size

__all__ = [
    "BOOL",
    "CONSTANT",
    "FLOAT32",
    "INPUT",
    "INT32",
    "INT64",
    "OUTPUT",
    "UNKNOWN",
    "Graph",
    "Int8Support",
    "Label",
    "ModelInfo",
    "Node",
    "Op",
    "Origin",
    "Port",
    "Quantisation",
    "Shape",
    "Size",
    "Target",
    "Trait",
    "Type",
    "Use",
    "Value",
    "WeightForm",
]
