"""Convolutions, pools and the other layers that work on images."""

import pytest

from tests.support.keras_models import chain, check

FIRST = {"data_format": "channels_first"}
SHAPES = {"1": (11, 4), "2": (11, 8, 4), "3": (7, 6, 8, 4)}
FREE_SIZES = [(12, 12, 6), (13, 11, 7), (14, 16, 8), (11, 15, 9), (17, 10, 10)]


def both_paddings(kind, *arguments, **options):
    return [(kind, arguments, options | {"padding": padding}) for padding in ("valid", "same")]


def one(kind, *arguments, **options):
    return kind, arguments, options


LAYERS = [
    *both_paddings("Conv2D", 5, (2, 3), strides=(3, 2), activation="relu"),
    *both_paddings("Conv2D", 8, (4, 2), dilation_rate=(2, 3), use_bias=False),
    *both_paddings("Conv2D", 3, (1, 3), strides=2),
    *both_paddings("Conv2D", 3, (2, 5), strides=(3, 4)),
    one("Conv2D", 6, (3, 2), groups=2),
    one("Conv2D", 3, (3, 2), strides=(2, 1), padding="same", activation="softmax", **FIRST),
    *both_paddings("Conv1D", 5, 4, strides=3),
    one("Conv1D", 5, 3, dilation_rate=2, padding="causal"),
    one("Conv1D", 6, 3, groups=2, padding="same", **FIRST),
    *both_paddings("Conv3D", 3, (2, 3, 4), strides=(3, 1, 2)),
    one("Conv3D", 4, (3, 1, 2), dilation_rate=(2, 1, 3), padding="same"),
    *both_paddings("DepthwiseConv2D", (2, 3), strides=2, depth_multiplier=3, activation="tanh"),
    one("DepthwiseConv2D", (1, 4), strides=3, padding="same"),
    one("DepthwiseConv2D", (3, 2), dilation_rate=(2, 3), padding="same", use_bias=False),
    one("DepthwiseConv2D", 3, depth_multiplier=2, **FIRST),
    one("DepthwiseConv1D", 3, strides=2, depth_multiplier=2, padding="same"),
    *both_paddings("SeparableConv2D", 5, (3, 2), strides=2, depth_multiplier=2, activation="elu"),
    one("SeparableConv2D", 5, (2, 3), dilation_rate=(3, 2), use_bias=False, **FIRST),
    one("SeparableConv1D", 5, 3, dilation_rate=2, depth_multiplier=2, padding="causal"),
    *both_paddings("Conv2DTranspose", 3, (3, 4), strides=(2, 3), activation="relu"),
    *both_paddings("Conv2DTranspose", 3, (1, 2), strides=(2, 4)),
    *both_paddings("Conv2DTranspose", 3, (3, 4), strides=(2, 3), output_padding=(1, 2)),
    *both_paddings("Conv2DTranspose", 3, (4, 3), strides=(3, 2), output_padding=(1, 0)),
    *both_paddings("Conv2DTranspose", 3, (3, 2), dilation_rate=2),
    one("Conv2DTranspose", 3, (2, 3), strides=2, use_bias=False, **FIRST),
    *both_paddings("Conv1DTranspose", 3, 5, strides=2),
    *both_paddings("Conv3DTranspose", 3, (3, 1, 4), strides=(2, 2, 1)),
    *[
        case
        for kind in ("MaxPooling", "AveragePooling")
        for case in (
            *both_paddings(f"{kind}1D", 3, 2),
            *both_paddings(f"{kind}2D", (3, 2)),
            *both_paddings(f"{kind}2D", (3, 4), (2, 1)),
            *both_paddings(f"{kind}2D", (1, 3), (3, 2)),
            *both_paddings(f"{kind}3D", (2, 3, 1), (1, 2, 2)),
            one(f"{kind}2D", (2, 3), padding="same", **FIRST),
            *[one(f"Global{kind}{rank}D", keepdims=rank == 2) for rank in (1, 2, 3)],
            one(f"Global{kind}2D", **FIRST),
            one(f"Global{kind}1D", keepdims=True, **FIRST),
        )
    ],
    *[
        case
        for kind in ("ZeroPadding", "Cropping")
        for case in (
            one(f"{kind}1D", (1, 2)),
            one(f"{kind}2D", ((1, 2), (0, 3))),
            one(f"{kind}2D", ((2, 0), (1, 2)), **FIRST),
            one(f"{kind}3D", ((1, 0), (0, 2), (3, 1))),
        )
    ],
    one("UpSampling1D", 3),
    one("UpSampling2D", (2, 3)),
    one("UpSampling2D", (7, 1), **FIRST),
    one("UpSampling2D", (3, 2), interpolation="bilinear"),
    one("UpSampling3D", (2, 1, 3)),
]


def model_of(keras, kind, arguments, options, is_free):
    *space, channels = SHAPES[kind[kind.rindex("D") - 1]]
    space = [None] * len(space) if is_free else space
    shape = [channels, *space] if "data_format" in options else [*space, channels]
    return chain(keras, shape, getattr(keras.layers, kind)(*arguments, **options))


@pytest.mark.parametrize(("kind", "arguments", "options"), LAYERS, ids=str)
def test_fixed_sizes(keras2, kind, arguments, options):
    check(model_of(keras2, kind, arguments, options, is_free=False))


@pytest.mark.parametrize(("kind", "arguments", "options"), LAYERS, ids=str)
def test_free_sizes_stay_free(keras2, kind, arguments, options):
    check(model_of(keras2, kind, arguments, options, is_free=True), sizes=FREE_SIZES)


@pytest.mark.parametrize(
    "mode", ["area", "bicubic", "gaussian", "lanczos3", "lanczos5", "mitchellcubic"]
)
def test_interpolations(keras2, mode):
    check(chain(keras2, (7, 5, 3), keras2.layers.UpSampling2D((2, 3), interpolation=mode)))


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 5, 4), (3, 1, 4)], ids=str)
def test_bilinear_from_one_cell(keras2, shape):
    layer = keras2.layers.UpSampling2D((2, 3), interpolation="bilinear")
    check(chain(keras2, shape, layer))


def test_padding_before_a_max_pool_counts_as_zero(keras2):
    layers = keras2.layers
    check(chain(keras2, (7, 6, 4), layers.ZeroPadding2D(2), layers.MaxPooling2D(3, 2)))


def test_convolution_over_more_batch_axes(keras2):
    check(chain(keras2, (3, 7, 6, 4), keras2.layers.Conv2D(5, (2, 3))))


@pytest.mark.parametrize("kind", ["MaxPooling2D", "AveragePooling2D", "Conv2D"])
def test_same_window_smaller_than_its_stride_on_one_free_axis(keras2, kind):
    filters = [3] if kind == "Conv2D" else []
    layer = getattr(keras2.layers, kind)(*filters, (2, 4), strides=(5, 6), padding="same")
    check(chain(keras2, (9, None, 4), layer), sizes=[(size,) for size in range(1, 14)])


@pytest.mark.parametrize("size", [(3, 1, 1), (1, 3, 1), (1, 1, 3)], ids=str)
def test_upsampling_a_volume_of_one_channel(keras2, size):
    check(chain(keras2, (1, 5, 3, 4), keras2.layers.UpSampling3D(size, **FIRST)))
