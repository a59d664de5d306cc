"""ONNX's protobuf classes, loaded without the rest of the `onnx` package."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or "onnx" in sys.modules:
    from onnx import onnx_ml_pb2 as pb
else:
    _folders = importlib.util.find_spec("onnx").submodule_search_locations
    _spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", _folders)
    pb = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(pb)

__all__ = ["pb"]
