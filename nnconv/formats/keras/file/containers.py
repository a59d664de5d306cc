"""Finds the architecture and the weights in each kind of file that Keras writes."""

from __future__ import annotations

import json
from contextlib import closing
from pathlib import Path

from nnconv.errors import ModelError, OptionError
from nnconv.formats.frontend.members import Folder, Member, Zip, checked_json
from nnconv.formats.interface import ReadOptions
from nnconv.formats.keras.file import archive
from nnconv.formats.keras.file.hdf5 import Hdf5File
from nnconv.formats.keras.file.legacy_h5 import LegacyWeights
from nnconv.formats.keras.model.architecture import generation_of, parse_architecture
from nnconv.formats.keras.model.releases import newest_possible
from nnconv.formats.keras.model.specs import LayerSpec
from nnconv.ir import ModelInfo


def read_model(path: Path, options: ReadOptions, info: ModelInfo) -> LayerSpec:
    if options.keras_backend not in (None, "tensorflow", "theano"):
        raise OptionError(
            f"keras_backend must be 'tensorflow' or 'theano', not {options.keras_backend!r}"
        )
    if path.is_dir():
        return _read_archive(Folder(path, info), options, info)
    head = Member(path, 0, 2).read()
    if head == b"PK":
        with closing(Zip(path, "config.json")) as members:
            return _read_archive(members, options, info)
    if head.startswith(b"{"):
        model = parse_architecture(_separate_architecture(path, options, info))
        _record_version(model, None, info)
        shards = archive.open_shards(Member.whole(path), Folder(path.parent, info))
        archive.attach_weights(shards, model, info)
        return model
    return _read_hdf5(path, options, info)


def _read_hdf5(path: Path, options: ReadOptions, info: ModelInfo) -> LayerSpec:
    file = Hdf5File(Member.whole(path))
    weights = LegacyWeights(file)
    text = file.attribute("", "model_config")
    is_archive = not weights.layer_names and archive.is_archive(file)
    if isinstance(text, str) and not options.architecture:
        stored = checked_json(text.encode(errors="replace"))
        model = parse_architecture(stored, weights.version, weights.layer_names)
    elif weights.layer_names or is_archive:
        model = parse_architecture(_separate_architecture(path, options, info))
    else:
        raise ModelError("this HDF5 file holds no Keras model")
    _record_version(model, weights.version, info)
    if is_archive:
        archive.attach_weights([file], model, info)
    else:
        weights.attach(model, info, options.keras_backend)
    return model


def _record_version(model: LayerSpec, of_weights: object, info: ModelInfo) -> None:
    """Layers mean what they do in the release that wrote the architecture. Weights may be older."""
    version = str(model.version or of_weights)
    if generation_of(version) == model.generation:
        is_preview = version.startswith("0.")
        info.metadata["keras_version"] = f"3.0 (Keras Core {version})" if is_preview else version
    else:
        info.detail = newest_possible(model)


def _separate_architecture(weights: Path, options: ReadOptions, info: ModelInfo) -> bytes:
    if options.architecture:
        if not options.architecture.is_file():
            raise OptionError(f"the architecture {str(options.architecture)!r} is not a file")
        info.companions = [*info.companions, options.architecture]
        return Member.whole(options.architecture).read_json()
    names = [f"{weights.stem.removesuffix('.weights')}.json", f"{weights.stem}.json"]
    if weights.stem == "model.weights" and weights.with_name("metadata.json").is_file():
        names.append("config.json")  # of an unzipped model
    for name in names:
        if name != weights.name and (beside := weights.with_name(name)).is_file():
            info.companions = [*info.companions, beside]
            return Member.whole(beside).read_json()
    raise ModelError(
        f"this file holds weights but no architecture; put the text of model.to_json() beside it "
        f"as {names[0]}, name it with --architecture, or save the model with model.save()"
    )


def _read_archive(files: Folder | Zip, options: ReadOptions, info: ModelInfo) -> LayerSpec:
    if (config := files.find("config.json")) is None:
        raise ModelError("it holds no config.json, so it is not a .keras model")
    version = _stated_version(files.find("metadata.json"))
    if options.architecture:
        model = parse_architecture(_separate_architecture(Path(), options, info))
    else:
        model = parse_architecture(config.read_json(), version)
    _record_version(model, version, info)
    if whole := files.find("model.weights.h5"):
        shards = [Hdf5File(whole)]
    elif index := files.find("model.weights.json"):
        shards = archive.open_shards(index, files)
    else:
        raise ModelError("it holds no model.weights.h5; save the model with its weights as HDF5")
    archive.attach_weights(shards, model, info, files)
    return model


def _stated_version(metadata: Member | None) -> str | None:
    try:
        return str(json.loads(metadata.read_json())["keras_version"]) if metadata else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None  # the architecture tells the generation too
