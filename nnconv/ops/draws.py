"""Random numbers. Every node draws its own, afresh on each run."""

from __future__ import annotations

from nnconv.ir import FLOAT32, INT64, Shape, Trait, Type, Value
from nnconv.ops.define import op, require


@op(Trait.RANDOM)
def RandomNormal(*, shape: Shape) -> Type:
    """A float32 tensor of `shape`, drawn with mean 0 and deviation 1."""
    return Type(FLOAT32, shape)


@op(Trait.RANDOM)
def RandomUniform(*, shape: Shape) -> Type:
    """A float32 tensor of `shape`, drawn evenly between 0 and 1."""
    return Type(FLOAT32, shape)


@op(Trait.RANDOM)
def Multinomial(logits: Value, *, count: int) -> Type:
    """Draws `count` column numbers for each row of logits, as likely as its softmax says.

    logits is (rows, classes), and the result int64 (rows, count).
    """
    require(logits.rank == 2, "its input must be a matrix")
    require(count > 0, "it must draw at least one sample")
    return Type(INT64, (logits.shape[0], count))
