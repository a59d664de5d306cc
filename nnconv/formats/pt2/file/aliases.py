"""Follows which tensors share memory, so that a change in place reaches all who read it later.

An op such as `add_` gives a new value. If it changed a view, a WRITE_BACK gives each tensor
beneath a new value too, and their other views are taken again when they are next read.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nnconv.errors import ModelError
from nnconv.formats.pt2.file.calls import WRITE_BACK, View
from nnconv.formats.pt2.file.types import Json, in_example, is_contiguous
from nnconv.ir import Node, Type, Value
from nnconv.limits import MAX_NODES


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in names.split())


_VIEWS = _aten(
    """_conj _neg_view _reshape_alias _unsafe_view adjoint alias alpha_dropout as_strided atleast_1d
    atleast_2d atleast_3d broadcast_tensors broadcast_to chunk conj conj_physical data detach
    diagonal dropout dsplit expand expand_as feature_alpha_dropout feature_dropout H hsplit imag
    lift_fresh linalg_diagonal matrix_H meshgrid mH moveaxis movedim mT narrow numpy_T permute
    positive real resolve_conj resolve_neg select slice split split_with_sizes squeeze swapaxes
    swapdims t tensor_split transpose unbind unflatten unfold unsafe_chunk unsafe_split
    unsafe_split_with_sizes unsqueeze view view_as view_as_complex view_as_real vsplit
    alpha_dropout_ detach_ dropout_ feature_alpha_dropout_ feature_dropout_ requires_grad_ squeeze_
    swapaxes_ swapdims_ t_ transpose_ unsqueeze_"""
)
_VIEWS_IF_STRIDES_ALLOW = _aten("flatten ravel reshape reshape_as")
_SAME_IF_UNCHANGED = _aten("contiguous to type_as")
_AUGMENTED = {f"aten.__i{name}__": f"aten.__{name}__" for name in ("and", "or", "xor")}


def out_of_place(kind: str) -> str:
    """Such as `aten.add` for `aten.add_`."""
    if kind.endswith("__"):
        return _AUGMENTED.get(kind, kind)
    return kind.removesuffix("_")


def changes_in_place(kind: str) -> bool:
    is_shift = kind in ("aten.__ilshift__", "aten.__irshift__")
    return is_shift or (out_of_place(kind) != kind and kind not in _VIEWS)


def is_view(kind: str, attrs: Mapping[str, Any], before: Json, after: Json) -> bool:
    """Whether an op's result shares the memory of its first operand."""
    if kind in _VIEWS_IF_STRIDES_ALLOW:
        return is_contiguous(before) or not is_contiguous(after)
    if kind in _SAME_IF_UNCHANGED:
        is_alike = all(before[key] == after[key] for key in ("dtype", "device"))
        is_alike = is_alike and in_example(before, "strides") == in_example(after, "strides")
        return is_alike and not attrs.get("copy")
    if kind == "aten.einsum":  # of one operand, with no sum
        given, arrow, result = attrs["equation"].replace(" ", "").replace(".", "").partition("->")
        return "," not in given and (
            set(given) <= set(result) if arrow else len(set(given)) == len(given)
        )
    return kind in _VIEWS


class Variable:
    """A tensor or number of the program, and the value that it holds by now."""

    def __init__(self, value: Value, meta: Json | None, base: Variable | None = None) -> None:
        self.value = self.first_value = value
        self.meta = meta
        self.base = base
        """What it is a view of."""
        self.root: Variable = base.root if base else self
        self.changes: int = self.root.changes if base else 0
        """How many changes to the root's memory `value` has seen."""


AddNode = Callable[[Node, Any, Sequence[Value], Sequence[Type], Any], Node]
"""(the node that it follows from, op, operands, result types, detail)"""


class Memory:
    def __init__(self, add: AddNode) -> None:
        self._add = add
        self._steps = 0

    def read(self, variable: Variable) -> Value:
        stale, last = [], variable
        while last.base and last.changes != last.root.changes:
            stale.append(last)
            last = last.base
        for view in reversed(stale):
            made = view.first_value.producer
            types = [value.type for value in made.outputs]
            again = self._add(made, made.op, self._operands(view), types, made.detail)
            view.value, view.changes = again.outputs[view.first_value.index], view.root.changes
        return variable.value

    def write(self, variable: Variable, value: Value) -> None:
        """The variable has just been read, so all beneath it are up to date."""
        changes = variable.root.changes + 1
        variable.value, variable.changes = value, changes
        while base := variable.base:
            made = variable.first_value.producer
            types = tuple([result.type for result in made.outputs])
            detail = made.detail._replace(
                view=View(made.op.name, variable.first_value.index, types)
            )
            operands = [*self._operands(variable), variable.value]
            base.value = self._add(made, WRITE_BACK, operands, [base.value.type], detail).output
            base.changes, variable = changes, base

    def _operands(self, view: Variable) -> list[Value]:
        assert view.base is not None
        made = view.first_value.producer
        self._steps += len(made.inputs) + len(made.outputs)
        if self._steps > MAX_NODES // 8:
            raise ModelError("it changes too many views in place")
        operands = list(made.inputs)
        operands[viewed_operand(made.op.name, view.first_value.index)] = view.base.value
        return operands


def viewed_operand(kind: str, result: int) -> int:
    return result if kind in ("aten.broadcast_tensors", "aten.meshgrid") else 0
