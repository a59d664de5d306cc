"""What to tell a user whose model has a layer without a rule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def way_out(kind: str, name: str, config: Mapping[str, Any]) -> str:
    """The whole reason for the refusal."""
    return "nnconv has no rule for this kind of layer"
