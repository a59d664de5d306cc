"""The kept exports of PyTorch models, and changed copies of them."""

import json
import zipfile
from pathlib import Path

EXPORTS = Path(__file__).parents[1] / "formats" / "pt2" / "exports"
PROGRAM = "archive/models/model.json"
WEIGHTS = "archive/data/weights/model_weights_config.json"
CONSTANTS = "archive/data/constants/model_constants_config.json"


def members_of(path):
    """By name: parsed JSON, or else bytes."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return {k: json.loads(data) if k.endswith(".json") else data for k, data in members.items()}


def write_archive(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data if isinstance(data, bytes) else json.dumps(data))
    return path


def body_of(members):
    return members[PROGRAM]["graph_module"]["graph"]
