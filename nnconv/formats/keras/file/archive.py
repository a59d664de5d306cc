"""The weights of .keras and .weights.h5 files, which are filed by class and count, not by name."""

from __future__ import annotations

import json
import re
from collections import Counter
from functools import cache

from nnconv.errors import ModelError
from nnconv.formats.frontend.members import Folder, Member, Zip
from nnconv.formats.keras.file.hdf5 import Hdf5File
from nnconv.formats.keras.model.custom_weights import by_shapes
from nnconv.formats.keras.model.specs import LayerSpec
from nnconv.formats.keras.model.vocabularies import LOOKUP_KINDS, complete_vocabulary
from nnconv.formats.keras.model.weight_roles import is_trained, roles_of, wrong_count
from nnconv.ir import ModelInfo
from nnconv.limits import MAX_NESTING, MAX_NODES
from nnconv.tensor import Tensor

_LAYERS, _OLD_LAYERS = _LAYER_LISTS = "layers", "_layer_checkpoint_dependencies"


def is_archive(file: Hdf5File) -> bool:
    names = file.children("")
    return "vars" in names or any(name.partition("\\")[0] in _LAYER_LISTS for name in names)


def open_shards(index: Member, files: Folder | Zip) -> list[Hdf5File]:
    try:
        places = json.loads(index.read_json())["weight_map"].values()
        names = {name for place in places for name in ([place] if type(place) is str else place)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ModelError("its list of weight files is malformed") from None
    shards = []
    for name in sorted(map(str, names)):
        if (member := files.find(name)) is None:
            raise ModelError(f"its weight file {name!r} is missing")
        shards.append(Hdf5File(member))
    if not shards:
        raise ModelError("its list of weight files is empty")
    return shards


def attach_weights(
    shards: list[Hdf5File], model: LayerSpec, info: ModelInfo, files: Folder | Zip | None = None
) -> None:
    archive = _Archive(shards, model, files)
    archive.attach_model(model, "")
    if spare := archive.spare_group():
        info.note(
            f"the file has weights for more layers than the model, such as {spare!r}; "
            "they were matched by class and order"
        )


@cache
def _group_name(kind: str) -> str:
    name = re.sub(r"\W+", "", kind.rpartition(">")[2])
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _numbered(stem: str, count: int) -> str:
    return f"{stem}_{count}" if count else stem


def _wrapped_layer(wrapper: LayerSpec) -> LayerSpec:
    kind, config = wrapper.config["layer"]["class_name"], wrapper.config["layer"]["config"]
    return LayerSpec(kind, str(config.get("name")), config, wrapper.generation)


def _unclear_sharing(layer: LayerSpec) -> ModelError:
    return ModelError(
        f"layer {layer.name!r} ({layer.kind}) has the name of others, and the file does not say "
        "which weights are its own; give different layers different names, or save as .h5"
    )


class _Archive:
    def __init__(
        self, shards: list[Hdf5File], model: LayerSpec, files: Folder | Zip | None
    ) -> None:
        self.shards = shards
        self.files = files
        self.sublayers = 0
        names = shards[0].children("")
        # Keras 2 joined paths with the system's separator.
        self.separator = "\\" if any("\\" in name for name in names) else "/"
        lists = {name.partition("\\")[0] for name in names}
        self.list_name = _OLD_LAYERS if _OLD_LAYERS in lists and _LAYERS not in lists else _LAYERS
        self.stored: dict[tuple[str, str], list[LayerSpec]] = {}
        self.wrapped: dict[LayerSpec, LayerSpec] = {}
        self.namesakes: set[LayerSpec] = set()
        self.groups: set[str] = set()
        self._survey(model, set())

    def spare_group(self) -> str | None:
        """The weights of a layer that the outer model does not have."""
        names = {name for shard in self.shards for name in shard.children(self.list_name)}
        groups = {self._join(self.list_name, name) for name in names} - self.groups
        return next(filter(self._variables, sorted(groups)), None)

    def attach_model(self, model: LayerSpec, path: str) -> None:
        layers = [layer for layer in model.layers if ".ops." not in (layer.module or "")]
        left = Counter(_group_name(layer.kind) for layer in layers)
        suspects = Counter(_group_name(layer.kind) for layer in layers if layer in self.namesakes)
        unused = {name: self._class_groups(path, name, count) for name, count in left.items()}
        for layer in layers:
            name = _group_name(layer.kind)
            is_uncounted = False
            if layer in self.namesakes:
                is_uncounted = self._is_uncounted(layer, unused[name], left[name], suspects[name])
                suspects[name] -= 1
            left[name] -= 1
            if is_uncounted:
                self._share(layer)
            else:
                self.groups.add(group := unused[name].pop())
                self._attach(layer, group)

    def _class_groups(self, path: str, name: str, count: int) -> list[str]:
        """Where a model's layers of one class belong, from the last to the first."""
        stem = self._join(path, self.list_name, name)
        if self.list_name == _LAYERS:
            return [_numbered(stem, number) for number in reversed(range(count))]
        # Keras 2.12 and 2.13 spend two numbers on a layer with weights, and 2.14 spends one.
        groups = [_numbered(stem, number) for number in range(2 * count)]
        return sorted(groups, key=lambda group: not self._has(group))[:count][::-1]

    def _survey(self, layer: LayerSpec, seen: set[tuple[str, str]]) -> None:
        """Find wrapped layers, and those that may be shared: they have an earlier one's name."""
        inner = layer.layers
        if layer.kind == "TimeDistributed" and (inner or roles_of(layer)):
            self.wrapped[layer] = inner[2] if inner else _wrapped_layer(layer)
            inner = [self.wrapped[layer]]
        for part in inner:
            if (part.kind, part.name) in seen:
                self.namesakes.add(part)
            seen.add((part.kind, part.name))
            self._survey(part, seen)

    def _is_uncounted(self, layer: LayerSpec, groups: list[str], left: int, suspects: int) -> bool:
        """Keras 2 gives no group to a layer that it has stored before.

        Of the layers of its class that are `left`, the `suspects` may be such layers.
        """
        if layer.generation > 2 or self._has(groups[-left]):
            return False
        if layer.shared_id or not self._has(groups[suspects - 1 - left]):
            return True
        if layer.layers or roles_of(layer) != []:
            raise _unclear_sharing(layer)
        return False

    def _has(self, group: str) -> bool:
        return any(shard.has(f"{group}/vars") for shard in self.shards)

    def _attach(self, layer: LayerSpec, group: str) -> None:
        if layer in self.namesakes and not self._has(group):
            self._share(layer)
            return
        if inner := self.wrapped.get(layer):
            self._attach(inner, self._join(group, "layer"))
            layer.weights = {f"layer/{role}": weight for role, weight in inner.weights.items()}
        elif layer.layers:
            self.attach_model(layer, group)
        else:
            self._attach_layer(layer, group)
        self.stored.setdefault((layer.kind, layer.name), []).append(layer)

    def _share(self, layer: LayerSpec) -> None:
        """A layer that several others hold is stored where it first appears."""
        if all(roles_of(leaf) == [] for leaf in layer.leaves()):
            return
        stored = self.stored.get((layer.kind, layer.name), [])
        if layer.generation == 2 and layer.shared_id:  # the first appearance may have none
            stored = [other for other in stored if other.shared_id in (None, layer.shared_id)]
        if len(stored) != 1:
            raise _unclear_sharing(layer)
        for leaf, original in zip(layer.leaves(), stored[0].leaves(), strict=True):
            leaf.weights = original.weights

    def _attach_layer(self, layer: LayerSpec, group: str) -> None:
        roles = roles_of(layer)
        if roles is None:
            for folder in self._sublayers(group):
                layer.weights |= by_shapes(
                    folder, self._variables(self._join(group, *folder.split("/")))
                )
            return
        if layer.kind in LOOKUP_KINDS and self.files:
            asset = f"assets/{group}/vocabulary.txt".replace("\\", "/")
            member = self.files.find(asset)
            complete_vocabulary(layer, member and member.read_json)
        by_owner: dict[str, list[str]] = {}
        for role in sorted(roles, key=lambda role: not is_trained(layer, role)):
            by_owner.setdefault(role.rpartition("/")[0], []).append(role)
        found: dict[str, Tensor] = {}
        for owner, own_roles in by_owner.items():
            # Keras 2 and 3 differ in which attributes are private.
            private_end = re.sub(r"/(?=[^/]*$)", "/_", owner)
            variants = dict.fromkeys([owner, f"_{owner}", owner.lstrip("_"), private_end])
            paths = (self._join(group, *variant.split("/")) for variant in variants)
            weights = next(filter(None, map(self._variables, paths)), [])
            if own_roles == ["vector_u"]:  # SpectralNormalization stores the kernel again
                weights = weights[-1:]
            if len(weights) != len(own_roles):
                raise wrong_count(layer, len(own_roles), len(weights))
            found.update(zip(own_roles, weights))
        layer.weights = {role: found[role] for role in roles}

    def _sublayers(self, group: str) -> list[str]:
        """The paths from a layer's group to itself and to all within it."""
        if self.separator != "/":
            start = group + self.separator
            names = [name for name in self.shards[0].children("") if name.startswith(start)]
            folders = ["", *[name.removeprefix(start).replace("\\", "/") for name in names]]
        else:
            folders = [""]
            for folder in folders:
                path = self._join(group, folder)
                names = [name for shard in self.shards for name in shard.children(path)]
                folders += [self._join(folder, n) for n in dict.fromkeys(names) if n != "vars"]
                self.sublayers += len(names)
                if self.sublayers > MAX_NODES or folder.count("/") > MAX_NESTING:
                    raise ModelError(f"the sublayers of {group!r} are too many or too deep")
        return sorted(folder for folder in folders if not folder.endswith("seed_generator"))

    def _variables(self, group: str) -> list[Tensor]:
        folder = f"{group}/vars"
        homes = {name: shard for shard in self.shards for name in shard.children(folder)}
        names = sorted(homes, key=lambda name: (len(name), name))
        return [homes[name].tensor(f"{folder}/{name}") for name in names]

    def _join(self, *parts: str) -> str:
        return self.separator.join(filter(None, parts))
