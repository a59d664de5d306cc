"""The weights of .h5 files: a group for each layer of the outer model, with a list of names."""

from __future__ import annotations

from itertools import count, takewhile

from nnconv.errors import ModelError
from nnconv.formats.keras.file.hdf5 import Hdf5File
from nnconv.formats.keras.model import old_weights
from nnconv.formats.keras.model.architecture import generation_of
from nnconv.formats.keras.model.custom_weights import by_stored_names
from nnconv.formats.keras.model.specs import LayerSpec
from nnconv.formats.keras.model.weight_order import (
    Slot,
    last_name,
    match_names,
    named_places,
    stored_order,
)
from nnconv.formats.keras.model.weight_roles import roles_of, wrong_count
from nnconv.ir import ModelInfo
from nnconv.tensor import Tensor

_RANDOM_STATES = ("StateVar", "seed_generator_state")


class LegacyWeights:
    def __init__(self, file: Hdf5File) -> None:
        self.file = file
        self.root = "model_weights" if file.has("model_weights") else ""
        self.layer_names = self._names(self.root, "layer_names")
        self.version = self._attribute("keras_version")
        self._is_from_tensorflow = False

    def attach(self, model: LayerSpec, info: ModelInfo, backend: str | None) -> None:
        for layer, group in self._groups(model, info):
            self._attach_group(layer, group)
        leaves = list(model.leaves())
        if (generation_of(self.version) or model.generation) == 1 or not self.version:
            self._reorder_kernels(leaves, model.generation)
        stated = backend or self._attribute("backend")
        guessed = "tensorflow" if self._is_from_tensorflow or model.generation > 1 else "theano"
        is_theano = (stated or guessed) == "theano"
        is_open = is_theano or (model.generation == 1 and not stated)
        if is_open and not backend and any(map(old_weights.has_windows, leaves)):
            info.note(
                "the model seems to come from Theano, so its kernels were flipped; "
                "if TensorFlow trained it, add --keras-backend tensorflow"
                if is_theano
                else "this Keras 1 model seems to come from TensorFlow; "
                "if Theano trained it, add --keras-backend theano"
            )
        if is_theano:
            for layer in leaves:
                old_weights.adopt_theano(layer)

    def _reorder_kernels(self, leaves: list[LayerSpec], generation: int) -> None:
        for layer in leaves:
            # Without a version, only the kernel's shape tells whether Keras 1 wrote it.
            kernel, window = layer.weights.get("kernel"), layer.config.get("kernel_size")
            is_modern = kernel is None or list(kernel.shape[:-2]) == window
            if self.version or generation == 1 or not is_modern:
                old_weights.reorder_kernels(layer)

    def _attribute(self, name: str) -> object:
        return self.file.attribute("", name) or self.file.attribute(self.root, name)

    def _names(self, group: str, attribute: str) -> list[str]:
        """A list of names. Keras cuts a long one into numbered attributes."""
        if (names := self.file.attribute(group, attribute)) is None:
            parts = (self.file.attribute(group, f"{attribute}{index}") for index in count())
            names = [name for part in takewhile(lambda p: p is not None, parts) for name in part]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ModelError(f"the {attribute} of {group!r} are not a list of names")
        return names

    def _path(self, layer_name: str) -> str:
        return f"{self.root}/{layer_name}".lstrip("/")

    def _groups(self, model: LayerSpec, info: ModelInfo) -> list[tuple[LayerSpec, str]]:
        """Pair layers with groups by name or, where the names differ, in order as Keras does."""
        layers = [layer for layer in model.layers if any(roles_of(x) != [] for x in layer.leaves())]
        by_name = [(layer, self._path(layer.name)) for layer in layers]
        if self.root and {layer.name for layer in layers} <= set(self.layer_names):
            return by_name
        if any(roles_of(leaf) is None for leaf in model.leaves()):
            # An unknown layer hides the order, so only a file of the very same layers will do.
            if {layer.name for layer in model.layers[1:]} <= set(self.layer_names):
                return by_name
            return [pair for pair in by_name if roles_of(pair[0]) is None]
        groups = [self._path(name) for name in self.layer_names]
        groups = [group for group in groups if self._weight_names(group)]
        wanted = {group for _, group in by_name}
        if len(groups) == len(layers):
            return by_name if wanted == set(groups) else list(zip(layers, groups))
        if len(groups) > len(layers):
            if not wanted <= set(groups):
                raise ModelError(
                    f"the file has weights for {len(groups)} layers, "
                    f"but the architecture has {len(layers)} that take any"
                )
            info.note(
                "the file has weights for more layers than the model; they were matched by name"
            )
        return by_name

    def _weight_names(self, group: str) -> list[str]:
        names = self._names(group, "weight_names")
        return [name for name in names if not last_name(name).startswith(_RANDOM_STATES)]

    def _attach_group(self, layer: LayerSpec, group: str) -> None:
        names = self._weight_names(group)
        self._is_from_tensorflow |= any(name.endswith(":0") for name in names)
        weights = [self.file.tensor(f"{group}/{name}") for name in names]
        if any(roles_of(leaf) is None for leaf in layer.leaves()):
            # In a model, it hides which weights the other layers have.
            places = named_places(layer, names) if layer.layers else {layer: range(len(names))}
            for leaf, own in places.items():
                if roles_of(leaf) is None:
                    pairs = [(names[at], weights[at]) for at in own]
                    leaf.weights = by_stored_names(leaf.name, pairs)
            return
        slots = stored_order(layer)
        if len(slots) < len(names) and generation_of(self.version) in (1, None):
            weights = _with_gates_joined(slots, weights)
        repeats: list[tuple[LayerSpec, LayerSpec]] = []
        if len(slots) > len(weights):  # a layer that inner models share is stored once
            firsts: dict[str, LayerSpec] = {}
            repeats = [(leaf, firsts.setdefault(leaf.name, leaf)) for leaf in layer.leaves()]
            slots = [slot for slot in slots if firsts[slot[0].name] is slot[0]]
        if len(slots) != len(weights):
            raise wrong_count(layer, len(slots), len(names))
        for (leaf, role), weight in zip(match_names(layer, slots, names), weights):
            leaf.weights[role] = weight
        for leaf, first in repeats:
            leaf.weights = dict(first.weights)


def _with_gates_joined(slots: list[Slot], weights: list[Tensor]) -> list[Tensor]:
    sizes = [old_weights.gate_count(leaf) for leaf, _ in slots]
    if sum(sizes) != len(weights) or sum(size > 1 for size in sizes) % 3:
        return weights
    joined: list[Tensor] = []
    start = 0
    while start < len(weights):
        gates = sizes[len(joined)]
        taken = weights[start : start + (3 * gates if gates > 1 else 1)]
        joined += old_weights.join_gates(slots[len(joined)][0], taken) if gates > 1 else taken
        start += len(taken)
    return joined
