"""Names for the weights of a layer that has no rule, so that its user can write one."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nnconv.formats.backend.naming import UniqueNames
from nnconv.tensor import Tensor

_NORMALIZATION = ("gamma", "beta", "moving_mean", "moving_variance")


def by_stored_names(layer: str, weights: Sequence[tuple[str, Tensor]]) -> dict[str, Tensor]:
    """From an .h5 file. Keras numbers sublayers through the whole model; these count afresh."""
    renamed: dict[tuple[str, ...], str] = {(): ""}
    taken: dict[str, UniqueNames] = {}
    roles = {}
    for name, weight in weights:
        parts = name.partition(":")[0].split("/")
        if layer in parts[:-1]:
            parts = parts[parts.index(layer) + 1 :]
        folder = ""
        for depth, part in enumerate(parts, 1):
            path, is_last = tuple(parts[:depth]), depth == len(parts)
            if is_last or path not in renamed:
                is_numbered = not is_last or part.lower().startswith("variable")
                word = re.sub(r"_\d+$", "", part) if is_numbered else part.removeprefix(f"{layer}_")
                renamed[path] = f"{folder}/{taken.setdefault(folder, UniqueNames()).claim(word)}"
            folder = renamed[path]
        roles[folder[1:]] = weight
    return roles


def by_shapes(folder: str, weights: list[Tensor]) -> dict[str, Tensor]:
    """A .keras file only numbers the weights of each sublayer, but Keras's own have patterns."""
    shapes = [weight.shape for weight in weights]
    ranks = list(map(len, shapes))
    words: Sequence[str] = [f"weight_{place}" for place in range(len(weights))]
    if not folder or not weights:
        return dict(zip(words, weights))
    if ranks in ([1] * 2, [1] * 4) and len(set(shapes)) == 1:
        words = _NORMALIZATION
    elif ranks == [2] and "emb" in folder.lower():
        words = ["embeddings"]
    elif ranks[0] > max(ranks[1:], default=1) and len(ranks) <= 2:
        words = ["kernel", "bias"]
    elif folder.endswith("cell") and len(ranks) <= 3:
        words = ["kernel", "recurrent_kernel", "bias"]
    return {f"{folder}/{word}": weight for word, weight in zip(words, weights)}
