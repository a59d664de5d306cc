"""Decides whether a model's own file may be handed to Keras, which would trust it."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nnconv.formats.frontend.members import Member
from nnconv.formats.interface import Runtime
from nnconv.formats.keras.file.hdf5 import Hdf5File
from nnconv.formats.keras.lift.activations import ACTIVATIONS
from nnconv.formats.keras.lift.functions.table import find
from nnconv.ir import Graph

_OWN_MODULE = re.compile(
    r"(keras|tf_keras)(\.src)?(\.(layers|models|engine|ops|legacy\.layers|activations"
    r"|initializers|regularizers|constraints|dtype_policies|mixed_precision)(\.[a-z0-9_]+)*)?"
)
_OPERATION = re.compile(r"keras\.src\.ops\.[a-z]+:[A-Z][A-Za-z0-9]+")
_PLAIN_DATA = re.compile(
    r"Sequential|Functional|Model|InputLayer|(SimpleRNN|GRU|LSTM)Cell|StackedRNNCells"
    r"|__(keras_tensor|tuple|slice|ellipsis|tensor|numpy)__|TensorShape|(Float)?DTypePolicy|Policy"
    r"|Zeros|Ones|Constant|Identity|Orthogonal(Initializer)?|VarianceScaling"
    r"|(Random|Truncated|Glorot|He|Lecun)(Normal|Uniform)|L1|L2|L1L2|NonNeg|(Max|MinMax|Unit)Norm"
)
_CODE = ("Lambda", "TensorFlowOpLayer", "Merge")
_ARCHIVE = ["config.json", "metadata.json", "model.weights.h5"]
_PACKAGES = {2: "tf_keras", 3: "keras"}


def framework(source: Graph, notes: list[str]) -> Runtime | None:
    layer = next((node for node in source if node.op.domain == "keras"), None)
    package = layer and _PACKAGES.get(layer.detail.generation)
    if not package or source.info.companions:
        return None
    if hazard := keras_hazard(Path(source.info.path)):
        notes.append(f"the source was not given to Keras: {hazard}")
    elif not find_spec(package):
        notes.append(f"to compare with Keras itself, install {package}")
    else:
        return Runtime(package, Path(__file__).with_name("child.py"), {"package": package})
    return None


def keras_hazard(path: Path) -> str | None:
    """What Keras might run or import on loading the file, of which nnconv has read the layers.

    Everything that the config names has to be known as harmless, in used layers or not.
    """
    try:
        text = _config_for_keras(path)
        if text is None:
            return "it is not a plain .h5 or .keras file"
        config = json.loads(text)
        if path.suffix == ".keras":
            config["compile_config"] = None  # as Keras does when told not to compile
        hazard = next(filter(None, map(_unknown_name, _entries(config))), None)
    except (OSError, ValueError, TypeError, RecursionError, zipfile.BadZipFile):
        return "its config cannot be checked"
    return hazard and f"loading {hazard[:80]!r} could run code"


def _entries(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        if isinstance(item := pending.pop(), dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def _config_for_keras(path: Path) -> str | bytes | None:
    """Keras goes by suffix and nnconv by content, so a file must be one thing by both."""
    if Member(path, 0, 2).read() == b"PK":
        with zipfile.ZipFile(path) as archive:
            is_plain = path.suffix == ".keras" and sorted(archive.namelist()) == _ARCHIVE
            return archive.read("config.json") if is_plain else None
    if path.suffix not in (".h5", ".hdf5") or zipfile.is_zipfile(path):
        return None
    text = Hdf5File(Member.whole(path)).attribute("", "model_config")
    return text if isinstance(text, str) else None


def _unknown_name(entry: dict[str, Any]) -> str | None:
    from nnconv.formats.keras.lift.rules import all_rules

    module, kind, function = entry.get("module"), entry.get("class_name"), entry.get("function")
    if isinstance(vocabulary := entry.get("vocabulary"), str):  # a path that Keras would open
        return vocabulary
    if function is not None and not (isinstance(function, str) and find(f"tf.{function}")):
        return function if isinstance(function, str) else "Lambda"
    if module is not None and not _OWN_MODULE.fullmatch(str(module)):
        return f"module {module}"
    if kind is None:
        return None
    name = str(entry.get("config") if kind == "function" else kind)
    if entry.get("registered_name") not in (None, name, kind):
        return f"class {entry['registered_name']}"
    if kind == "function":
        is_known = name in ACTIVATIONS and ACTIVATIONS[name].__module__.startswith("nnconv.")
    elif rule := all_rules().get(name):
        is_known = not rule.is_plugin and name not in _CODE
    else:
        is_known = bool(_PLAIN_DATA.fullmatch(name) or _OPERATION.fullmatch(f"{module}:{name}"))
    return None if is_known else name or "a class without a name"
