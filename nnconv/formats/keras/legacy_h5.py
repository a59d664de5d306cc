"""The .h5 container: the architecture as a JSON attribute, and a list of weights for each layer."""

from __future__ import annotations

from itertools import count, takewhile

from nnconv.errors import ModelError
from nnconv.formats.keras.architecture import LayerSpec, parse_architecture
from nnconv.formats.keras.hdf5 import Hdf5File
from nnconv.formats.keras.weight_roles import is_trained, roles_of
from nnconv.ir import ModelInfo

Slot = tuple[LayerSpec, str]


def read_model(file: Hdf5File, info: ModelInfo) -> LayerSpec:
    text = file.attribute("", "model_config")
    if not isinstance(text, str):
        if _names(file, "", "layer_names") or file.has("layers"):
            raise ModelError(
                "this file holds weights but no architecture; save the model with model.save()"
            )
        raise ModelError("this HDF5 file holds no Keras model")
    root = "model_weights" if file.has("model_weights") else ""
    version = file.attribute("", "keras_version") or file.attribute(root, "keras_version")
    info.metadata["keras_version"] = str(version)
    model = parse_architecture(text, _generation(version))
    for layer in model.layers:
        if layer.layers or roles_of(layer) != []:
            _attach_weights(file, f"{root}/{layer.name}".lstrip("/"), layer)
    return model


def _generation(version: object) -> int:
    major = str(version).partition(".")[0]
    return int(major) if major in ("2", "3") else 1


def _names(file: Hdf5File, group: str, attribute: str) -> list[str]:
    """A list of names. Keras cuts a long one into numbered attributes."""
    if (names := file.attribute(group, attribute)) is None:
        parts = (file.attribute(group, f"{attribute}{index}") for index in count())
        names = [name for part in takewhile(lambda part: part is not None, parts) for name in part]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ModelError(f"the {attribute} of {group!r} are not a list of names")
    return names


def _attach_weights(file: Hdf5File, group: str, layer: LayerSpec) -> None:
    """Deal out one group's weights: those being trained, layer by layer, then all the others."""
    names = _names(file, group, "weight_names")
    slots = _weight_slots(layer)
    if slots is None:
        return  # an unknown layer hides which weight is whose, and is refused by name later
    trained, others = slots
    if len(trained) + len(others) != len(names):
        raise ModelError(
            f"layer {layer.name!r} ({layer.kind}) needs {len(trained) + len(others)} weights, "
            f"but the file has {len(names)} for it"
        )
    for (leaf, role), name in zip(trained + others, names):
        leaf.weights[role] = file.tensor(f"{group}/{name}")


def _weight_slots(layer: LayerSpec) -> tuple[list[Slot], list[Slot]] | None:
    """The weights being trained and the others, each in Keras's order."""
    trained: list[Slot] = []
    others: list[Slot] = []
    roles = [] if layer.layers else roles_of(layer)
    if roles is None:
        return None
    for role in roles:
        (trained if is_trained(role) else others).append((layer, role))
    for inner in layer.layers:
        if (slots := _weight_slots(inner)) is None:
            return None
        trained += slots[0]
        others += slots[1]
    return (trained, others) if layer.config.get("trainable", True) else ([], trained + others)
