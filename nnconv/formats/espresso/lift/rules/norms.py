"""Normalisation layers."""

from __future__ import annotations

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.espresso.lift.registry import (
    EspressoLayer,
    as_images,
    espresso_layer,
    like_images,
)
from nnconv.ir import Value
from nnconv.ir.types import with_rank
from nnconv.ops import Builder


@espresso_layer("batchnorm", reads=("C", "training_momentum"))
def batchnorm(
    layer: EspressoLayer,
    build: Builder,
    x: Value,
    *,
    training: int = 0,
    training_instancenorm: int = 0,
    training_eps: float | None = None,
) -> Value:
    gamma, beta, mean, spread = np.ascontiguousarray(layer.weights["parameters"].numpy().T)
    images = as_images(build, x)
    if training and training_instancenorm and training_eps is not None:
        y = build.GroupNorm(images, gamma, beta, groups=len(gamma), epsilon=float(training_eps))
    elif training or training_instancenorm or training_eps:
        raise UnsupportedError("what these training keys do together is only a guess")
    elif not (spread > 0).all():
        raise ModelError("its stored deviations are not all positive")
    else:
        scale = gamma / spread  # the compiler stores sqrt(variance + epsilon)
        y = build.BatchNorm(images, scale, beta - mean * scale, axis=1)
    return like_images(build, y, x)


@espresso_layer("instancenorm_1d")
def layer_norm(layer: EspressoLayer, build: Builder, x: Value, *, eps: float) -> Value:
    return build.LayerNorm(x, layer.weights["wGamma"], layer.weights["wBeta"], epsilon=float(eps))


@espresso_layer("lrn", only={"k": 1})
def response_norm(
    layer: EspressoLayer, build: Builder, x: Value, *, alpha: float, beta: float, local_size: int
) -> Value:
    if local_size % 2 == 0:
        raise UnsupportedError("where its even window is centred is not known")
    attrs = {"size": local_size, "alpha": float(alpha), "beta": float(beta), "bias": 1.0}
    return like_images(build, build.LRN(as_images(build, x), **attrs), x)


@espresso_layer("l2_normalize", only={"normalization_mode": 0})
def l2_normalize(
    layer: EspressoLayer, build: Builder, x: Value, *, eps: float = 0.0, axis: int | None = None
) -> Value:
    long = [number for number in range(3) if with_rank(x.shape, 3)[-1 - number] != 1]
    if len(long) != 1 or axis not in (None, *long):
        raise UnsupportedError("its axes are known only where its input is a vector")
    squares = build.reduce("sum", build.Square(x), [x.rank - 1 - long[0]])
    return build.Div(x, build.Sqrt(build.Add(squares, float(eps))))
