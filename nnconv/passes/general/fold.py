"""`fold`: computes whatever depends on constants and sizes alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from nnconv import Builder, Node, Op, PassError, Replacement, Value, ops, register_rules, rule
from nnconv.ops import Operand, Sizes
from nnconv.passes.general import fold_repeats
from nnconv.passes.general.fold_sizes import fold_sizes
from nnconv.passes.general.prune import decided_choice
from nnconv.sizes import is_static
from nnconv.tensor import Strided, Tensor, computed

_SMALL = 2**12
"""Elements of a result that is computed at once, and by which folding may grow a model."""

_LOOKUP_GROWTH, _LARGEST_LOOKUP = 64, 2**22


def _largest_result(op: Op, operands: Sequence[Tensor]) -> int:
    """Repeating is cheap as the model runs. A lookup is not, so it is worth a larger file."""
    given = sum(tensor.size for tensor in set(operands))
    worthwhile = min(given * _LOOKUP_GROWTH, _LARGEST_LOOKUP) if op is ops.Gather else 0
    return max(given + _SMALL, worthwhile)


@rule()
def fold_constants(node: Node, build: Builder) -> Replacement:
    op, attrs = node.op, node.attrs
    if op is ops.Dequantize and build.graph.can_run(op):
        return None  # a quantised weight
    tensors = []
    for value in node.inputs:
        if (const := value.const) is None:
            return None
        tensors.append(const)
    if op.fold is None and op.view is None:
        can_fold = tensors and all(is_static(value.shape) for value in node.outputs)
        return op.expand(build, *node.inputs, **attrs) if op.expand and can_fold else None
    shape, dtype = node.output.shape, node.output.dtype
    if not is_static(shape) or prod(shape) > _largest_result(op, tensors):
        return None

    def compute() -> Tensor:
        if op.view:
            return op.view(*tensors, **attrs)
        assert op.fold is not None
        with np.errstate(all="ignore"):
            array = np.asarray(op.fold(*[t.numpy() for t in tensors], **attrs), dtype)
        if array.shape != shape:
            raise PassError(f"the fold of {op} gave the shape {array.shape}, not {shape}")
        return Strided(array)

    if prod(shape) <= _SMALL:
        return build.constant(Strided(compute().numpy()))
    return build.constant(compute() if op.view else computed(shape, dtype, compute, tensors))


class FoldingBuilder(Builder):
    """Folds as it builds, for sources that compute their shapes and axes in the graph."""

    def emit(
        self, op: Op, operands: Sequence[Operand], attrs: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        results = super().emit(op, operands, attrs)
        node = results[0].producer
        if all(value.op is ops.Constant or value.op is Sizes for value in node.inputs):
            folded = fold_constants.apply(node, self) or fold_sizes.apply(node, self)
            if folded is not None:
                return (folded,) if isinstance(folded, Value) else tuple(folded)
        return results


register_rules(
    "fold",
    "Compute whatever depends on constants and sizes alone.",
    fold_constants,
    fold_sizes,
    decided_choice,
    *fold_repeats.RULES,
)
