"""Layers that look tokens up: their vocabularies, and the types that they give."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nnconv.formats.keras.model.specs import LayerSpec
from nnconv.ir import FLOAT32, INT64, UNKNOWN, Type
from nnconv.sizes import free

TEXT_KINDS = ("TextVectorization", "StringLookup")
LOOKUP_KINDS = (*TEXT_KINDS, "IntegerLookup")


def special_tokens(kind: str, config: Mapping[str, Any]) -> list[Any]:
    """Those that come first: the mask, if it has an id, and those for unknown tokens."""
    mask = "" if kind == "TextVectorization" else config.get("mask_token")
    has_mask = mask is not None and config.get("output_mode", "int") == "int"
    unknown = config.get("oov_token", -1 if kind == "IntegerLookup" else "[UNK]")
    unknowns = [unknown] * min(config.get("num_oov_indices", 1), 2**16)
    return [mask, *unknowns] if has_mask else unknowns


def complete_vocabulary(layer: LayerSpec, read_asset: Callable[[], bytes] | None) -> None:
    """Make `config["vocabulary"]` the token of every id. One that was adapted is in an asset."""
    tokens = layer.config.get("vocabulary")
    if isinstance(tokens, dict):  # an array of strings
        tokens = tokens["config"]["value"]
    if read_asset and (tokens is None or isinstance(tokens, str)):
        text = read_asset().decode(errors="surrogateescape")
        tokens = text.replace("\r\n", "\n").rstrip("\n").split("\n") if text else None
    if tokens is None or isinstance(tokens, str):  # the path of a file is not followed
        return
    tokens = list(map(int if layer.kind == "IntegerLookup" else str, tokens))
    special = special_tokens(layer.kind, layer.config)
    layer.config["vocabulary"] = tokens if tokens[: len(special)] == special else special + tokens


def depth_of(config: Mapping[str, Any]) -> Any:
    """The length of an encoded result; None if the file does not say."""
    if config.get("pad_to_max_tokens"):
        return config.get("max_tokens")
    tokens = config.get("vocabulary")
    return len(tokens) if isinstance(tokens, list) else config.get("vocabulary_size")


def text_result(layer: LayerSpec, name: str, text: Type) -> Type:
    """What the app has to feed in place of a layer on strings."""
    config, mode = layer.config, layer.config.get("output_mode", "int")
    if config.get("invert") or config.get("ragged") or config.get("sparse"):
        return UNKNOWN
    shape = text.shape or (free("batch"), 1)
    is_split = layer.kind == "TextVectorization" and config.get("split", "whitespace") is not None
    if mode == "int" and not is_split and not config.get("output_sequence_length"):
        return Type(INT64, text.shape)
    length = config.get("output_sequence_length") if mode == "int" else depth_of(config)
    size = length if type(length) is int and 0 < length < 2**31 else free(f"{name}_1")
    keeps_last = len(shape) == 1 or (mode == "one_hot" and shape[-1] != 1)
    return Type(INT64 if mode == "int" else FLOAT32, (*(shape if keeps_last else shape[:-1]), size))
