"""A node's arguments: plain ones become its attributes, and the others its operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from nnconv.errors import ModelError
from nnconv.formats.pt2.file.types import STRIDED, Json, type_name
from nnconv.ir import BOOL, FLOAT32, INT64, Op, Type
from nnconv.ir.types import DType

SCALAR_TYPES: dict[str, DType] = {"as_sym_int": INT64, "as_sym_float": FLOAT32, "as_sym_bool": BOOL}
_LISTS = ("as_sym_ints", "as_sym_floats", "as_sym_bools", "as_optional_tensors")
_PLAIN: dict[str, tuple[type, ...]] = {
    "as_int": (int,),
    "as_float": (float, int, str),  # "Infinity" and "NaN" are text
    "as_bool": (bool,),
    "as_string": (str,),
}


class Slot(NamedTuple):
    """Stands for an operand."""

    position: int
    is_number: bool
    """Whether it is a Python number that depends on sizes, and so no tensor."""


class View(NamedTuple):
    """One result of a call."""

    kind: str
    result: int
    types: tuple[Type, ...]
    """Of all its results."""


class Call(NamedTuple):
    """A node's detail."""

    slots: Mapping[str, Any]
    """The arguments that hold operands: a Slot, or a list of Slots and plain items."""
    input_types: tuple[Type, ...]
    """What the file records for the operands."""
    attrs: Mapping[str, Any]
    """As in the file, whatever an edit has made of them."""
    first_record: Json | None = None
    """All that the file records of the first operand, such as its strides."""
    view: View | None = None
    """What a WRITE_BACK writes through."""


@cache
def torch_op(kind: str) -> Op:
    return Op(kind, "pt2")


WRITE_BACK = torch_op("write_back")
"""Takes the arguments of a view and then its new contents, and gives the tensor that it views."""
CHANGING_BUFFER = torch_op("changing_buffer")
"""Reads a buffer that each call of the model changes."""


def kind_of(target: str) -> str:
    """Such as `aten.add` for `torch.ops.aten.add.Tensor`. Arguments tell overloads apart."""
    if target.startswith("torch.ops."):
        return ".".join(target.split(".")[2:4])
    return target.removeprefix("_")


def only_item(union: Json) -> tuple[str, Any]:
    ((tag, content),) = union.items()
    return tag, content


def decode(argument: Json, refer: Callable[[str, str], Any]) -> Any:
    """`refer(tag, name)` gives what stands for a tensor or a symbolic number."""
    tag, content = only_item(argument)
    if tag == "as_tensor":
        return refer(tag, content["name"])
    if tag == "as_tensors":
        return [refer("as_tensor", item["name"]) for item in content]
    if tag in SCALAR_TYPES:
        return refer(tag, content["as_name"]) if "as_name" in content else decode(content, refer)
    if tag in _LISTS:
        is_tensor = tag == "as_optional_tensors"
        return [decode(item if is_tensor else {tag[:-1]: item}, refer) for item in content]
    if tag == "as_optional_tensor":
        return decode(content, refer)
    if tag in _PLAIN:
        return _plain(tag, content)
    if tag[:-1] in _PLAIN:
        return tuple([_plain(tag[:-1], item) for item in content])
    if tag == "as_scalar_type":
        return type_name(content)
    if tag == "as_layout":
        return "strided" if content == STRIDED else "sparse"
    if tag == "as_device":
        return str(content["type"])
    if tag == "as_memory_format":
        return _plain("as_int", content)
    return None if tag == "as_none" else f"<{tag.removeprefix('as_')}>"


def _plain(tag: str, content: Any) -> Any:
    if type(content) not in _PLAIN[tag] or (type(content) is int and abs(content) > 2**64):
        raise ModelError(f"{content!r:.40} is no {tag.removeprefix('as_')}")
    return float(content) if tag == "as_float" else content


def has_slots(argument: Any) -> bool:
    items = argument if isinstance(argument, list) else [argument]
    return any(isinstance(item, Slot) for item in items)
