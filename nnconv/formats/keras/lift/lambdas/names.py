"""What the global names in a Lambda stand for. The file does not say, so only convention counts."""

from __future__ import annotations

import math
from typing import Any

from nnconv.errors import UnsupportedError


class Named:
    """A module or function, by its dotted name."""

    def __init__(self, path: str) -> None:
        self.path = path


MODULES = ("tf", "tensorflow", "K", "backend", "keras", "tf_keras", "ops", "np", "numpy", "math")
BUILTINS = ("abs", "float", "int", "len", "list", "max", "min", "pow", "slice", "sum", "tuple")

_SINGLETONS = {"True": True, "False": False, "None": None, "Ellipsis": ...}
_SHORT_NAMES = {
    "tensorflow": "tf",
    "numpy": "np",
    "backend": "K",
    "tf_keras": "keras",
    "tf.keras": "keras",
    "tf.python.keras": "keras",
    "keras.backend": "K",
    "K.backend": "K",
    "K.tf": "tf",
    "keras.ops": "ops",
    "keras.layers.concatenate": "K.concatenate",
}
_DTYPES = ("bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8")
_CONSTANTS: dict[str, Any] = {
    **{f"{module}.newaxis": None for module in ("tf", "np")},
    **{f"{module}.{n}": getattr(math, n) for module in ("np", "math") for n in ("pi", "e", "inf")},
    **{f"tf.{dtype}": dtype for dtype in _DTYPES},
    **{
        f"tf.image.ResizeMethod.{method.upper()}": method.removesuffix("_neighbor")
        for method in ("bilinear", "nearest_neighbor", "bicubic", "area")
    },
}


def global_name(name: str) -> Any:
    if name in _SINGLETONS:
        return _SINGLETONS[name]
    if name not in MODULES and name not in BUILTINS:
        raise UnsupportedError(f"its function uses {name!r}, whose value is not in the file")
    return dotted(name)


def dotted(path: str) -> Any:
    """The constant, or else the module or function, under the name that the tables use."""
    short = ""
    for part in path.split("."):
        short = f"{short}.{part}" if short else part
        short = _SHORT_NAMES.get(short, short)
    return _CONSTANTS.get(short, Named(short))


def imported(module: str, level: Any, members: Any) -> Any:
    package = module.partition(".")[0]
    if level not in (0, -1) or package not in ("tensorflow", "keras", "tf_keras", "numpy", "math"):
        raise UnsupportedError(f"its function imports {module!r}, which nnconv does not know")
    return dotted(module if members else package)
