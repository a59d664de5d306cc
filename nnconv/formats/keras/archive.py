"""The weights of .keras and .weights.h5 files, which are filed by class and count, not by name."""

from __future__ import annotations

import json
import re
from collections import Counter
from functools import cache
from typing import TYPE_CHECKING

from nnconv.errors import ModelError
from nnconv.formats.keras.architecture import LayerSpec
from nnconv.formats.keras.hdf5 import Hdf5File
from nnconv.formats.keras.members import Folder, Member, Zip
from nnconv.formats.keras.weight_roles import is_trained, roles_of

if TYPE_CHECKING:
    from nnconv.tensor import Tensor

_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies")


def is_archive(file: Hdf5File) -> bool:
    names = file.children("")
    return "vars" in names or any(name.partition("\\")[0] in _LAYER_LISTS for name in names)


def open_shards(index: Member, files: Folder | Zip) -> list[Hdf5File]:
    try:
        places = json.loads(index.read())["weight_map"].values()
        names = {name for place in places for name in ([place] if type(place) is str else place)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"its list of weight files is malformed ({error!r})") from None
    shards = []
    for name in sorted(map(str, names)):
        if (member := files.find(name)) is None:
            raise ModelError(f"its weight file {name!r} is missing")
        shards.append(Hdf5File(member))
    if not shards:
        raise ModelError("its list of weight files is empty")
    return shards


def attach_weights(shards: list[Hdf5File], model: LayerSpec) -> None:
    _Archive(shards).attach_model(model, "")


@cache
def _group_name(kind: str) -> str:
    name = re.sub(r"\W+", "", kind.rpartition(">")[2])
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


class _Archive:
    def __init__(self, shards: list[Hdf5File]) -> None:
        self.shards = shards
        # Keras 2 joined paths with the system's separator.
        self.separator = "\\" if any("\\" in name for name in shards[0].children("")) else "/"
        self.list_name = _LAYER_LISTS[
            any(name.startswith(_LAYER_LISTS[1]) for name in shards[0].children(""))
            and not any(name.startswith(_LAYER_LISTS[0]) for name in shards[0].children(""))
        ]
        self.seen: dict[tuple[str, str], LayerSpec] = {}

    def attach_model(self, model: LayerSpec, path: str) -> None:
        if model.kind == "TimeDistributed":
            self.attach_model(model.layers[2], self._join(path, "layer"))
            return
        counts: Counter[str] = Counter()
        for layer in model.layers:
            if ".ops." in (layer.module or ""):
                continue
            name = _group_name(layer.kind)
            group = self._join(
                path, self.list_name, f"{name}_{counts[name]}" if counts[name] else name
            )
            # A layer that several models share is stored where it first appears.
            first = self.seen.setdefault((layer.kind, layer.name), layer)
            is_repeat = first is not layer and self._is_repeat(layer, first, group)
            counts[name] += not is_repeat or layer.generation > 2
            if is_repeat:
                for leaf, original in zip(layer.leaves(), first.leaves()):
                    leaf.weights = original.weights
            elif layer.layers:
                self.attach_model(layer, group)
            else:
                self._attach_layer(layer, group)

    def _is_repeat(self, layer: LayerSpec, first: LayerSpec, group: str) -> bool:
        if layer.generation == 2 and layer.shared_id:
            return bool(layer.shared_id == first.shared_id)
        return not any(shard.has(f"{group}/vars") for shard in self.shards)

    def _attach_layer(self, layer: LayerSpec, group: str) -> None:
        roles = roles_of(layer)
        if roles is None:
            layer.weights = {str(i): w for i, w in enumerate(self._variables(group))}
            return
        by_owner: dict[str, list[str]] = {}
        for role in sorted(roles, key=lambda role: not is_trained(layer, role)):
            by_owner.setdefault(role.rpartition("/")[0], []).append(role)
        found: dict[str, Tensor] = {}
        for owner, own_roles in by_owner.items():
            spellings = dict.fromkeys([owner, f"_{owner}", owner.lstrip("_")])
            paths = (self._join(group, *spelling.split("/")) for spelling in spellings)
            weights = next(filter(None, map(self._variables, paths)), [])
            if own_roles == ["vector_u"]:  # SpectralNormalization stores the kernel again
                weights = weights[-1:]
            if len(weights) != len(own_roles):
                raise ModelError(
                    f"layer {layer.name!r} ({layer.kind}) needs {len(own_roles)} weights "
                    f"({', '.join(own_roles)}), but the file has {len(weights)} for it"
                )
            found.update(zip(own_roles, weights))
        layer.weights = {role: found[role] for role in roles}

    def _variables(self, group: str) -> list[Tensor]:
        folder = f"{group}/vars"
        homes = {name: shard for shard in self.shards for name in shard.children(folder)}
        names = sorted(homes, key=lambda name: (len(name), name))
        return [homes[name].tensor(f"{folder}/{name}") for name in names]

    def _join(self, *parts: str) -> str:
        return self.separator.join(filter(None, parts))
