"""Saves the tokens of a layer that looks them up, in the order of their ids."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from nnconv.errors import OptionError, OutputError
from nnconv.formats.backend.staging import StagedFiles


def save_vocabulary(tokens: object, path: Path, protected: Sequence[Path]) -> None:
    if not isinstance(tokens, list):
        raise OutputError("the model does not hold this layer's vocabulary; a .keras file would")
    if path.suffix.lower() == ".json":
        text = json.dumps(tokens)
    elif path.suffix.lower() != ".txt":
        raise OptionError(f"a vocabulary is saved as .txt or .json, which {str(path)!r} is not")
    elif any("\n" in str(token) or "\r" in str(token) for token in tokens):
        raise OutputError("a token holds a line break, so save the vocabulary as .json")
    else:
        text = "\n".join(map(str, tokens))
    with StagedFiles(protected) as files:
        files.stage(path).write_bytes(f"{text}\n".encode(errors="backslashreplace"))
