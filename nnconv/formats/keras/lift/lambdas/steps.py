"""Turns bytecode into steps that are the same for every Python version, with no stack."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.lambdas.dialects import DIALECTS, Dialect, instructions
from nnconv.formats.keras.lift.lambdas.marshalled import Code


class CodeStep(NamedTuple):
    kind: str
    detail: str | int
    operands: tuple[int, ...]
    """The places of earlier steps."""


_NUMBERED = "add and_ floordiv lshift matmul mul mod or_ pow rshift sub truediv xor"
_PLAIN = tuple(_NUMBERED.split())
_BINARY = (*_PLAIN, *(f"i{name}" for name in _PLAIN), "getitem")
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_ARITY = {"neg": 1, "pos": 1, "invert": 1} | dict.fromkeys((*_BINARY, "div", "idiv"), 2)
_CUTS = {"cut_nothing": (0, 0), "cut_from": (1, 0), "cut_to": (0, 1), "cut_between": (1, 1)}
_PAIRS = ("load_load", "store_load", "store_store")
_UNARY_PLUS = 5
_SUSPENDS = 0x20 | 0x80 | 0x200  # generators and coroutines


def read_steps(code: Code) -> list[CodeStep]:
    """The last step is the result. The file does not name its Python, so every one is tried."""
    readings = []
    if not code.flags & _SUSPENDS and not code.handles_exceptions:
        for dialect in DIALECTS:
            if dialect.layout == code.layout:
                with suppress(LookupError):
                    readings.append(_Tracer(code).trace(dialect))
    if not readings:
        raise UnsupportedError(
            "its function is not straight-line code: it has a branch, a loop, an inner function "
            "or another construct that nnconv does not read"
        )
    if any(reading != readings[0] for reading in readings):
        raise UnsupportedError("its function means different things in different Python versions")
    return readings[0]


class _Tracer:
    """Raises LookupError where the bytecode makes no sense."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.steps: list[CodeStep] = []
        self.stack: list[int] = []
        self.variables: dict[int, int] = {}
        self.argument_names: list[int] = []

    def trace(self, dialect: Dialect) -> list[CodeStep]:
        for name, argument in instructions(self.code.bytecode, dialect):
            if name == "return_const":
                self.follow("const", argument)
            if name.startswith("return"):
                self.push("return", "", *self.pop(1))
                break
            self.follow(name, argument)
        if len(self.stack) != 1:
            raise LookupError
        return self.steps

    def add(self, kind: str, detail: str | int = "", *operands: int) -> int:
        self.steps.append(CodeStep(kind, detail, operands))
        return len(self.steps) - 1

    def push(self, kind: str, detail: str | int = "", *operands: int) -> None:
        self.stack.append(self.add(kind, detail, *operands))

    def pop(self, count: int) -> list[int]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def follow(self, name: str, argument: int) -> None:
        code, stack = self.code, self.stack
        match name:
            case "const" if argument >= len(code.constants):
                raise LookupError
            case "const" | "integer":
                self.push(name, argument)
            case "global":
                self.push(name, code.names[argument])
            case "cell":
                self.push("variable", code.cells[argument])
            case "load" if argument in self.variables:
                stack.append(self.variables[argument])
            case "load":
                self.push("variable", code.locals[argument])
            case "store":
                self.variables[argument] = stack.pop()
            case _ if name in _PAIRS:
                for half, place in zip(name.split("_"), divmod(argument, 16)):
                    self.follow(half, place)
            case "attribute" | "method":
                self.push("attribute", code.names[argument], stack.pop())
            case "import":
                self.push(name, code.names[argument], *self.pop(2))
            case "import_from":
                self.push("attribute", code.names[argument], stack[-1])
            case "binary" | "compare":
                names = _BINARY if name == "binary" else _COMPARISONS
                self.push("operator", names[argument], *self.pop(2))
            case _ if name in _ARITY:
                self.push("operator", name, *self.pop(_ARITY[name]))
            case "intrinsic" if argument == _UNARY_PLUS:
                self.follow("pos", 0)
            case _ if name in _CUTS:
                stop, start = [
                    stack.pop() if has else self.add("none") for has in _CUTS[name][::-1]
                ]
                self.push("operator", "getitem", stack.pop(), self.add("slice", "", start, stop))
            case "unpack":
                if argument > len(code.bytecode) - len(stack):  # each item takes an instruction
                    raise LookupError
                items = self.add(name, argument, stack.pop())
                for place in reversed(range(argument)):
                    self.push("operator", "getitem", items, self.add("integer", place))
            case "pop":
                stack.pop()
            case "duplicate" | "copy":
                stack.append(stack[-argument if name == "copy" else -1])
            case "swap":
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case "rotate_two" | "rotate_three":
                *others, top = self.pop(2 if name == "rotate_two" else 3)
                stack += [top, *others]
            case "name_arguments":
                self.argument_names = [self.add("const", argument)]
            case _ if name.startswith("call"):
                self._call(name, argument)
            case _:
                self._collect(name, argument)

    def _collect(self, name: str, count: int) -> None:
        if name in ("tuple", "list", "slice"):
            self.push(name, "", *self.pop(count))
        elif name == "extend_list" and count == 1:
            self.push(name, "", *self.pop(2))
        elif name == "keyed_dict":
            self.push("dict", "", *self.pop(1), *self.pop(count))
        elif name == "add_entry":
            before, value, key = self.pop(3)
            self.push(name, "", before, key, value)
        elif name in ("dict", "empty_dict"):
            self.push("dict", "", *self._pairs(count if name == "dict" else 0))
        else:
            raise LookupError

    def _pairs(self, count: int) -> list[int]:
        """The keys as one tuple, then the values."""
        items = self.pop(2 * count)
        return [self.add("tuple", "", *items[::2]), *items[1::2]]

    def _call(self, name: str, count: int) -> None:
        """The operands are the names of the last arguments, the function and all arguments."""
        named: list[int] = []
        if name == "call_with_pairs":
            (names, *named), count = self._pairs(count >> 8), count & 0xFF
        elif name == "call_with_names":
            names = self.stack.pop()
        else:
            names = self.argument_names.pop() if self.argument_names else self.add("tuple")
        self.push("call", "", names, *self.pop(count + 1), *named)
