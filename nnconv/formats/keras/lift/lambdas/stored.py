"""Calls a function as a Lambda layer's configuration stores it, in any generation of Keras."""

from __future__ import annotations

from binascii import a2b_base64
from collections.abc import Mapping, Sequence
from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.lambdas.evaluation import Evaluator
from nnconv.formats.keras.lift.lambdas.marshalled import Code
from nnconv.formats.keras.lift.lambdas.names import dotted, imported
from nnconv.formats.keras.lift.lambdas.plain import ListOrArray
from nnconv.formats.keras.lift.lambdas.windows import original_code
from nnconv.ops import Builder

_COLLECTS_POSITIONAL, _COLLECTS_NAMED = 0x04, 0x08


class StoredFunction:
    """The function under one key of the configuration: "function" or "mask"."""

    def __init__(self, config: Mapping[str, Any], key: str) -> None:
        stored = config[key]
        self.code: Code | None = None
        self.module = config.get("module" if key == "function" else f"{key}_module")
        if isinstance(stored, dict) and stored.get("class_name") == "__lambda__":
            stored = [stored["config"].get(part) for part in ("code", "defaults", "closure")]
        elif isinstance(stored, dict) and stored.get("class_name") == "function":
            self.module, stored = stored.get("module"), stored["config"]
        elif isinstance(stored, str) and config.get(f"{key}_type") == "lambda":
            stored = [stored, None, None]
        if isinstance(stored, str):
            self.name = stored
            return
        if not isinstance(stored, list | tuple):
            raise UnsupportedError(f"its {key} is an object whose code is not in the file")
        text, defaults, closure = stored
        self.code = original_code(_as_bytes(text))
        self.name = self.code.name
        self.defaults, self.closure = _checked(defaults or ()), _checked(closure or ())

    @property
    def parameters(self) -> Sequence[str]:
        return self.code.locals[: self.code.positional] if self.code else ()

    def call(self, build: Builder, generation: int, args: list[Any], kwargs: Any) -> Any:
        evaluator, kwargs = Evaluator(build, generation), dict(_checked(kwargs))
        evaluator.budget.charge(kwargs)
        is_keras = str(self.module).startswith(("keras.", "tf_keras.", "tensorflow."))
        # Keras 2 stores the code of its own preprocess_input, which calls what the file lacks.
        if self.code and not (is_keras and self.name == "preprocess_input"):
            return evaluator.run(self.code, self._variables(self.code, args, kwargs))
        if not is_keras:
            raise UnsupportedError(f"the file has only the name of its function, {self.name!r}")
        module = imported(str(self.module), 0, True)
        return evaluator.call(dotted(f"{module.path}.{self.name}"), args, kwargs)

    def _variables(self, code: Code, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        count = code.positional + code.keyword_only
        named, others = code.locals[:count], iter(code.locals[count:])
        variables = dict(zip(code.free, self.closure, strict=True))
        variables.update(zip(reversed(self.parameters), reversed(self.defaults)))
        variables.update(zip(self.parameters, args))
        variables.update({key: kwargs.pop(key) for key in named[len(args) :] if key in kwargs})
        if code.flags & _COLLECTS_POSITIONAL:
            variables[next(others, "")] = tuple(args[code.positional :])
            variables.update({k: kwargs.pop(k) for k in named[code.positional :] if k in kwargs})
        if code.flags & _COLLECTS_NAMED:
            variables[next(others, "")] = kwargs
        elif kwargs:
            raise UnsupportedError(f"its function does not take {next(iter(kwargs))!r}")
        if missing := [name for name in named if name not in variables]:
            raise UnsupportedError(f"the file has no value for its parameter {missing[0]!r}")
        return variables


def _as_bytes(text: str) -> bytes:
    """Keras wrote the bytes as text at first, and as base64 from 2.1 on."""
    return text.encode("raw_unicode_escape") if "\0" in text else a2b_base64(text)


def _checked(item: Any) -> Any:
    """A default, closure or argument, which must be plain data."""
    if isinstance(item, list | tuple):
        items = list(map(_checked, item))
        is_data = any(isinstance(inner, float | ListOrArray) for inner in items)
        return ListOrArray(items) if is_data else items
    if isinstance(item, dict) and "class_name" in item:
        raise UnsupportedError(f"its function is given a {item['class_name']!r}, which is unknown")
    return {key: _checked(inner) for key, inner in item.items()} if type(item) is dict else item
