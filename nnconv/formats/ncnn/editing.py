"""Edits of ncnn's numbered parameters."""

from __future__ import annotations

from typing import Any

from nnconv.errors import EditError
from nnconv.formats.frontend.editor import Editor, is_number
from nnconv.ir import Node, Value


class NcnnEditor(Editor):
    def change_attribute(self, layer: Node, name: str, value: Any) -> None:
        self.graph.update(layer, attrs={"params": _params(layer, name, value)})

    def follow_input_shape(self, value: Value) -> None:
        value.producer.detail = None  # the sizes in the file, which would be written back

    def batch_mends(self, traced: int) -> tuple[()]:
        return ()  # it has no batch, and says so when it is lifted


def _params(layer: Node, name: str, value: Any) -> dict[int, Any]:
    if name not in map(str, range(32)):
        raise EditError(f"ncnn's parameters are numbered from 0 to 31, and {name!r} is not")
    params = {key: own for key, own in layer.attrs["params"].items() if key != int(name)}
    if value is None:
        return params
    is_list = isinstance(value, list | tuple)
    is_text = isinstance(value, str) and value.isprintable() and '"' not in value
    if not (is_text or all(map(is_number, value if is_list else [value]))):
        raise EditError(f"an ncnn parameter cannot be {value!r}")
    old = layer.attrs["params"].get(int(name))
    if isinstance(old, list) and not is_text:
        value, is_list = value if is_list else [value], True
    # ncnn tells a float by its decimal point or exponent, and would read the bits of 1 as one.
    if not is_text and float in map(type, old if isinstance(old, list) else [old]):
        value = list(map(float, value)) if is_list else float(value)
    return params | {int(name): list(value) if is_list else value}
