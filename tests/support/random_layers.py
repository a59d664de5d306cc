"""The layers that random Keras models are made of. To add one, write a maker.

A maker takes a `Draw` and a tensor, and returns a layer for that tensor, or (layer, inputs).
It need not be careful: a layer that Keras rejects, or cannot run, is thrown away.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

ACTIVATIONS = (
    *("relu", "relu6", "elu", "selu", "gelu", "swish", "mish", "sigmoid", "hard_sigmoid"),
    *("tanh", "softplus", "softsign", "softmax", "log_softmax", "leaky_relu", "linear"),
)
IMAGES = (3, 4, 5)


class Maker(NamedTuple):
    make: Callable
    weight: float
    ranks: tuple[int, ...]
    generations: tuple[int, ...]


MAKERS = []


def maker(weight=1.0, ranks=(2, 3, 4, 5), generations=(2, 3)):
    def register(make):
        MAKERS.append(Maker(make, weight, ranks, generations))
        return make

    return register


class Draw:
    """Random options, and the tensors that the model has so far."""

    def __init__(self, rng, keras, generation):
        self.rng, self.keras, self.layers, self.generation = rng, keras, keras.layers, generation
        self.tensors = []
        self.used_layers = []
        self._usual_format = self.one_of("channels_last", "channels_last", "channels_first")

    def one_of(self, *options):
        return self.rng.choice(options)

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def per_axis(self, x, low, high):
        return tuple(self.rng.randint(low, high) for _ in x.shape[2:])

    def axis(self, x):
        return self.rng.randrange(1, len(x.shape)) - self.one_of(0, len(x.shape))

    def axes(self, x):
        return sorted(self.rng.sample(range(1, len(x.shape)), self.rng.randrange(1, len(x.shape))))

    def width(self):
        """Multiples of 4, 8 and 16 take ncnn's packed code paths."""
        return self.one_of(1, 2, 3, 4, 5, 8, 12, 16)

    def data_format(self):
        if self.chance(0.9):
            return self._usual_format
        return self.one_of("channels_last", "channels_first")

    def of_rank(self, pattern, x):
        """The class such as Conv2D for "Conv{}D"."""
        return getattr(self.layers, pattern.format(len(x.shape) - 2))

    def partners(self, x, fits):
        """`x` among others whose shapes fit."""
        others = [other for other in self.tensors if fits(other.shape)]
        parts = [x, *self.rng.choices(others or [x], k=self.one_of(1, 1, 2))]
        self.rng.shuffle(parts)
        return parts

    def weighted_options(self):
        activation = self.one_of(None, None, "relu", self.one_of(*ACTIVATIONS))
        return {"activation": activation, "use_bias": self.chance(0.7)}

    def window_options(self, x, paddings=("valid", "same", "same")):
        steps = self.one_of("strides", "strides", "dilation_rate")
        return {
            "kernel_size": self.per_axis(x, 1, 4),
            steps: self.per_axis(x, 1, self.one_of(1, 2, 3)),
            "padding": self.one_of(*paddings),
            "data_format": self.data_format(),
            **self.weighted_options(),
        }


@maker(4, IMAGES)
def conv(draw, x):
    options = draw.window_options(x, ("valid", "same", "causal" if len(x.shape) == 3 else "same"))
    groups = draw.one_of(2, 4) if draw.chance(0.1) else 1
    return draw.of_rank("Conv{}D", x)(draw.width() * groups, groups=groups, **options)


@maker(2, (3, 4))
def depthwise_conv(draw, x):
    options = draw.window_options(x) | {"depth_multiplier": draw.one_of(1, 1, 2, 3)}
    if "strides" in options:  # TensorFlow has no unequal ones
        options["strides"] = options["strides"][0]
    if draw.chance():
        return draw.of_rank("DepthwiseConv{}D", x)(**options)
    return draw.of_rank("SeparableConv{}D", x)(draw.width(), **options)


@maker(2, IMAGES)
def conv_transpose(draw, x):
    options = draw.window_options(x)
    if "strides" in options and draw.chance(0.3):
        options["output_padding"] = [draw.rng.randrange(step) for step in options["strides"]]
    return draw.of_rank("Conv{}DTranspose", x)(draw.width(), **options)


@maker(3, IMAGES)
def pool(draw, x):
    return draw.of_rank(draw.one_of("MaxPooling{}D", "AveragePooling{}D"), x)(
        draw.per_axis(x, 1, 3),
        draw.one_of(None, draw.per_axis(x, 1, 3)),
        draw.one_of("valid", "same"),
        data_format=draw.data_format(),
    )


@maker(1, IMAGES)
def global_pool(draw, x):
    kind = draw.of_rank(draw.one_of("GlobalMaxPooling{}D", "GlobalAveragePooling{}D"), x)
    return kind(data_format=draw.data_format(), keepdims=draw.chance())


@maker(3, IMAGES)
def pad_or_crop(draw, x):
    kind = draw.of_rank(draw.one_of("ZeroPadding{}D", "ZeroPadding{}D", "Cropping{}D"), x)
    margins = tuple(zip(draw.per_axis(x, 0, 2), draw.per_axis(x, 0, 2)))
    return kind(margins[0]) if len(margins) == 1 else kind(margins, data_format=draw.data_format())


@maker(1.5, IMAGES)
def upsampling(draw, x):
    size = draw.per_axis(x, 1, 3)
    if len(size) == 1:
        return draw.layers.UpSampling1D(size[0])
    if len(size) == 3:
        return draw.layers.UpSampling3D(size, data_format=draw.data_format())
    mode = draw.one_of("nearest", "bilinear", "nearest", "bilinear", "bicubic", "lanczos3")
    return draw.layers.UpSampling2D(size, data_format=draw.data_format(), interpolation=mode)


@maker(2)
def dense(draw, x):
    return draw.layers.Dense(draw.width(), **draw.weighted_options())


@maker(3)
def batch_norm(draw, x):
    axis = draw.one_of(-1, -1, 1, draw.axis(x), draw.axes(x) if draw.generation == 2 else -1)
    return draw.layers.BatchNormalization(
        axis, epsilon=draw.one_of(1e-3, 0.1), center=draw.chance(0.8), scale=draw.chance(0.8)
    )


@maker(2)
def activation(draw, x):
    return draw.layers.Activation(draw.one_of(*ACTIVATIONS))


@maker(2)
def rectifier(draw, x):
    if draw.chance(0.3):
        return draw.one_of(draw.layers.LeakyReLU, draw.layers.ELU)(draw.one_of(0.1, 1.5))
    return draw.layers.ReLU(draw.one_of(None, 0.8, 6), draw.one_of(0, 0, 0.2))


@maker()
def prelu(draw, x):
    rank = len(x.shape)
    shared = draw.one_of(None, draw.axes(x), [*range(1, rank - 1)], [*range(2, rank)])
    return draw.layers.PReLU(shared_axes=shared or None)


@maker()
def softmax(draw, x):
    return draw.layers.Softmax(draw.one_of(draw.axis(x), draw.axis(x), draw.axes(x)))


@maker(0.5)
def dropout(draw, x):
    return draw.layers.Dropout(0.3)


@maker(0.7)
def flatten(draw, x):
    return draw.layers.Flatten(data_format=draw.data_format())


@maker(1.5)
def reshape(draw, x):
    left, shape = prod(size or 1 for size in x.shape[1:]), []
    for _ in range(draw.rng.randint(0, 3)):
        shape.append(draw.one_of(*[n for n in range(1, 17) if left % n == 0]))
        left //= shape[-1]
    is_inferred = None in tuple(x.shape[1:]) or draw.chance(0.3)
    shape.insert(draw.rng.randint(0, len(shape)), -1 if is_inferred else left)
    return draw.layers.Reshape(shape)


@maker(1.5, IMAGES)
def permute(draw, x):
    return draw.layers.Permute(draw.rng.sample(range(1, len(x.shape)), len(x.shape) - 1))


@maker(4)
def merge(draw, x):
    def broadcasts(shape):
        return all(a == b or 1 in (a, b) for a, b in zip(shape[:0:-1], x.shape[:0:-1]))

    kind = draw.one_of("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
    return getattr(draw.layers, kind)(), draw.partners(x, broadcasts)


@maker(3)
def concatenate(draw, x):
    axis = draw.axis(x)

    def without_axis(shape):
        return [size for i, size in enumerate(shape) if i != axis % len(x.shape)], len(shape)

    parts = draw.partners(x, lambda shape: without_axis(shape) == without_axis(x.shape))
    return draw.layers.Concatenate(axis), parts


@maker(0.7)
def shared(draw, x):
    weighted = [layer for layer in draw.used_layers if layer.weights]
    return draw.one_of(*weighted) if weighted else dense(draw, x)


@maker(0.7)
def nested(draw, x):
    inner = draw.keras.Input(x.shape[1:])
    y = batch_norm(draw, inner)(dense(draw, inner)(inner))
    model = draw.keras.Model(inner, y)
    model.trainable = draw.chance()
    return model
