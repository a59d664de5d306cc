"""Builds a graph from its text, statement by statement. Python's parser only finds the syntax."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import dedent
from typing import Any

from nnconv import formats, ops
from nnconv.errors import ModelError, OptionError, UnsupportedError, did_you_mean
from nnconv.formats.text.file.checks import checked_node, overflowed
from nnconv.formats.text.file.expressions import (
    Expressions,
    checked,
    in_own_words,
    is_plain,
    name_of,
    quoted,
)
from nnconv.formats.text.file.ports import port_from
from nnconv.formats.text.lift.lifting import rebuilt
from nnconv.installed import look_up
from nnconv.ir import CONSTANT, UNKNOWN, Graph, Label, ModelInfo, Node, Origin, Type, Value
from nnconv.ir.text.dump import usual_origins
from nnconv.ir.text.notation import VERSION, WORDS, Original, is_anonymous, notation_of, tensor_of
from nnconv.limits import MAX_NODES, MAX_STATEMENT_LENGTH
from nnconv.ops.define import require

_MALFORMED = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError)


def parse_text(text: str, target: str | None = None, path: Path | None = None) -> Graph:
    """`path` is the file of the text. Without one, no other file is read."""
    parser = _Parser(target, path)
    for first_line, statement in _statements(dedent(text)):
        line = first_line
        try:
            for tree in _syntax(statement):
                line = first_line + tree.lineno - 1
                parser.statement(tree)
        except SyntaxError as error:
            raise ModelError(f"line {first_line + (error.lineno or 1) - 1}: {error.msg}") from None
        except (RecursionError, MemoryError):
            raise ModelError(f"line {line}: it is nested too deeply") from None
        except (ModelError, UnsupportedError) as error:
            raise ModelError(f"line {line}: {error.args[0]}") from None
        except _MALFORMED as error:
            raise ModelError(f"line {line}: it is malformed: {error}") from None
    return parser.finish()


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Apart, since the tree of a whole model would take a hundred times its text."""
    first = 1
    lines: list[str] = []
    for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), 1):
        if line[:1] not in ("", " ", "\t", ")", "]", "}", "#"):
            yield first, "\n".join(lines)
            first, lines = number, []
        lines.append(line)
    yield first, "\n".join(lines)


def _syntax(statement: str) -> list[ast.stmt]:
    limit = f"a statement may have {MAX_STATEMENT_LENGTH:,} characters"
    require(len(statement) <= MAX_STATEMENT_LENGTH, limit)
    with warnings.catch_warnings(action="error"):  # such as a bad escape
        return ast.parse(statement).body


class _Marks:
    """What follows a node, each after an `@`."""

    def __init__(self) -> None:
        self.origins: tuple[Origin, ...] | None = None
        self.place: int | None = None
        self.labels: dict[int, Label] = {}
        self.trusts_types = False
        self.results: list[Value | None] | None = None

    def layer(self, name: str | None = None, kind: str = "Layer", position: int = 0) -> None:
        self.origins = self.origins or ()
        if name is not None:
            words = checked("a layer's name", name, str), checked("a layer's kind", kind, str)
            self.origins += (Origin(checked("a layer's position", position, int), *words),)

    def position(self, number: int) -> None:
        self.place = checked("a position", number, int)

    def label(self, name: str, axes: Any = None, result: int = 0) -> None:
        order = axes and tuple(checked("an axis", axis, int) for axis in axes)
        self.labels[result] = Label(checked("a label", name, str), order)

    def as_typed(self) -> None:
        self.trusts_types = True


class _Parser:
    def __init__(self, target: str | None, path: Path | None) -> None:
        info = ModelInfo(str(path or ""), formats.TEXT.name)
        info.is_text = info.is_changed = True  # no framework or runtime can run the file
        self.graph = Graph(info, None if target is None else formats.target(target))
        self.path = path
        self.notation = notation_of(self.graph)
        self.expressions = Expressions()
        self.expressions.functions["Composed"] = _composed
        self.values: dict[str, Value] = {}
        self.declared: dict[str, Type] = {}
        """Types that stand on lines of their own, before a node with several results."""
        self.origins: tuple[Origin, ...] = ()
        self.position = 0
        self.is_first = True
        self.has_returned = False
        self.originals: list[Node] = []

    def statement(self, tree: ast.stmt) -> None:
        self.origins = ()
        match tree:
            case ast.Expr(ast.Call(ast.Name("model")) as call):
                require(self.is_first, "`model(...)` must come first")
                self._header(call)
            case ast.AnnAssign(ast.Name(name), annotation, value):
                expression = value and self._unmarked(value)[0]
                self.expressions.declares_sizes = _called(expression) == "Input"
                self.declared[name] = self.expressions.type(annotation)
                if value is not None:
                    self._assign([name], value)
                self.expressions.declares_sizes = False
            case ast.Assign([ast.Name(name)], value):
                self._assign([name], value)
            case ast.Assign([ast.Tuple(names)], value) if all(type(n) is ast.Name for n in names):
                self._assign([*map(name_of, names)], value)
            case ast.Return(value) if value is not None and not self.has_returned:
                for output in value.elts if isinstance(value, ast.Tuple) else [value]:
                    self._output(output)
                self.has_returned = True
            case _:
                raise ModelError(f"expected `name = Op(...)` or one `return`, not {quoted(tree)}")
        self.is_first = False

    def finish(self) -> Graph:
        require(self.has_returned, "it ends without a `return` of its outputs")
        if self.declared:
            raise ModelError(f"{next(iter(self.declared))!r} has a type, but no line makes it")
        for node in self.originals:
            self.graph.erase_if_dead(node)
        return self.graph

    def _header(self, call: ast.Call) -> None:
        """The detail comes last, since it may use the target's functions and the weights."""
        later = [keyword for keyword in call.keywords if keyword.arg in ("detail", "incomplete")]
        given = {keyword.arg: keyword.value for keyword in later}
        if "incomplete" in given:
            reason = self.expressions.read(given["incomplete"])
            raise ModelError(f"this text is only for reading, because {reason}")
        call.keywords = [keyword for keyword in call.keywords if keyword not in later]
        self.expressions.apply(self._set_facts, call)
        self.notation = notation_of(self.graph)
        self.expressions.functions |= self.notation.functions()
        detail = self.expressions.read(given["detail"]) if "detail" in given else None
        self.notation.set_model_detail(detail)

    def _set_facts(
        self,
        *,
        version: int = VERSION,
        target: str | None = None,
        release: int | None = None,
        source: str = formats.TEXT.name,
        layers: int = 0,
        needs_layout: bool = False,
        unlifted: bool = False,
        metadata: Any = None,
        notes: Any = (),
        weights: str | None = None,
        weights_size: int | None = None,
    ) -> None:
        require(version == VERSION, f"it is of version {version!r}, and nnconv reads {VERSION}")
        graph, info = self.graph, self.graph.info
        if target is not None:
            if graph.target and graph.target.name != target:
                raise OptionError(f"the graph was optimised for {target}, not {graph.target.name}")
            graph.target = formats.target(checked("the target", target, str))
            if release is not None:
                graph.target = graph.target._replace(release=checked("the release", release, int))
            info.source_format = checked("the source", source, str)
            is_copied = graph.target.writes_unlifted and source == target
            require(is_copied or not unlifted, f"a graph for {target} cannot be unlifted")
            graph.is_lifted, info.needs_layout = not unlifted, bool(needs_layout)
        info.source_layers = checked("the number of layers", layers, int)
        info.metadata = checked("the metadata", metadata or {}, dict)
        require(is_plain(info.metadata), "its metadata may hold only text and numbers")
        info.notes = [checked("a note", note, str) for note in notes]
        if weights is not None and self.path is not None:
            name = checked("the file of weights", weights, str)
            info.companions = [self.expressions.constants.open(self.path, name, weights_size)]

    def _unmarked(self, tree: ast.expr) -> tuple[ast.expr, list[ast.expr]]:
        marks: list[ast.expr] = []
        while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.MatMult):
            marks.append(tree.right)
            tree = tree.left
        return tree, marks[::-1]

    def _marks(self, trees: Sequence[ast.expr]) -> _Marks:
        marks = _Marks()
        own: Any = (marks.layer, marks.position, marks.label, marks.as_typed)
        functions = {function.__name__: function for function in own}
        for tree in trees:
            if not isinstance(tree, ast.Call) or _called(tree) not in (*functions, "original_of"):
                raise ModelError(f"{quoted(tree)} cannot follow an `@`")
            if _called(tree) in functions:
                self.expressions.apply(functions[_called(tree)], tree)
            else:
                results = tree.args
                marks.results = [self._operand(own) if name_of(own) else None for own in results]
        return marks

    def _assign(self, names: Sequence[str], tree: ast.expr) -> None:
        expression, trees = self._unmarked(tree)
        marks = self._marks(trees)
        types = [self.declared.pop(name, None) for name in names]
        kind, first = _called(expression), names[0] if names else "_"
        if kind in self.expressions.functions or not kind:
            kind = CONSTANT.name
        usual = usual_origins(kind.partition(".")[2] or kind, first, self.position)
        self.origins = usual if marks.origins is None else marks.origins
        if marks.place is None:
            marks.place = self.origins[0].position if self.origins else self.position
        if kind.rpartition(".")[2] != CONSTANT.name:
            self.position = marks.place

        if isinstance(expression, ast.Call) and kind == "Input":
            node = self._input(expression, names, types)
        elif isinstance(expression, ast.Call) and "." in kind:
            node = self._kept(expression, [type or UNKNOWN for type in types])
        else:
            require(not isinstance(expression, ast.Name), "a value cannot have a second name")
            node = self._node(expression)
        self.graph.set_origins(node, self.origins)
        if node.op is not CONSTANT:
            node.position = self.position
        self._name(node, names, types, marks)
        if marks.results is None:
            is_late = self.has_returned and node.inputs
            require(not is_late, "nothing can be computed after the `return`")
        else:
            require(len(marks.results) == len(names), "it needs one value for each of its results")
            self.notation.add_original(Original(node, node.inputs, marks.results))
            self.originals.append(node)

    def _name(
        self, node: Node, names: Sequence[str], types: Sequence[Type | None], marks: _Marks
    ) -> None:
        count = len(node.outputs)
        require(len(names) == count, f"{node.op} has {count} results, and not {len(names)}")
        require(marks.labels.keys() <= set(range(count)), "it labels a result that it lacks")
        for name, type, value in zip(names, types, node.outputs):
            require(name not in self.values and name not in WORDS, f"the name {name!r} is taken")
            if type is not None and type != value.type:
                is_known = type.dtype is not None and type.shape is not None
                is_trusted = marks.trusts_types and is_known and not type.contradicts(value.type)
                require(is_trusted, f"{name!r} is {value.type}, and not {type}")
                value.type = type
            value.label = marks.labels.get(value.index, None if is_anonymous(name) else Label(name))
            axes = value.label and value.label.axes
            require(not axes or sorted(axes) == [*range(value.rank)], "its label has other axes")
            if name != "_":
                self.values[name] = value

    def _input(self, call: ast.Call, names: Sequence[str], types: Sequence[Type | None]) -> Node:
        if len(types) != 1 or types[0] is None:
            raise ModelError("an input needs its type, as in `x: float32[1, 3] = Input()`")
        port = self.expressions.apply(port_from, call, types[0], names[0])
        is_new = all(port.name != other.name for other in self.graph.input_ports)
        require(is_new, f"it has two inputs named {port.name!r}")
        return checked_node(self.graph.add_input(port, types[0], self.origins).producer)

    def _output(self, tree: ast.expr) -> None:
        call = tree if isinstance(tree, ast.Call) and _called(tree) == "Output" else None
        if call is not None:
            require(bool(call.args), "Output needs a value")
            tree = call.args.pop(0)
        value = self._operand(tree)
        name = tree.id if isinstance(tree, ast.Name) else f"output{len(self.graph.outputs)}"
        if call is None:
            self.graph.output(name, value)
        else:
            self.graph.add_output(value, self.expressions.apply(port_from, call, value.type, name))

    def _operand(self, tree: ast.expr) -> Value:
        if isinstance(tree, ast.Name) and tree.id not in WORDS:
            if tree.id not in self.values:
                hint = did_you_mean(tree.id, self.values)
                raise ModelError(f"no line before it makes {tree.id!r}.{hint}")
            return self.values[tree.id]
        node = self._node(tree)
        require(len(node.outputs) == 1, f"the results of {node.op} need names")
        if node.origins:
            position, name, _ = node.origins[0]
            own = Origin(position, f"{name}_{node.op.name.lower()}", node.op.name)
            self.graph.set_origins(node, (own,))
        return node.output

    def _node(self, tree: ast.expr) -> Node:
        """A core op or a constant."""
        kind = _called(tree)
        if isinstance(tree, ast.Call) and kind == CONSTANT.name:
            tensors = [self._operand(twin).const for twin in tree.args]
            if len(tensors) != 1 or tensors[0] is None or tree.keywords:
                raise ModelError("Constant takes one other constant, whose data it shares")
            return self.graph.add_constant(tensors[0]).producer
        require(kind not in ("Input", "Output"), f"{kind} cannot be an operand")
        is_formula = isinstance(tree, ast.BinOp | ast.UnaryOp | ast.Compare)
        if is_formula and any(name_of(part) in self.values for part in ast.walk(tree)):
            raise ModelError(f"write {quoted(tree)} with ops, such as Add(x, 1)")
        is_function = not kind or kind in self.expressions.functions
        op = None if is_function else look_up(ops.CORE_OPS, kind)
        if op is None or not isinstance(tree, ast.Call):
            return self.graph.add_constant(tensor_of(self.expressions.read(tree))).producer
        is_source = self.graph.target is not None and not self.graph.is_lifted
        require(not is_source, f"an unlifted graph cannot hold the core op {op}")
        operands = [*map(self._operand, tree.args)]
        self.expressions.rank = operands[0].rank if operands else 0
        attrs = overflowed(self.expressions.attributes(op, tree), operands)
        require(op is not ops.Fanout or attrs.get("count", 0) <= MAX_NODES, "too many results")
        try:
            node = self.graph.add(op, operands, *op.apply(operands, attrs), self.origins)
        except TypeError as error:
            raise in_own_words(error, op.name) from None
        except ModelError as error:
            cause = error.args[0]
            raise ModelError(cause if cause.startswith(f"{op}'s") else f"{op}: {cause}") from None
        node.position = self.position
        return checked_node(node)

    def _kept(self, call: ast.Call, types: Sequence[Type]) -> Node:
        """A node of the target's own format."""
        domain, _, kind = name_of(call.func).partition(".")
        target = self.graph.target
        is_kept = target is not None and target.name == domain == self.graph.info.source_format
        require(is_kept, f"{quoted(call.func)} needs `model(target={domain!r}, source={domain!r})`")
        operands = [*map(self._operand, call.args)]
        attributes = self.expressions.keywords(call)
        op, attrs, detail = self.notation.node_from(kind, len(operands), len(types), attributes)
        if op is CONSTANT:
            types = [Type(attrs["value"].dtype, attrs["value"].shape)]
        return self.graph.add(op, operands, attrs, types, self.origins, detail)


def _called(tree: ast.expr | None) -> str:
    return name_of(tree.func) if isinstance(tree, ast.Call) else ""


def _composed(name: str, text: str) -> ops.Composed:
    """An activation, from the text of a graph with one input and one output."""
    body = parse_text(checked("an activation", text, str))
    require(len(body.inputs) == len(body.outputs) == 1, "an activation maps one value to one")

    def apply(build: ops.Builder, x: Value) -> Value:
        sizes = {str(own): size for own, size in zip(body.inputs[0].shape, x.shape)}
        values = {body.inputs[0]: x}
        for node in body.sorted()[1:-1]:
            results = rebuilt(build, node, [values[value] for value in node.inputs], sizes)
            values.update(zip(node.outputs, results))
        return values[body.outputs[0]]

    return ops.Composed(checked("an activation's name", name, str), apply)
