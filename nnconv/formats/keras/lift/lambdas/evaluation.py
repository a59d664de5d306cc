"""Follows the steps of a function, with graph values in place of tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.functions import call_function, knows_function, tensor_attribute
from nnconv.formats.keras.lift.lambdas import plain
from nnconv.formats.keras.lift.lambdas.marshalled import Code
from nnconv.formats.keras.lift.lambdas.names import Named, dotted, global_name, imported
from nnconv.formats.keras.lift.lambdas.steps import CodeStep, read_steps
from nnconv.ir import Value
from nnconv.ops import Builder

_NOT_IN_OPS = ("K.repeat", "K.hard_sigmoid")
"""Backend functions that mean something else in `keras.ops`, which people also import as K."""


class _ShapeMethod:
    """A method without arguments that only restates a shape."""

    def __init__(self, result: Any) -> None:
        self.result = result


class Evaluator:
    def __init__(self, build: Builder, generation: int) -> None:
        self.build = build
        self.generation = generation
        self.budget = plain.Budget()

    def run(self, code: Code, variables: Mapping[str, Any]) -> Any:
        results: list[Any] = []
        for step in read_steps(code):
            if step.kind == "const":
                result = code.constants[int(step.detail)]
            elif step.kind == "variable":
                result = variables[str(step.detail)]
            else:
                result = self._follow(step, [results[place] for place in step.operands])
            self.budget.charge(result)
            results.append(result)
        return results[-1]

    def _follow(self, step: CodeStep, operands: list[Any]) -> Any:
        name = str(step.detail)
        match step.kind, operands:
            case "integer", _:
                return step.detail
            case "none", _:
                return None
            case "global", _:
                return global_name(name)
            case "import", [level, members]:
                return imported(name, level, members)
            case "attribute", [owner]:
                return self._attribute(owner, name)
            case "operator", _:
                return self._operate(name, operands)
            case "call", [names, function, *args]:
                first_named = len(args) - len(names)
                kwargs = dict(zip(names, args[first_named:], strict=True))
                return self.call(function, args[:first_named], kwargs)
            case "tuple", _:
                return tuple(operands)
            case "list", _:
                return operands
            case "slice", _:
                return slice(*operands)
            case "dict", [keys, *values]:
                return dict(zip(keys, values, strict=True))
            case "add_entry", [before, key, value]:
                return {**before, key: value}
            case "extend_list", [before, more]:
                return [*before, *_sequence(more)]
            case "unpack", [items] if len(_sequence(items)) == step.detail:
                return items
            case "return", [result]:
                return result
        raise UnsupportedError("it unpacks the wrong number of items")

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Named):
            self.budget.charge(owner.path)
            return dotted(f"{owner.path}.{name}")
        if isinstance(owner, Value):
            if name == "get_shape":
                return _ShapeMethod(tensor_attribute(self.build, owner, "shape"))
            return tensor_attribute(self.build, owner, "shape" if name == "_keras_shape" else name)
        if isinstance(owner, tuple) and name == "as_list":
            return _ShapeMethod(list(owner))
        if isinstance(owner, tuple) and name in ("rank", "ndims"):
            return len(owner)
        if isinstance(owner, int) and name == "value":  # TensorFlow 1's Dimension
            return owner
        raise UnsupportedError(f"its function reads the attribute {name!r}, which is unknown")

    def _operate(self, name: str, operands: list[Any]) -> Any:
        if name.startswith("i") and name != "invert":
            if isinstance(operands[0], list | np.ndarray):
                raise UnsupportedError("its function changes a list or array in place")
            name = name[1:]
        if name == "div":  # Python 2
            name = "floordiv" if all(map(_is_whole, operands)) else "truediv"
        if all(map(plain.is_plain, operands)):
            return plain.operate(name, operands)
        return self._call_known(f"operator.{name}", operands, {})

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(function, _ShapeMethod) and not args and not kwargs:
            return function.result
        if not isinstance(function, Named):
            raise UnsupportedError("its function calls another whose code is not in the file")
        name = function.path
        match name, args:
            case _ if kwargs:
                pass
            case "len", [items]:
                return len(_sequence(items))
            case "tuple" | "list", [items]:
                return (tuple if name == "tuple" else list)(_sequence(items))
            case "slice", _:
                return slice(*args)
            case "pow", [_, _]:
                return self._operate(name, args)
            case "sum", [items]:
                total, *others = _sequence(items)
                for item in others:
                    self.budget.charge(total := self._operate("add", [total, item]))
                return total
            case "abs", [Value()]:
                name = "tf.math.abs"
            case _, [Value() as x, *_] if name.startswith("math.") and not _is_whole(x):
                name = f"tf.{name}"  # from tensorflow import math
            case _ if name in plain.FUNCTIONS:
                return plain.call(name, args)
        return self._call_known(name, args, kwargs)

    def _call_known(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        known = name
        if self.generation >= 3 and name.startswith("K."):
            if name in _NOT_IN_OPS:
                raise UnsupportedError(f"its function calls {name!r}, which has two meanings")
            known = name if knows_function(name) else f"ops.{name[2:]}"
        if not knows_function(known):
            raise UnsupportedError(f"its function calls {name!r}, which nnconv does not know")
        args, kwargs = _as_arguments(args), _as_arguments(kwargs)
        return call_function(self.build, known, args, kwargs, self.generation)


def _as_arguments(item: Any) -> Any:
    """A type that is passed on, such as `np.float32`, becomes its name."""
    if isinstance(item, tuple | list):
        return (tuple if isinstance(item, tuple) else list)(map(_as_arguments, item))
    if isinstance(item, dict):
        return {key: _as_arguments(inner) for key, inner in item.items()}
    if isinstance(item, Named) and item.path.startswith(("np.float", "np.int", "np.uint")):
        return item.path.removeprefix("np.")
    if isinstance(item, Named | _ShapeMethod):
        raise UnsupportedError("its function passes on something that nnconv does not know")
    return item


def _sequence(item: Any) -> tuple[Any, ...] | list[Any]:
    if not isinstance(item, tuple | list):
        raise UnsupportedError("its function loops over something that is not a list")
    return item


def _is_whole(item: Any) -> bool:
    if isinstance(item, Value | np.ndarray | np.generic):
        return item.dtype.kind in "iu"
    return isinstance(item, int)
