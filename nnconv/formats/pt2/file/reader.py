"""Builds a graph with one node for each call in an exported program."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from nnconv.errors import ModelError, UnsupportedError, within
from nnconv.formats.backend.naming import UniqueNames
from nnconv.formats.frontend.members import Zip
from nnconv.formats.frontend.rules import plain_errors
from nnconv.formats.interface import ReadOptions
from nnconv.formats.pt2.file import aliases, calls, ports
from nnconv.formats.pt2.file.aliases import Memory, Variable
from nnconv.formats.pt2.file.archive import Archive
from nnconv.formats.pt2.file.calls import Call, Slot, decode, only_item
from nnconv.formats.pt2.file.types import Json, RecordedTypes, sizes_in, type_name
from nnconv.ir import Graph, Label, ModelInfo, Node, Op, Origin, Port, Type, Value
from nnconv.limits import MAX_NESTING

Scope = dict[str, Variable]

_STORED = ("parameter", "buffer", "tensor_constant")
_REGIONS = ("higher_order.wrap_with_set_grad_enabled", "higher_order.wrap_with_autocast")
_OWN_NAMESPACES = ("aten", "higher_order", "math", "operator", "prims", "torch")
_UNKNOWN_EFFECT = "no result of it is used, so it may have an effect that is unknown"
_WITHOUT_TENSORS = (
    "aten._assert",
    "aten.promote_types",
    "aten.result_type",
    "aten.sym_constrain_range",
    "aten._print",
    "profiler.",
)


def read(path: Path, options: ReadOptions) -> Graph:
    with closing(Zip(path, "archive_format")) as members, plain_errors("it is malformed"):
        try:
            archive = Archive(members, path.stat().st_size)
            return _Reader(Graph(ModelInfo(str(path), "pt2")), archive).read()
        except RecursionError:
            raise ModelError("its arguments are nested too deeply") from None


def _text(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise ModelError(f"{name!r:.40} is no name")
    return name


class _Reader:
    def __init__(self, graph: Graph, archive: Archive) -> None:
        self.graph, self.archive = graph, archive
        self.module = archive.program["graph_module"]
        self.types = RecordedTypes()
        self.memory = Memory(self._add_implied)
        self.layer_names, self.tensor_names = UniqueNames(), UniqueNames()
        self.stored: dict[str, Variable] = {}
        self.position = 0

    def read(self) -> Graph:
        body, info = self.module["graph"], self.graph.info
        info.metadata["torch_version"] = str(self.archive.program.get("torch_version"))
        specs = [only_item(spec) for spec in self.module["signature"]["input_specs"]]
        inputs = self._add_inputs(body, [spec["arg"] for tag, spec in specs if tag == "user_input"])
        results = [only_item(spec) for spec in self.module["signature"]["output_specs"]]
        returned = [spec["arg"] for tag, spec in results if tag == "user_output"]
        keys = ports.output_keys(self.module, len(returned))
        keys = [key and self.tensor_names.claim(key) for key in keys]
        scope = dict(inputs)
        for tag, spec in specs:
            if tag in _STORED:
                scope[spec["arg"]["name"]] = self._add_stored(
                    _text(spec[f"{tag}_name"]), body, spec
                )
        self._add_nodes(body, scope, 0)
        self._set_outputs(returned, keys, scope)
        self._mark_changing_buffers(results)
        self._erase_unused()
        info.source_layers = sum(1 for node in self.graph if node.origins)
        changed = [name for name, variable in inputs.items() if variable.changes]
        changed += [
            spec["user_input_name"] for tag, spec in results if tag == "user_input_mutation"
        ]
        for name in changed:
            info.note(f"PyTorch changes the input {name!r} in place; the converted model does not")
        if self.types.other_floats:
            kinds = " and ".join(sorted(self.types.other_floats))
            info.note(f"its {kinds} tensors are taken, computed and given as float32")
        return self.graph

    def _erase_unused(self) -> None:
        """The file does not say whether another library's op changes its arguments."""
        made = [node for node in self.graph if "." in node.op.name]
        self.graph.erase_dead()
        for node in made:
            if node not in self.graph and node.op.name.partition(".")[0] not in _OWN_NAMESPACES:
                raise UnsupportedError(f"layer {node.name!r} ({node.op.name}): {_UNKNOWN_EFFECT}")

    def _origin(self, name: str, kind: str) -> tuple[Origin]:
        self.position += 1
        return (Origin(self.position, self.layer_names.claim(name), kind),)

    def _add_inputs(self, body: Json, arguments: list[Json]) -> Scope:
        metas = {}
        for tag, content in map(only_item, arguments):
            if tag in calls.SCALAR_TYPES:
                raise UnsupportedError("one of its inputs is a free number; pass it as a tensor")
            if tag == "as_tensor":
                metas[_text(content["name"])] = body["tensor_values"][content["name"]]
        for name, meta in metas.items():
            for axis, size in enumerate(sizes_in(meta)):
                if "as_expr" in size:
                    self.types.add_free_size(size["as_expr"]["expr_str"], f"{name}_{axis}")
        types = {name: self.types.of(meta) for name, meta in metas.items()}
        self.inner_sizes = {size for type in types.values() for size in (type.shape or ())[1:]}
        scope: Scope = {}
        ranges: list[ports.SizeRange] = []
        for name, type in types.items():
            if type.dtype is None:
                raise UnsupportedError(f"its input {name!r} is {type_name(metas[name]['dtype'])}")
            port = self._port(self.tensor_names.claim(name), type)
            value = self.graph.add_input(port, type, self._origin(name, "input"))
            scope[name] = Variable(value, metas[name])
            ranges += ports.size_ranges(self.archive.program, name, metas[name])
        self.graph.info.detail = ranges
        return scope

    def _port(self, name: str, type: Type) -> Port:
        return Port(name, name, has_batch=ports.has_batch(type.shape or (), self.inner_sizes))

    def _add_stored(self, name: str, body: Json, spec: Json) -> Variable:
        with within(f"weight {name!r}"):
            value = self.graph.add_constant(self.archive.tensor(name))
        value.label = Label(self.tensor_names.claim(name))
        self.stored[name] = Variable(value, body["tensor_values"][spec["arg"]["name"]])
        return self.stored[name]

    def _add_nodes(self, body: Json, scope: Scope, depth: int) -> None:
        if depth > MAX_NESTING:
            raise ModelError(f"its regions are nested deeper than the limit of {MAX_NESTING}")
        for node in body["nodes"]:
            kind = calls.kind_of(_text(node["target"]))
            if kind in _REGIONS:
                self._add_region(node, scope, depth)
            elif not kind.startswith(_WITHOUT_TENSORS):
                results = self._results(node["outputs"])
                name = _text(node.get("name") or (results[0][1] if results else kind))
                with within(f"layer {name!r} ({kind})"), plain_errors("it is malformed"):
                    self._add_call(name, kind, node, results, body, scope)

    def _results(self, arguments: list[Json]) -> list[tuple[str, str]]:
        """The tag and name of each tensor or symbolic number."""
        found: list[tuple[str, str]] = []
        for argument in arguments:
            decode(argument, lambda tag, name: found.append((tag, _text(name))))
        return found

    def _add_region(self, node: Json, scope: Scope, depth: int) -> None:
        """Neither gradients nor autocast change what is computed in float32."""
        arguments = [item["arg"] for item in node["inputs"]]
        at = ["as_graph" in argument for argument in arguments].index(True)
        body = arguments[at]["as_graph"]["graph"]
        pairs = zip(self._results(body["inputs"]), self._results(arguments[at + 1 :]), strict=True)
        inner = {own: scope[given] for (_, own), (_, given) in pairs}
        self._add_nodes(body, inner, depth + 1)
        pairs = zip(self._results(node["outputs"]), self._results(body["outputs"]), strict=True)
        scope.update({outer: inner[own] for (_, outer), (_, own) in pairs})

    def _add_call(
        self,
        name: str,
        kind: str,
        node: Json,
        results: list[tuple[str, str]],
        body: Json,
        scope: Scope,
    ) -> None:
        if not results:
            raise UnsupportedError(_UNKNOWN_EFFECT)
        read: list[Variable] = []

        def refer(tag: str, name: str) -> Slot:
            if name not in scope:
                raise ModelError(f"it reads {name!r:.80}, which is no tensor or number made before")
            read.append(scope[name])
            return Slot(len(read) - 1, tag != "as_tensor")

        attrs, slots = {}, {}
        for place, item in enumerate(node["inputs"]):
            key, argument = _text(item["name"] or f"arg{place}"), decode(item["arg"], refer)
            if calls.has_slots(argument):
                slots[key] = argument
            else:
                attrs[key] = tuple(argument) if isinstance(argument, list) else argument
        metas = [body["tensor_values"][own] if tag == "as_tensor" else None for tag, own in results]
        types = [
            self.types.of(meta) if meta else Type(calls.SCALAR_TYPES[tag], ())
            for (tag, _), meta in zip(results, metas)
        ]
        operands = [self.memory.read(variable) for variable in read]
        detail = Call(
            slots, tuple([value.type for value in operands]), attrs, read[0].meta if read else None
        )
        origin = self._origin(name, kind)
        made = self.graph.add(calls.torch_op(kind), operands, attrs, types, origin, detail)
        for (_, own), meta, value in zip(results, metas, made.outputs):
            value.label = Label(self.tensor_names.claim(own))
            scope[own] = self._variable(value, meta, read)

    def _variable(self, value: Value, meta: Json | None, read: list[Variable]) -> Variable:
        node, kind = value.producer, value.op.name
        if not read or not meta:
            return Variable(value, meta)
        if "out" in node.detail.slots or aliases.changes_in_place(kind):
            changed = read[node.detail.slots["out"].position if "out" in node.detail.slots else 0]
            self.memory.write(changed, value)
            return changed
        base = read[aliases.viewed_operand(kind, value.index)]
        is_view = base.meta and aliases.is_view(kind, node.attrs, base.meta, meta)
        return Variable(value, meta, base if is_view else None)

    def _add_implied(
        self, view: Node, op: Op, operands: Sequence[Value], types: Sequence[Type], detail: Any
    ) -> Node:
        origin = self._origin(f"{view.name}_{'again' if op is view.op else 'changed'}", op.name)
        node = self.graph.add(op, operands, view.attrs, types, origin, detail)
        for value in node.outputs:
            value.label = Label(self.tensor_names.claim(node.name))
        return node

    def _set_outputs(self, arguments: list[Json], keys: list[str], scope: Scope) -> None:
        """Results that are None or fixed Python values are left out."""
        values, ends, named = [], [], set(self.graph.inputs)
        for argument, key in zip(arguments, keys):
            for _, name in self._results([argument]):
                value = self.memory.read(scope[name])
                assert value.label is not None
                own = key or value.label.name
                if value in named and not key:
                    own = self.tensor_names.claim(own)
                if value not in named and value.const is None:
                    value.label = Label(own)
                named.add(value)
                values.append(value)
                ends.append(self._port(own, value.type))
        if not values:
            raise ModelError("it returns no tensor")
        self.graph.set_outputs(values, ends)

    def _mark_changing_buffers(self, results: list[tuple[str, Json]]) -> None:
        changed = [name for name, variable in self.stored.items() if variable.changes]
        for tag, spec in results:
            if tag in ("buffer_mutation", "parameter_mutation"):
                changed.append(spec[tag.replace("mutation", "name")])
        storages = set(map(self.archive.storage_of, changed))
        for name, variable in self.stored.items():
            if self.archive.storage_of(name) in storages:
                old, op = variable.first_value, calls.CHANGING_BUFFER
                origin, detail = self._origin(name, op.name), Call({}, (old.type,), {})
                node = self.graph.add(op, [old], {}, [old.type], origin, detail)
                self.graph.replace_uses(old, node.output, but=node)
