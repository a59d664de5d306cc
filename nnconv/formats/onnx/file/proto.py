"""ONNX's protobuf classes and compiled core, without the slow import of the whole package."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

__all__ = ["compiled", "pb"]


def _load_alone(name: str) -> Any:
    if "onnx" in sys.modules:
        return import_module(name)
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Loaded:
    """Hands a compiled module, which cannot be loaded twice, to a later `import onnx`."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name == self.module.__name__ else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return self.module

    def exec_module(self, module: Any) -> None:
        pass


@cache
def compiled() -> Any:
    """Has `defs`, `checker` and `shape_inference`, which take and give serialised messages."""
    module = _load_alone("onnx.onnx_cpp2py_export")
    if "onnx" not in sys.modules:
        finder: Any = _Loaded(module)
        sys.meta_path.insert(0, finder)
    return module


if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as pb
else:
    pb = _load_alone("onnx.onnx_ml_pb2")
