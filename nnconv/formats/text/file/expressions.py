"""Reads attributes, types, sizes and constants from a syntax tree. Nothing in it is ever run."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import ModelError, did_you_mean
from nnconv.formats.text.file.constants import Constants
from nnconv.installed import look_up
from nnconv.ir import FLOAT32, Graph, Op, Size, Trait, Type
from nnconv.ir.text.notation import DTYPES, WORDS, tensor_of, usual_attributes
from nnconv.ops.define import require
from nnconv.ops.sampling import Sampling
from nnconv.ops.size_tensors import Ratio
from nnconv.sizes import Expr, free, maximum, minimum, unknown

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_MAX_QUOTED = 60


class Expressions:
    def __init__(self) -> None:
        self.constants = Constants()
        self.declares_sizes = False
        """Whether an input is being read, where any name is a free size."""
        self.rank = 0
        """Of the first operand of the node that is being read."""
        self._free: dict[str, Expr] = {}
        self._unknown: dict[int, Expr] = {}
        self.functions: dict[str, Callable[..., Any]] = {
            **{name: partial(tensor_of, dtype=dtype) for name, dtype in DTYPES.items()},
            **self.constants.functions(),
            "size": _named_size,
            "unknown": self._unknown_size,
            "min": lambda *sizes: minimum(*map(_size, sizes)),
            "max": lambda *sizes: maximum(*map(_size, sizes)),
            "swapped": lambda dtype: DTYPES[dtype.name].newbyteorder(),
            "Ratio": _ratio,
            "Sampling": Sampling,
        }

    def read(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value) if not isinstance(value, complex):
                return value
            case ast.Name(name):
                return self._named(name)
            case ast.Tuple(items):
                return tuple(map(self.read, items))
            case ast.List(items):
                return [*map(self.read, items)]
            case ast.Dict(keys, values) if None not in keys:
                return {self.read(k): self.read(v) for k, v in zip(filter(None, keys), values)}
            case ast.UnaryOp(ast.USub(), operand):
                number = self.read(operand)
                return -number if isinstance(number, float) else -_size(number)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                sizes = _size(self.read(left)), _size(self.read(right))
                require(sizes[1] != 0 or type(sign) not in (ast.FloorDiv, ast.Mod), "division by 0")
                return _size(_OPERATORS[type(sign)](*sizes))
            case ast.Subscript():
                return self.type(tree)
            case ast.Call():
                return self._call(tree)
        raise ModelError(f"{quoted(tree)} is not part of the IR's text")

    def keywords(self, call: ast.Call) -> dict[str, Any]:
        given = {keyword.arg: self.read(keyword.value) for keyword in call.keywords if keyword.arg}
        require(len(given) == len(call.keywords), "each attribute must be named, and only once")
        return given

    def apply(self, function: Callable[..., Any], call: ast.Call, *first: Any) -> Any:
        """Call one of nnconv's own functions with the arguments in the text."""
        arguments, keywords = [*map(self.read, call.args)], self.keywords(call)
        try:
            return function(*first, *arguments, **keywords)
        except TypeError as error:
            raise in_own_words(error, name_of(call.func)) from None

    def type(self, tree: ast.expr) -> Type:
        if not isinstance(tree, ast.Subscript):
            raise ModelError(f"{quoted(tree)} is no type, such as float32[1, 3]")
        name = name_of(tree.value)
        if isinstance(tree.value, ast.Name) and name not in (*DTYPES, "Any"):
            raise ModelError(f"there is no element type {name!r}.{did_you_mean(name, DTYPES)}")
        dtype = None if name == "Any" else self.read(tree.value)
        require(name == "Any" or isinstance(dtype, np.dtype), f"{quoted(tree)} is no type")
        sizes = self.read(tree.slice)
        if sizes is ...:
            return Type(dtype, None)
        shape = tuple(map(_size, sizes if isinstance(sizes, tuple) else [sizes]))
        require(all(isinstance(n, Expr) or n >= 0 for n in shape), "a size cannot be negative")
        return Type(dtype, shape)

    def attributes(self, op: Op, call: ast.Call) -> dict[str, Any]:
        return usual_attributes(op, self.rank) | self.keywords(call)

    def _named(self, name: str) -> Any:
        if name in WORDS:
            return WORDS[name]
        if self.declares_sizes:
            self._free.setdefault(name, free(name))
        require(name in self._free, f"{name!r} is no free size of an input; text needs quotes")
        return self._free[name]

    def _call(self, call: ast.Call) -> Any:
        name = name_of(call.func)
        if name in self.functions:
            return self.apply(self.functions[name], call)
        if (op := look_up(ops.CORE_OPS, name)) is None:
            hint = did_you_mean(name, [*ops.CORE_OPS, *self.functions])
            raise ModelError(f"there is no op or function {quoted(call.func)}.{hint}")
        require(not call.args, f"as an attribute, {name} takes no operands")
        attrs = op.complete(self.attributes(op, call))
        if Trait.ELEMENTWISE in op.traits:  # no node will check an activation's attributes
            op.apply([Graph().input("x", [1], FLOAT32)], attrs)
        return ops.Step(op, attrs)

    def _unknown_size(self, number: int, low: float = 0) -> Expr:
        if number not in self._unknown:
            self._unknown[number] = unknown(float(low))
        return self._unknown[number]


def name_of(tree: ast.AST) -> str:
    """Such as `Conv` or `onnx.Loop`, and nothing for any other expression."""
    match tree:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(domain), kind):
            return f"{domain}.{kind}"
        case ast.Subscript(ast.Name(domain), ast.Constant(str(kind))):
            return f"{domain}.{kind}"
    return ""


def quoted(tree: ast.AST) -> str:
    text = ast.unparse(tree).partition("\n")[0]
    return f"`{text}`" if len(text) <= _MAX_QUOTED else f"`{text[:_MAX_QUOTED]}...`"


def in_own_words(error: TypeError, name: str) -> ModelError:
    """Python's complaint about arguments, under the name that the text uses."""
    return ModelError(re.sub(r"^[\w.<>]+\(\)", lambda _: name, str(error)))


def checked(what: str, value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ModelError(f"{what} must be {kinds[0].__name__}, not {type(value).__name__}")
    return value


def is_plain(value: Any) -> bool:
    """Whether a report can hold it."""
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and is_plain(own) for key, own in value.items())
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | int | float)


def _size(size: Any) -> Size:
    if type(size) is not int and not isinstance(size, Expr):
        raise ModelError(f"a size must be a whole number or a formula, not {size!r}")
    numbers = [k for _, k in size.terms] if isinstance(size, Expr) else [size]
    require(all(abs(number) < 2**64 for number in numbers), "a size is too large")
    return size


def _named_size(name: str, low: float = 1) -> Expr:
    name = checked("the name of a size", name, str)
    return free(name, checked("the lower bound of a size", low, int, float))


def _ratio(top: Size, bottom: int = 1, is_signed: bool = False) -> Ratio:
    require(type(bottom) is int and bottom > 0, "a ratio needs a positive whole number below")
    return Ratio(_size(top), bottom, bool(is_signed))
