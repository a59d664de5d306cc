"""Einstein summation, as matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnconv.ir import FLOAT32, Size, Value
from nnconv.ir.types import broadcast, same_size
from nnconv.ops.builder import Builder
from nnconv.ops.define import require
from nnconv.sizes import fixed, is_static, product

__all__ = ["einsum", "einsum_labels"]

Labels = list[str]


class _Term(NamedTuple):
    value: Value
    labels: Labels

    def sizes(self, labels: Labels) -> list[Size]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, build: Builder, labels: Labels) -> Value:
        return build.transpose(self.value, map(self.labels.index, labels))

    def grouped(self, build: Builder, outer: Labels, *groups: Labels) -> Value:
        """The axes `outer`, and then one axis for each group."""
        x = self.ordered(build, [*outer, *[label for group in groups for label in group]])
        return build.reshape(x, [*self.sizes(outer), *[product(self.sizes(g)) for g in groups]])


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """A label for each axis of the operands and the result. An ellipsis becomes ".1", ".0"."""
    left, arrow, right = "".join(equation.split()).partition("->")
    texts = left.split(",")
    require(len(texts) == len(ranks), f"{equation!r} does not have {len(ranks)} operands")

    def labelled(text: str, hidden: int) -> Labels:
        head, dots, tail = text.partition("...")
        require(all(map(str.isalpha, head + tail)), f"{equation!r} is not an equation")
        return [*head, *[f".{i}" for i in reversed(range(hidden if dots else 0))], *tail]

    widths = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks)]
    inputs = list(map(labelled, texts, widths))
    require(list(map(len, inputs)) == list(ranks), f"{equation!r} does not fit its operands")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = labelled(right, max(widths))
    known = {label for labels in inputs for label in labels}
    require(len(known & {*output}) == len(output), f"{equation!r} has an impossible result")
    return inputs, output


def einsum(build: Builder, equation: str, *operands: Value) -> Value:
    """As NumPy's. Operands are contracted from left to right."""
    inputs, output = einsum_labels(equation, [x.rank for x in operands])
    first, *others = (_diagonals(build, _Term(*pair)) for pair in zip(operands, inputs))
    for index, other in enumerate(others, 2):
        needed = {*output, *[label for labels in inputs[index:] for label in labels]}
        first = _contract(build, first, other, needed, output)
    return _summed(build, first, set(output)).ordered(build, output)


def _diagonals(build: Builder, term: _Term) -> _Term:
    """Take the diagonal wherever a label repeats."""
    x, labels = term
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(twice)
        second = labels.index(twice, first + 1)
        size = same_size(x.shape[first], x.shape[second], f"the sizes of {twice!r}")
        rest = [axis for axis in range(x.rank) if axis not in (first, second)]
        flat = build.transpose(x, [*rest, first, second])
        flat = build.reshape(flat, [*flat.shape[:-2], size * size])
        x = build.slice(flat, -1, 0, size * size, fixed(size, "the length of a diagonal") + 1)
        labels = [*[labels[axis] for axis in rest], twice]
    return _Term(x, labels)


def _summed(build: Builder, term: _Term, needed: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    sized = [axis for axis in axes if term.value.shape[axis] != 1]
    x = build.squeeze(build.reduce("sum", term.value, sized), axes)
    return _Term(x, [label for label in term.labels if label in needed])


def _contract(build: Builder, a: _Term, b: _Term, needed: set[str], output: Labels) -> _Term:
    # A sum over an axis that one side only repeats is a sum over the other side alone.
    shared = {
        c for c in a.labels if c in b.labels and (a.sizes([c]) == [1]) == (b.sizes([c]) == [1])
    }
    a, b = (_summed(build, term, needed | shared) for term in (a, b))
    if a.value.const is not None and b.value.const is None:
        a, b = b, a
    inner = [label for label in a.labels if label not in needed]
    outer = [label for label in a.labels if label in needed and label in b.labels]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    for label, one, other in zip(inner, a.sizes(inner), b.sizes(inner)):
        same_size(one, other, f"the sizes of {label!r}")

    if not inner:
        labels = outer + rows + columns
        labels = [c for c in output if c in labels] + [c for c in labels if c not in output]
        left, right = (
            term.grouped(build, [], *[[c] * (c in term.labels) for c in labels]) for term in (a, b)
        )
        return _Term(build.Mul(left, right), labels)
    if not outer and b.value.const is not None and b.value.dtype == FLOAT32:
        columns.sort(key=lambda label: output.index(label) if label in output else len(output))
        weight = b.grouped(build, [], columns, inner)
        assert is_static(weight.shape)
        y = build.Dense(a.grouped(build, rows, inner), weight, np.zeros(weight.shape[0], FLOAT32))
    else:
        y = build.MatMul(
            a.grouped(build, outer, rows, inner), b.grouped(build, outer, inner, columns)
        )
    batch = broadcast([tuple(a.sizes(outer)), tuple(b.sizes(outer))])
    y = build.reshape(y, [*batch, *a.sizes(rows), *b.sizes(columns)])
    return _Term(y, outer + rows + columns)
