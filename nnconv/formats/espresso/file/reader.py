"""Builds a graph with one node for each Espresso layer."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from nnconv.errors import ModelError
from nnconv.formats.backend.naming import UniqueNames
from nnconv.formats.espresso.file.files import Blobs, companion, find_net, read_json
from nnconv.formats.espresso.file.preprocessing import (
    PARAMETERS_FILE,
    PREPROCESSING,
    WITHOUT_IT,
    Transform,
    read_transforms,
)
from nnconv.formats.espresso.file.weights import take_weights
from nnconv.formats.frontend.rules import MALFORMED, in_plain_words
from nnconv.formats.interface import ReadOptions
from nnconv.ir import FLOAT32, Graph, Label, ModelInfo, Op, Origin, Port, Shape, Type, Value

AXES = ("seq", "n", "k", "h", "w")

_STRUCTURE = ("type", "name", "bottom", "top", "weights", "attributes", "debug_info")


class Operands(NamedTuple):
    """A node's detail. Its weights follow its inputs."""

    recorded_shapes: tuple[Shape, ...]
    weight_roles: tuple[str, ...] = ()


@cache
def layer_op(kind: str) -> Op:
    return Op(kind, "espresso")


def read(source: Path, options: ReadOptions) -> Graph:
    net_path = find_net(source)
    stem = net_path.stem
    net = read_json(net_path)
    try:
        if not isinstance(net.get("layers"), list):
            raise ModelError(f"{net_path.name} has no list of layers, so it is not an Espresso net")
        shape_path = companion(net_path, f"{stem}.shape")
        weights_path = companion(net_path, net.get("storage") or f"{stem}.weights")
        info = ModelInfo(str(source), "espresso")
        info.companions = [net_path, shape_path, weights_path]
        info.is_resizable = True
        info.metadata["format_version"] = net.get("format_version")
        reader = _NetReader(Graph(info), read_json(shape_path)["layer_shapes"], Blobs(weights_path))
        reader.find_transforms(net_path.parent, net.get(PREPROCESSING) or {}, options.preprocessing)
        return reader.read(net["layers"], options.preprocessing)
    except MALFORMED as error:
        raise ModelError(f"its description is malformed: {in_plain_words(error)}") from None


def _names(joined: str) -> list[str]:
    return [name for name in joined.split(",") if name]


class _NetReader:
    def __init__(self, graph: Graph, shapes: dict[str, Any], blobs: Blobs) -> None:
        self.graph = graph
        self.shapes = shapes
        self.blobs = blobs
        self.transforms: dict[str, Transform] = {}
        self.lacks_parameters = False
        self.values: dict[str, Value] = {}
        self.names = UniqueNames()

    def find_transforms(self, folder: Path, in_net: dict[str, Any], are_needed: bool) -> None:
        info, self.transforms = self.graph.info, in_net
        try:
            if (folder / PARAMETERS_FILE).exists():
                info.companions = [*info.companions, folder / PARAMETERS_FILE]
                self.transforms = read_transforms(folder / PARAMETERS_FILE, in_net)
            elif not in_net and (folder / PARAMETERS_FILE.name).exists():
                self.lacks_parameters = True
        except ModelError as error:
            if are_needed:
                raise ModelError(f"{error}; {WITHOUT_IT}") from None
            info.note(str(error))

    def read(self, layers: list[dict[str, Any]], preprocessing: bool) -> Graph:
        tops = {top: layer for layer in layers for top in _names(layer["top"])}
        for name in dict.fromkeys(name for layer in layers for name in _names(layer["bottom"])):
            if name not in tops:
                self._add_input(name, preprocessing)
        for name in self.transforms:
            if preprocessing and (name in tops or name not in self.shapes):
                raise ModelError(
                    f"its image preprocessing is for {name!r:.60}, which is no input; {WITHOUT_IT}"
                )
        for layer in layers:
            try:
                self._add_layer(layer)
            except (ModelError, *MALFORMED) as error:
                malformed = f"it is malformed: {in_plain_words(error)}"
                cause = error if isinstance(error, ModelError) else malformed
                raise ModelError(f"layer {layer['name']!r} ({layer['type']}): {cause}") from None
        outputs = [
            top for top, layer in tops.items() if layer.get("attributes", {}).get("is_output")
        ]
        outputs = outputs or [top for top in tops if not self.values[top].uses]
        if not outputs:
            raise ModelError("the network has no layers")
        ports = [Port(name, name, has_batch=self.values[name].rank > 1) for name in outputs]
        self.graph.set_outputs([self.values[name] for name in outputs], ports)
        return self.graph

    def _type(self, name: str) -> Type:
        """Without a recorded rank a tensor is (n, k, h, w), after seq if that is used."""
        if name not in self.shapes:
            raise ModelError(f"the shape file has no entry for {name!r}")
        entry = self.shapes[name]
        sizes = [entry.get(axis, 1) if axis == "seq" else entry[axis] for axis in AXES]
        rank = entry.get("_rank", -1)
        if rank < 0:
            rank = 5 if sizes[0] > 1 else 4
        if not all(type(size) is int and 0 < size < 2**31 for size in sizes) or rank > len(AXES):
            raise ModelError(f"the recorded shape of {name!r} is impossible: {entry}")
        if any(size > 1 for size in sizes[: len(AXES) - rank]):
            raise ModelError(f"the recorded shape of {name!r} exceeds its rank: {entry}")
        return Type(FLOAT32, tuple(sizes[len(AXES) - rank :]))

    def _origin(self, name: str, kind: str) -> tuple[Origin]:
        self.graph.info.source_layers += 1
        return (Origin(self.graph.info.source_layers, self.names.claim(name), kind),)

    def _add_input(self, name: str, preprocessing: bool) -> None:
        type, info = self._type(name), self.graph.info
        port = Port(name, name, has_batch=len(type.shape or ()) > 1)
        self.values[name] = value = self.graph.add_input(port, type, self._origin(name, "input"))
        may_be_image = value.rank == 4 and value.shape[1] in (1, 3) and 1 not in value.shape[2:]
        if self.lacks_parameters and may_be_image and preprocessing:
            raise ModelError(
                f"{PARAMETERS_FILE}, which holds any image preprocessing of {name!r}, is missing; "
                f"copy the whole compiled folder, or {WITHOUT_IT}"
            )
        if not (transform := self.transforms.get(name)):
            return
        info.metadata.setdefault("preprocessing", {})[name] = {
            **transform,
            "built_in": preprocessing,
        }
        if preprocessing:
            info.note(f"the image preprocessing of {name!r} is built in: feed pixels from 0 to 255")
        else:
            info.note(f"the image preprocessing of {name!r} is left out: scale the pixels yourself")
        if transform.get("is_network_bgr"):
            info.note(f"{name!r} is a BGR image: feed its channels as blue, green, red")
        if not preprocessing:
            return
        origin = self._origin(f"{name}_preprocessing", PREPROCESSING)
        detail, keys = Operands((value.shape,)), dict(transform)
        node = self.graph.add(layer_op(PREPROCESSING), [value], keys, [type], origin, detail)
        node.output.label = Label(origin[0].name)
        self.values[name] = node.output

    def _add_layer(self, layer: dict[str, Any]) -> None:
        kind, tops = str(layer["type"]), _names(layer["top"])
        config = {key: value for key, value in layer.items() if key not in _STRUCTURE}
        config |= layer.get("weights") or {}
        types = list(map(self._type, tops))
        if not types:
            raise ModelError("it has no output")
        weights = take_weights(kind, config, self.blobs, self.shapes[tops[0]]["w"])
        if late := [name for name in _names(layer["bottom"]) if name not in self.values]:
            raise ModelError(f"it reads {late[0]!r} before any layer has made it")
        operands = [self.values[name] for name in _names(layer["bottom"])]
        detail = Operands(tuple([value.shape for value in operands]), tuple(weights))
        origin = self._origin(str(layer["name"]), kind)
        for role, tensor in weights.items():
            operands.append(self.graph.add_constant(tensor))
            operands[-1].label = Label(f"{origin[0].name}/{role}")
        node = self.graph.add(layer_op(kind), operands, config, types, origin, detail)
        for top, value in zip(tops, node.outputs):
            value.label, self.values[top] = Label(top), value
