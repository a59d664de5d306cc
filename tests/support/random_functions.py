"""Makers for random Keras models that apply functions: TensorFlow's in Keras 2, else keras.ops."""

import numpy as np

from tests.support import random_layers

MAKERS = []
"""Apart from the layers' makers, so that importing this does not change what a seed builds."""


def maker(weight=1.0, ranks=(2, 3, 4, 5)):
    return lambda make: MAKERS.append(random_layers.Maker(make, weight, ranks, (2, 3)))


class Function:
    """Passes for a layer."""

    weights = ()

    def __init__(self, apply):
        self.apply = apply

    def __call__(self, inputs):
        try:
            y = self.apply(inputs)
        except (NotImplementedError, ZeroDivisionError) as error:
            raise ValueError(error) from error
        if not 2 <= len(y.shape) <= 5:
            raise ValueError("no maker takes this rank")
        return y


def _named(draw, names):
    """One of some "tensorflow_name:keras_name" pairs."""
    import tensorflow as tf

    pair = draw.one_of(*names.split()).split(":")
    if draw.generation == 3:
        return getattr(draw.keras.ops, pair[-1])
    return next(getattr(m, pair[0]) for m in (tf, tf.math, tf.nn) if hasattr(m, pair[0]))


@maker()
def unary_function(draw, x):
    return Function(
        _named(
            draw,
            "abs negative sin cos atan:arctan asinh:arcsinh erf tanh softplus relu6 log_sigmoid",
        )
    )


@maker()
def binary_function(draw, x):
    apply = _named(draw, "add subtract multiply maximum minimum")
    if draw.chance():
        return Function(lambda pair: apply(*pair)), draw.partners(
            x, lambda shape: shape == x.shape
        )[:2]
    sizes = [size if size and draw.chance() else 1 for size in x.shape[draw.axis(x) :]]
    other = np.random.default_rng(draw.rng.randrange(99)).normal(size=sizes).astype(np.float32)
    return Function(lambda x: apply(x, other))


@maker()
def selection(draw, x):
    where, sqrt, bound = _named(draw, "where"), _named(draw, "sqrt"), draw.one_of(0.25, 1.0)
    return Function(lambda x: where(x > bound, sqrt(x) * bound**0.5, x))


@maker(ranks=(3, 4, 5))
def reduction(draw, x):
    apply = _named(
        draw,
        "reduce_mean:mean reduce_max:max reduce_min:min reduce_sum:sum "
        "reduce_variance:var reduce_logsumexp:logsumexp",
    )
    axes, keep = draw.axes(x), draw.chance()
    return Function(lambda x: apply(x, axis=axes, keepdims=keep))


@maker(2)
def slicing(draw, x):
    def item(size):
        if draw.chance(0.15) and len(x.shape) > 3:
            return draw.one_of(0, -1)
        bounds = [draw.one_of(None, None, None, 0, 1, 2, -1, -2, 5, -5) for _ in range(2)]
        return slice(*bounds, draw.one_of(None, None, 2, 3, -1 if size else 1, -2 if size else 1))

    key = [slice(None), *map(item, x.shape[1:])]
    if draw.chance(0.3):
        key[: draw.rng.randrange(1, len(key))] = [...]
    if draw.chance(0.2) and len(x.shape) < 5:
        key.insert(draw.rng.randrange(1, len(key) + 1), None)
    return Function(lambda x: x[tuple(key)])


@maker(2)
def along_an_axis(draw, x):
    axis, count = draw.axis(x), draw.one_of(1, 2, 3)
    roll, repeat, cumsum, softmax, split = (
        _named(draw, name) for name in ("roll", "repeat", "cumsum", "softmax", "split")
    )
    return Function(
        draw.one_of(
            lambda x: roll(x, count, axis),
            lambda x: repeat(x, count, axis),
            lambda x: cumsum(x, axis),
            lambda x: softmax(x, axis),
            lambda x: split(x, 2, axis)[1] if x.shape[axis] else x * 2.0,
        )
    )


@maker()
def rearrangement(draw, x):
    tile, transpose, pad = (_named(draw, name) for name in ("tile", "transpose", "pad"))
    inner = range(1, len(x.shape))
    repeats, order = (
        [1, *[draw.one_of(1, 1, 2) for _ in inner]],
        [0, *draw.rng.sample(inner, len(inner))],
    )
    widths = [[0, 0], *[[draw.one_of(0, 0, 1, 2), draw.one_of(0, 0, 1)] for _ in inner]]
    mode = draw.one_of("constant", "reflect", "symmetric")
    return Function(
        draw.one_of(
            lambda x: tile(x, repeats),
            lambda x: transpose(x, order),
            lambda x: pad(x, widths, mode),
        )
    )
