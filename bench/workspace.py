"""The models and the peers' environments, made on first use and kept in bench/.work."""

from __future__ import annotations

import os
import subprocess
import sys
import tomllib
import venv
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "bench" / ".work"
MODELS = (
    "MobileNetV2",
    "NASNetMobile",
    "DenseNet121",
    "Xception",
    "InceptionV3",
    "ResNet50",
    "ResNet50V2",
    "VGG16",
)
_FAMILIES = "ConvNeXtTiny DenseNet121 EfficientNetB0 EfficientNetV2B0 InceptionResNetV2 InceptionV3"
_FAMILIES += (
    " MobileNet MobileNetV2 MobileNetV3Small NASNetMobile ResNet50 ResNet50V2 VGG16 Xception"
)
FAMILIES = (
    *[f"{name}-keras2" for name in (*_FAMILIES.split(), "RegNetX002", "RegNetY002", "ResNetRS50")],
    *[f"{name}-keras3" for name in _FAMILIES.split()],
)
"""One member of each family of applications, on small images."""


def model_path(name: str, suffix: str) -> Path:
    return WORK / "models" / f"{name}{suffix}"


def source_path(name: str) -> Path:
    """The file in its generation's usual container."""
    return model_path(name, ".keras" if name.endswith("keras3") else ".h5")


def ensure_models(names: Sequence[str]) -> None:
    """Build in a child, to keep TensorFlow out of this process. The .npz is written last."""
    if missing := [name for name in names if not model_path(name, ".npz").exists()]:
        command = [sys.executable, "-m", "bench.applications", *missing]
        subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)


def own_python() -> Path:
    """Like the peers, nnconv runs with its dependencies alone: networkx scans every package."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return peer_python("nnconv", project["dependencies"])


def peer_python(name: str, requirements: Sequence[str]) -> Path:
    """The interpreter of an environment that holds just one peer."""
    home = WORK / "envs" / name
    python, stamp = home / "bin" / "python", home / "requirements.txt"
    wanted = "\n".join(requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        install = [python, "-m", "pip", "install", "-q", *requirements]
        subprocess.run(install, stdout=sys.stderr, check=True)
        stamp.write_text(wanted)
    return python


def torch_python() -> Path:
    """NNCONV_BENCH_TORCH_PYTHON saves installing torch a second time."""
    given = os.environ.get("NNCONV_BENCH_TORCH_PYTHON")
    return Path(given) if given else peer_python("torch", ["torch", "timm", "onnxscript", "pnnx"])
