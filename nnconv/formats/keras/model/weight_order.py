"""Which weight is whose in an .h5 file, where a layer or nested model has one list of them all.

The order of that list depends on the release and on what was frozen, which not every file records.
So the weights' names decide where they can, and the order where they cannot.
"""

from __future__ import annotations

import re
from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.model.specs import LayerSpec
from nnconv.formats.keras.model.weight_roles import has_file_order, is_trained, roles_of

Slot = tuple[LayerSpec, str]


def last_name(name: str) -> str:
    return name.rpartition("/")[2].partition(":")[0]


def stored_order(layer: LayerSpec) -> list[Slot]:
    """The weights being trained, layer by layer, and then all the others."""
    if layer.generation > 2 and _is_frozen(layer):
        return _creation_order(layer)
    trained, others = _split(layer)
    return trained + others


def _creation_order(layer: LayerSpec) -> list[Slot]:
    return [(leaf, role) for leaf in layer.leaves() for role in roles_of(leaf) or ()]


def _is_frozen(layer: LayerSpec) -> bool:
    is_wrapper = layer.kind == "TimeDistributed" and not layer.layers
    inner = layer.config["layer"]["config"] if is_wrapper else layer.config
    return not (layer.config.get("trainable", True) and inner.get("trainable", True))


def _split(layer: LayerSpec) -> tuple[list[Slot], list[Slot]]:
    trained: list[Slot] = []
    others: list[Slot] = []
    for role in [] if layer.layers else roles_of(layer) or []:
        (trained if is_trained(layer, role) else others).append((layer, role))
    for inner in layer.layers:
        slots = _split(inner)
        trained += slots[0]
        others += slots[1]
    return ([], trained + others) if _is_frozen(layer) else (trained, others)


def match_names(layer: LayerSpec, slots: list[Slot], names: list[str]) -> list[Slot]:
    """The slot of each weight, from the slots in their `stored_order`."""
    if len(names) != len(slots):  # Keras 1 has a name for each gate
        if layer.layers and (custom := next(filter(has_file_order, layer.leaves()), None)):
            raise _unclear(custom, layer)
        return slots
    if not layer.layers:
        matched = _in_layer(slots, names)
        return slots if matched == slots or has_file_order(layer) else matched
    own: dict[LayerSpec, list[Slot]] = {}
    for slot in slots:
        own.setdefault(slot[0], []).append(slot)
    named = named_places(layer, names).items()
    places = {leaf: found for leaf, found in named if len(found) == len(roles_of(leaf) or ())}
    if any(len(places.get(leaf, ())) != len(own[leaf]) for leaf in own):
        places = _places_by_order(layer, own, names, places)
    matched = list(slots)
    for leaf, found in places.items():
        for place, slot in zip(found, _in_layer(own[leaf], [names[i] for i in found])):
            matched[place] = slot
    return matched


def named_places(model: LayerSpec, names: list[str]) -> dict[LayerSpec, list[int]]:
    """The weights whose names lie under each layer's own."""
    leaves: dict[str, list[LayerSpec]] = {}
    for leaf in model.leaves():
        if roles_of(leaf) != []:
            leaves.setdefault(leaf.name, []).append(leaf)
    lengths = sorted({name.count("/") + 1 for name in leaves}, reverse=True)[-4:]
    places: dict[LayerSpec, list[int]] = {}
    last, last_place = None, 0
    for place, name in enumerate(names):
        folders = name.split("/")[:-1]
        runs = ("/".join(folders[i : i + n]) for i in range(len(folders)) for n in lengths)
        if owner := next(filter(leaves.__contains__, runs), None):
            leaf = leaves[owner][0]
            # Keras 2 leaves a custom layer's name out of those in a Sequential within it.
            fills_gap = leaf is last and (roles_of(leaf) is None or has_file_order(leaf))
            places.setdefault(leaf, []).extend(
                range(last_place + 1 if fills_gap else place, place + 1)
            )
            last, last_place = leaf, place
    return places


def _places_by_order(
    model: LayerSpec,
    own: dict[LayerSpec, list[Slot]],
    names: list[str],
    named: dict[LayerSpec, list[int]],
) -> dict[LayerSpec, list[int]]:
    """Which of a custom layer's weights are trained is not known, so only names can place it."""
    places = {}
    for leaf in filter(has_file_order, own if len(own) > 1 else ()):
        if leaf not in named:
            raise _unclear(leaf, model)
        places[leaf] = named[leaf]
    taken = {place for found in places.values() for place in found}
    free = [place for place in range(len(names)) if place not in taken]
    orders = [
        [slot for slot in order if slot[0] in own and slot[0] not in places]
        for order in (stored_order(model), _creation_order(model))
    ]
    words = {last_name(role) for _, role in orders[0]}

    def conflicts(order: list[Slot]) -> list[LayerSpec]:
        pairs = zip(order, [_plain(last_name(names[place])) for place in free])
        return [
            leaf
            for (leaf, role), word in pairs
            if word in words and not role.endswith(word) and not has_file_order(leaf)
        ]

    order = min(orders, key=lambda order: len(conflicts(order)))
    if misplaced := conflicts(order):
        raise _unclear(misplaced[0], model)
    for place, (leaf, _) in zip(free, order):
        places.setdefault(leaf, []).append(place)
    return places


def _plain(word: str) -> str:
    """Without the number that TensorFlow adds to a name that is taken."""
    return re.sub(r"_\d+$", "", word)


def _unclear(leaf: LayerSpec, model: LayerSpec) -> UnsupportedError:
    whose = "each part's" if leaf is model else "this layer's"
    return UnsupportedError(
        f"layer {leaf.name!r} ({leaf.kind}): the file does not say which weights of "
        f"{model.name!r} are {whose}; save the model as .keras"
    )


def _in_layer(slots: list[Slot], names: list[str]) -> list[Slot]:
    """A part of a layer may be frozen by itself, which moves it to the end."""
    if len(slots) < 2:
        return slots
    by_word = {last_name(slot[1]): slot for slot in slots}
    if len(by_word) == len(slots):
        words = list(map(last_name, names))
        return [by_word[word] for word in words] if by_word.keys() == set(words) else slots
    layer = slots[0][0]
    return slots if has_file_order(layer) else _by_cell(layer, slots, names)


def _by_cell(layer: LayerSpec, slots: list[Slot], names: list[str]) -> list[Slot]:
    """The slots run through the cells of one direction, and then of the other."""
    cells = _innermost(layer.config)
    numbers = {cell.get("name"): number for number, cell in enumerate(cells)}
    paths = [["", *name.split("/")[:-1]] for name in names]
    is_named = all(path[-1] in numbers for path in paths)
    directions = [sum(folder.startswith("backward_") for folder in path) for path in paths]
    is_partly_frozen = len({bool(cell.get("trainable", True)) for cell in cells}) > 1
    if is_partly_frozen and not is_named and len(set(directions)) < len(cells):
        raise _unclear(layer, layer)
    parts = [(d, numbers[path[-1]] if is_named else 0) for d, path in zip(directions, paths)]
    in_order = dict(zip(sorted(range(len(names)), key=parts.__getitem__), slots))
    return [in_order[place] for place in range(len(names))]


def _innermost(config: Any) -> list[Any]:
    parts = [config[key] for key in ("layer", "backward_layer", "cell") if config.get(key)]
    parts += config.get("cells") or ()
    return [inner for part in parts for inner in _innermost(part["config"])] or [config]
