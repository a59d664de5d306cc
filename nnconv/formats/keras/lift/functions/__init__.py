"""The functions of TensorFlow, Keras and NumPy that models apply to tensors, as core ops.

Names are dotted as a user writes them: "tf.math.reduce_mean", "K.mean", "ops.mean", "np.sqrt" or
"operator.add". Arguments and results are Values or plain Python.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.frontend.lifter import folding
from nnconv.formats.keras.lift.functions import (  # noqa: F401
    activations,
    arithmetic,
    creation,
    images,
    pixels,
    reductions,
    resizes,
    shapes,
    slicing,
)
from nnconv.formats.keras.lift.functions.arguments import integer, is_plain
from nnconv.formats.keras.lift.functions.table import call, find
from nnconv.ir import Value
from nnconv.ops import Builder


def knows_function(name: str) -> bool:
    return find(name) is not None


def call_function(
    build: Builder, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], generation: int
) -> Any:
    """An unknown function or argument raises UnsupportedError."""
    are_sequences = [isinstance(arg, list | tuple) for arg in args]
    if name == "operator.getitem" and are_sequences[0]:
        return args[0][args[1] if isinstance(args[1], slice) else integer(args[1])]
    if name == "operator.add" and all(are_sequences):
        return (*args[0], *args[1])
    if name.startswith("operator.") and any(are_sequences) and Value not in map(type, args):
        raise UnsupportedError(f"{name} on a list or tuple is not supported")
    result = call(folding(build), name, args, kwargs, generation)
    is_python = name.startswith(("np.", "numpy.", "math.", "operator.")) and is_plain(args)
    if is_python and isinstance(result, Value) and result.const is not None:
        array = result.const.numpy()
        return array if array.ndim else array.item()
    return result


def tensor_attribute(build: Builder, x: Value, name: str) -> Any:
    """`x.shape` is a tuple of numbers, with a tensor of rank 0 for each free size."""
    functions = {
        "shape": "ops.shape",
        "dtype": "ops.dtype",
        "ndim": "ops.ndim",
        "T": "ops.transpose",
    }
    if name not in functions:
        raise UnsupportedError(f"the attribute {name!r} of a tensor is not supported")
    return call(folding(build), functions[name], [x], {}, 3)
