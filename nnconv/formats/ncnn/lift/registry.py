"""The table of rules that turn ncnn's layers into core ops, and what a rule is given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.rules import LiftRule, RuleTable
from nnconv.formats.ncnn.file.layouts import Counts
from nnconv.formats.ncnn.file.vocabulary import Param
from nnconv.ir import FLOAT32, Value
from nnconv.ir.types import same_size
from nnconv.ops import normal_axis
from nnconv.tensor import Tensor


class NcnnNode(Counts):
    """`layer(id, default)` is a whole-number parameter. One that no rule reads stops the rule."""

    def __init__(
        self, kind: str, params: Mapping[int, Param], arrays: Mapping[str, Tensor], outputs: int
    ) -> None:
        super().__init__(kind, params)
        self.arrays, self.outputs = arrays, outputs
        self.read: set[int] = set()
        self.floats: dict[int, Param] = {}
        """The given parameters that are floats, which old runtimes misread if written as ints."""
        self.stays = False
        """Whether an ncnn target is better served by the layer as it is than by its core ops."""

    def _get(self, key: int, default: Any, kinds: Any) -> Any:
        self.read.add(key)
        value = self.params.get(key, default)
        if not isinstance(value, kinds):
            raise UnsupportedError(f"its parameter {key} has the wrong type: {value!r}")
        return value

    def __call__(self, key: int, default: int = 0) -> int:
        return self._get(key, default, int)

    def number(self, key: int, default: float = 0.0) -> float:
        number = float(self._get(key, default, int | float))
        if key in self.params:
            self.floats[key] = number
        return number

    def text(self, key: int) -> str:
        return self._get(key, "", str)

    def numbers(self, key: int) -> list[float]:
        numbers = [float(number) for number in self._get(key, [], list)]
        if numbers:
            self.floats[key] = numbers
        return numbers

    def integers(self, key: int) -> list[int]:
        numbers = self._get(key, [], list)
        exact(all(isinstance(n, int) for n in numbers), f"its parameter {key} holds fractions")
        return numbers

    def weight(self, role: str, *shape: int) -> Tensor:
        """One size may be -1."""
        tensor = self.arrays[role]
        sizes = [tensor.size // -prod(shape) if size == -1 else size for size in shape]
        if shape and (prod(sizes) != tensor.size or min(sizes) < 1):
            raise ModelError(f"the {tensor.size} numbers of its {role} do not fit its other sizes")
        is_int8 = tensor.dtype == np.int8
        tensor = tensor if tensor.dtype == FLOAT32 else tensor.as_float32()
        if is_int8 and (scales := self.scales_of(role)):
            steps = self.steps(scales)
            tensor = tensor.reshape(steps.size, tensor.size // steps.size).scaled(steps[:, None])
        return tensor.reshape(*sizes) if shape else tensor.reshape(tensor.size)

    def scales_of(self, role: str) -> str | None:
        """The array that has the scales of an int8 one: one for all, or for each run of rows."""
        names = (f"{role.removesuffix('_weight')}_scales", f"{role}_scale")
        return next((name for name in names if name in self.arrays), None)

    def steps(self, role: str) -> Any:
        """What a step of an integer stands for, from an array of ncnn's multipliers."""
        scales = self.arrays[role].numpy().astype(FLOAT32).ravel()
        return np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0)

    def per_channel(self, role: str, x: Value) -> Tensor:
        """An array with a number for each channel of `x`, shaped to broadcast over it."""
        size = self.arrays[role].size
        same_size(x.shape[1], size, f"the channels of its input and of its {role}")
        return self.weight(role, size, *[1] * (x.rank - 2))


def exact(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)


def blob_rank(x: Value, *ranks: int) -> None:
    exact(x.rank - 1 in ranks, f"nnconv has no rule for it on a blob of {x.rank - 1} axes")


def core_axis(axis: int, x: Value) -> int:
    """ncnn's axes do not count the batch."""
    return normal_axis(axis, x.rank - 1) + 1


@dataclass
class NcnnRule(LiftRule):
    """Its inputs are the layer's blobs, with a batch axis of 1."""

    stays: bool = False
    """As the layer's own `stays`, for every layer of the kind."""


LAYER_RULES = RuleTable(NcnnRule)
lifts = LAYER_RULES.rule
