"""Functions used as layers. Each expression is one output of a model with the inputs x and y."""

from importlib import import_module

import numpy as np
import pytest
import tensorflow as tf

import nnconv
from tests.support import random_functions, random_keras
from tests.support.keras_models import check, keras2, keras3

SHAPE = (6, 8, 4)
NAMES = {
    "tf": tf,
    "np": np,
    "v1": tf.compat.v1,
    "w": np.random.default_rng(0).normal(size=(3, 3, 4, 2)).astype(np.float32),
}


def each(pattern, names):
    return [pattern.format(name) for name in names.split()]


OPERATORS = {
    "operators": [
        *each("x {} y", "+ - * / // % > < >= <="),
        *(
            "2.5 - x",
            "1 / (x * x + 1)",
            "-x",
            "abs(x)",
            "x ** 2",
            "x ** 5",
            "abs(x) ** 1.5",
            "2.0 ** x",
        ),
        *("(x > 0) & (y > 0)", "(x > 0) | ~(y > 0)", "(x > 0) ^ (y > 0)", "x @ w[0, 0]"),
    ],
    "slices": each(
        "x[{}]",
        ":,1 ...,-1 :,None,2 :,::-1 :,5:1:-2,1::3 ...,1:-1,None,0 :,-100:100,2:,:3 :,-2,...,::2",
    ),
}
TENSORFLOW = OPERATORS | {
    "math": [
        *each(
            "tf.math.{}(x)",
            "sin cos atan sinh cosh asinh expm1 erf erfc sign floor ceil round square",
        ),
        *each(
            "tf.math.{}(x)",
            "log_sigmoid softplus is_finite",
        ),
        *each("tf.math.{}(abs(x) + 1.1)", "log log1p sqrt rsqrt acosh reciprocal"),
        *each("tf.math.{}(tf.sin(x) * 0.9)", "asin acos atanh tan"),
        *each("tf.math.{}(x * 1e-5) * 1e5", "log1p expm1 sinh asinh atanh"),
        *each("tf.math.{}(x, y)", "atan2 squared_difference maximum not_equal"),
        *(
            "tf.math.divide_no_nan(x, tf.nn.relu(y))",
            "tf.pow(tf.round(x), tf.round(abs(y)))",
            "tf.exp(tf.math.log(tf.nn.relu(x)))",
        ),
        *(
            "tf.clip_by_value(x, -1, 0.5)",
            "tf.clip_by_value(x, -abs(y), abs(y))",
            "tf.add_n([x, y, x])",
        ),
        *(
            "tf.cast(x * 99, tf.int32) // 41",
            "tf.round(x * 99) % -7",
            "tf.cast(abs(x) * 9, tf.uint8) - 20",
            "tf.reduce_mean(tf.cast(x * 9, tf.int32), 1)",
            "tf.cast(tf.cast(x * 300, tf.int32), tf.uint8)",
            "tf.cast(tf.round(x), tf.bool)",
        ),
    ],
    "where": [
        *(
            "tf.where(x > 0, tf.sqrt(x), y)",
            "tf.where(x > 0, tf.math.log(x), 0.0)",
            "tf.nn.softmax(tf.where(x > -2, y, -1e30))",
        ),
        *(
            "tf.exp(tf.where(x > 0, y, -np.inf))",
            "tf.where(x[..., :1] > 0, 1.0, y)",
            "tf.where(tf.math.is_nan(tf.sqrt(x)), y, tf.sqrt(x))",
        ),
    ],
    "reductions": [
        *each(
            "tf.math.reduce_{}(x, [1, -1])",
            "sum mean max min std variance logsumexp euclidean_norm",
        ),
        *each("tf.reduce_{}(x > 0, -1, keepdims=True)", "any all"),
        *(
            "tf.argmax(x, -1)",
            "tf.argmin(tf.round(x), axis=1)",
            "tf.norm(x, axis=-1)",
            "tf.norm(x, 1, 2)",
            "tf.math.count_nonzero(x > 0, 1)",
        ),
        *(
            "tf.cumsum(x, 2, exclusive=True, reverse=True)",
            "tf.math.l2_normalize(x, -1)",
            "tf.nn.moments(x, [1, 2])[1]",
        ),
        *("tf.matmul(x, y, transpose_b=True)", "tf.tensordot(x, w[0], [[3], [1]])"),
    ],
    "shapes": [
        *(
            "tf.reshape(x, [tf.shape(x)[0], -1, 8])",
            "tf.transpose(x, [0, 3, 1, 2])",
            "tf.squeeze(tf.expand_dims(x, 2), [2])",
        ),
        *(
            "tf.concat([x, y], 2)",
            "tf.stack([x[:, 0], y[:, 1]], -1)",
            "tf.unstack(x, axis=3)[2]",
            "tf.split(x, [1, -1, 2], 1)[1]",
        ),
        *(
            "tf.tile(x, [1, 2, 1, 3])",
            "tf.repeat(x, [1, 0, 2, 1], -1)",
            "tf.roll(x, [1, -3], [1, 2])",
            "tf.reverse(x, [3])",
        ),
        *each(
            "tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 1]], {})",
            "'REFLECT' 'SYMMETRIC' constant_values=2",
        ),
        *(
            "tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2])",
            "tf.gather(x, [2, 0, 0], axis=3)",
            "tf.strided_slice(x, [0, 4], [0, 0], [1, -1], 1, 1)",
        ),
        *(
            "tf.one_hot(tf.argmax(x, -1), 3)",
            "tf.one_hot(tf.argmax(x, -1), 4, 5.0, -1.0, 1)",
            "tf.ones_like(x) + tf.zeros_like(y)",
            "tf.linalg.band_part(x, 1, -1)",
        ),
    ],
    "networks": [
        *each(
            "tf.nn.{}(x)", "relu relu6 elu selu gelu silu leaky_relu softsign softmax log_softmax"
        ),
        *(
            "tf.nn.depth_to_space(x, 2)",
            "tf.nn.space_to_depth(x, 2)",
            "tf.nn.bias_add(x, w[0, 0, :, 0])",
        ),
        *(
            "tf.nn.conv2d(x, w, [1, 2, 2, 1], 'SAME')",
            "tf.nn.depthwise_conv2d(x, w, [1, 1, 1, 1], 'VALID')",
        ),
        *(
            "tf.nn.max_pool2d(x, 3, 2, 'SAME')",
            "tf.nn.avg_pool(x, [2, 3], 1, 'SAME')",
            "tf.image.rgb_to_grayscale(x[..., :3])",
        ),
        *(
            "K.relu(x, 0.1, 2.0, 0.5)",
            "K.hard_sigmoid(x)",
            "K.sqrt(x)",
            "K.batch_dot(x[:, 0], y[:, 1], 2)",
            "K.std(x, 1)",
            "K.dot(x, tf.constant(w[0, 0]))",
        ),
    ],
    "resizes": [
        *each("tf.image.resize(x, (9, 5), '{}')", "bilinear nearest bicubic area lanczos3"),
        *each("tf.image.resize(x, (4, 3), '{}', antialias=True)", "bilinear bicubic gaussian"),
        *each("v1.image.resize_{}(x, (9, 13))", "bilinear nearest_neighbor bicubic"),
        *each(
            "v1.image.resize_{}(x, (9, 13), align_corners=True)",
            "bilinear nearest_neighbor bicubic",
        ),
        "tf.image.resize(x, (9, 9), preserve_aspect_ratio=True)",
    ],
}
KERAS = OPERATORS | {
    "math": [
        *each(
            "ops.{}(x)", "absolute arctan arcsinh cosh exp2 cbrt trunc negative stop_gradient isnan"
        ),
        *each("ops.{}(abs(x) + 1)", "log2 log10 rsqrt"),
        *each(
            "ops.{}(x, y)", "arctan2 logaddexp hypot minimum logical_and not_equal divide_no_nan"
        ),
        *(
            "ops.round(x, 1)",
            "ops.clip(x, -1, 2)",
            "ops.where(x > 0, 1, y)",
            "ops.cast(x, 'int32') / 2",
            "ops.nan_to_num(ops.sqrt(x), 3.0)",
        ),
    ],
    "reductions": [
        *each("ops.{}(x, axis=(1, 2), keepdims=True)", "sum mean amax min std var"),
        *each(
            "ops.{}(x, axis=-1)", "prod logsumexp argmax argmin cumsum norm average diff normalize"
        ),
        *(
            "ops.any(x > 1, -1)",
            "ops.moments(x, [1])[1]",
            "ops.normalize(x, 1, 3)",
            "ops.dot(x, w[0])",
        ),
        *("ops.tensordot(x, w[0, 0], 1)", "ops.einsum('bhwc,bhwd->bcd', x, y)"),
    ],
    "shapes": [
        *(
            "ops.reshape(x, (-1, 48, 4))",
            "ops.swapaxes(x, 1, -1)",
            "ops.moveaxis(x, [1, 2], [3, 1])",
            "ops.squeeze(ops.expand_dims(x, -1), -1)",
        ),
        *(
            "ops.concatenate([x, y], -1)",
            "ops.stack([x[:, 0], y[:, 0]], 1)",
            "ops.unstack(x, axis=1)[3]",
            "ops.split(x, [1, 5], 2)[1]",
        ),
        *(
            "ops.flip(x, 2)",
            "ops.take(x, np.array([3, -1, 0]), 2)",
            "ops.pad(x, ((0, 0), (1, 0), (0, 2), (0, 0)), constant_values=3)",
        ),
        *(
            "ops.one_hot(ops.argmax(x, -1), 4)",
            "ops.tril(x, 1)",
            "ops.triu(x)",
            "ops.full_like(x, 2) * ops.ones_like(y)",
            "ops.append(x, y, 1)",
        ),
    ],
    "networks": [
        *each("ops.{}(x)", "relu6 gelu celu silu hard_sigmoid hard_silu hard_tanh hard_shrink"),
        *each(
            "ops.{}(x)",
            "soft_shrink tanh_shrink sparse_plus squareplus glu leaky_relu log_softmax",
        ),
        *(
            "ops.softmax(x, (1, 2))",
            "ops.threshold(x, 0.5, -1)",
            "ops.rms_normalization(x)",
            "ops.layer_normalization(x, axis=2)",
        ),
        *(
            "ops.conv(x, w, 2, 'same')",
            "ops.depthwise_conv(x, w, dilation_rate=2)",
            "ops.max_pool(x, 2)",
            "ops.average_pool(x, 3, 2, 'same')",
        ),
        *(
            "ops.image.resize(x, (7, 11))",
            "ops.image.resize(x, (4, 4), crop_to_aspect_ratio=True)",
            "ops.image.resize(x, (3, 5), 'bicubic', True)",
            "ops.image.rgb_to_grayscale(x[..., 1:])",
        ),
        *each("ops.{}(x[:, :4], 2, 'channels_first')", "depth_to_space space_to_depth"),
        *each("ops.{}(x, 2)", "depth_to_space space_to_depth"),
    ],
}
FREE_SIZES = [
    *(
        "tf.image.resize(x, tf.shape(x)[1:3] * 2)",
        "tf.reshape(x, [-1, tf.shape(x)[1] * tf.shape(x)[2], 4])",
        "tf.ones_like(x)",
    ),
    *(
        "x / tf.cast(tf.shape(x)[1] // 2, 'float32')",
        "x[:, : tf.shape(x)[1] // 2, -3:]",
        "x[:, 1::2, 2:-1]",
        "tf.argmax(x, 2)",
        "tf.roll(x, 2, 1)",
    ),
    *(
        "tf.tile(x[:, :1], [1, tf.shape(x)[2], 1, 1])",
        "tf.broadcast_to(x[:, :1, :1], tf.shape(y))",
        "tf.where(x > 0, tf.sqrt(x), y)",
    ),
    *(
        "x * tf.cast(tf.range(tf.shape(x)[2]), 'float32')[:, None]",
        "tf.linalg.band_part(x[..., 0], -1, 0)",
        "tf.cumsum(x, 1)",
    ),
]


VOLUMES = [
    *each("tf.tile(x, [1, {}])", "1,2,1,1 1,2,1,2 2,2,1,1 1,2,2,2 2,1,2,1 2,2,2,2"),
    *each("tf.nn.{}(x)", "elu selu softplus gelu silu relu6 leaky_relu softmax sigmoid tanh"),
    *(
        "x > y",
        "tf.math.erf(x)",
        "tf.math.log(abs(x))",
        "x ** 5",
        "tf.cumsum(x, 2)",
        "tf.argmax(x, 2)",
        "K.hard_sigmoid(x)",
        "tf.where(x > 0, tf.sqrt(x), y)",
    ),
]


def model_of(keras, expressions, shape=SHAPE):
    x, y = keras.Input(shape), keras.Input(shape)
    names = NAMES | {"x": x, "y": y, "K": keras.backend, "ops": getattr(keras, "ops", None)}
    return keras.Model([x, y], [x - y, *[eval(text, names) for text in expressions]])


@pytest.mark.parametrize("group", TENSORFLOW)
def test_tensorflow_functions(group):
    check(model_of(keras2(), TENSORFLOW[group]))


def test_image_preparation():
    expressions = [
        *each("tf.image.{}", "per_image_standardization(x) grayscale_to_rgb(x[...,:1])"),
        *each("tf.image.{}", "central_crop(x,0.6) pad_to_bounding_box(x,1,2,9,10)"),
        "tf.image.convert_image_dtype(tf.cast(abs(x) * 9, 'uint8'), 'float32')",
        "tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], 'SAME')",
        "tf.image.extract_patches(x, [1, 2, 2, 1], [1, 2, 1, 1], [1, 2, 3, 1], 'VALID')",
        *each("tf.nn.{}", "lrn(x) local_response_normalization(x,1,2.0,0.1,0.75) crelu(x)"),
    ]
    check(model_of(keras2(), expressions))


def test_keras_image_preparation():
    expressions = [
        "ops.image.extract_patches(x, 2)",
        "ops.image.extract_patches(x, (3, 2), 1, 2, 'same')",
        "ops.image.resize(ops.cast(ops.abs(x) * 9, 'uint8'), (12, 16))",
        "ops.batch_normalization(x, w[0, 0, :, 0], w[0, 1, :, 0] ** 2, -1, w[1, 0, :, 0])",
        "ops.flipud(ops.transpose(x, (1, 0, 2, 3)))[1]",
    ]
    check(model_of(keras3(), expressions), suffix=".keras")


def model_of_raw_ops(expressions):
    """A TensorFlowOpLayer for each op of the traced graph, as TensorFlow 2.0 to 2.3 saved them."""
    keras = keras2()
    raw_op = import_module("tf_keras.src.engine.base_layer").TensorFlowOpLayer

    @tf.function(input_signature=[tf.TensorSpec((None, *SHAPE))] * 2, autograph=False)
    def traced(x, y):
        names = NAMES | {"x": x, "y": y, "K": keras.backend}
        return [x - y, *[eval(text, names) for text in expressions]]

    graph = traced.get_concrete_function().graph
    inputs = [keras.Input(SHAPE) for _ in graph.inputs]
    made = {tensor.name: x for tensor, x in zip(graph.inputs, inputs)}
    for op in graph.get_operations():
        operands = [made[tensor.name] for tensor in op.inputs]
        constants = {i: x.numpy() for i, x in enumerate(operands) if isinstance(x, tf.Tensor)}
        layer = raw_op(
            op.node_def.SerializeToString(),
            op.name.replace("/", "_"),
            constants={i: np.asarray(x) for i, x in constants.items()},
        )
        tensors = [x for i, x in enumerate(operands) if i not in constants]
        if op.type == "Const":
            made[op.outputs[0].name] = tf.constant(tf.get_static_value(op.outputs[0]))
        elif op.type != "Placeholder" and op.outputs:
            results = layer(tensors) if tensors else layer.call([])
            made |= {tensor.name: y for tensor, y in zip(op.outputs, tf.nest.flatten(results))}
    return keras.Model(inputs, [made[tensor.name] for tensor in graph.outputs])


@pytest.mark.parametrize("group", ["slices", "math"])
def test_raw_ops(group):
    check(model_of_raw_ops(TENSORFLOW[group]))


def test_volumes():
    """Their blobs have four axes."""
    check(model_of(keras2(), VOLUMES, (2, 3, 4, 5)))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("group", KERAS)
def test_keras_operations(group, suffix):
    check(model_of(keras3(), KERAS[group]), suffix=suffix)


@pytest.mark.parametrize("keras", [keras2, keras3])
@pytest.mark.parametrize("expression", ["x * 2.0", "x[:, :]", "cast(x, 'float32')"])
def test_masks_pass_only_where_keras_lets_them(keras, expression):
    keras = keras()
    ids = keras.Input((5,), dtype="int32")
    x = keras.layers.Embedding(5, 3, mask_zero=True)(ids)
    y = eval(expression, {"x": x, "cast": getattr(keras, "ops", tf).cast})
    model = keras.Model(ids, keras.layers.GlobalAveragePooling1D()(y))
    check(model, inputs=[np.array([[3, 1, 0, 2, 0]], np.int32)])


@pytest.mark.parametrize("generation", [2, 3])
def test_random_models(generation):
    for seed in range(6):
        random_keras.check_case(random_keras.random_case(seed, generation, random_functions.MAKERS))


def test_whole_quotients_are_not_cut_short():
    x = np.arange(-96, 96, dtype="f4").reshape(1, *SHAPE)
    expressions = ["tf.floor(x / 8.0)", "tf.math.ceil(x / 3.0)", "tf.cast(x / 49.0, 'int32')"]
    check(model_of(keras2(), expressions), inputs=[x, x])


def test_free_sizes():
    check(model_of(keras2(), FREE_SIZES, (None, None, 4)), sizes=[(5, 7), (8, 4)])


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("tf.sort(x)", "tf.sort is not supported"),
        ("tf.norm(x, 2, [1, 2])", "matrix norm"),
        ("tf.gather(x, tf.argmax(y[:, 0, 0], 1), batch_dims=1)", "batch_dims"),
    ],
)
def test_refusals(expression, reason):
    with pytest.raises(nnconv.UnsupportedError, match=reason):
        check(model_of(keras2(), [expression]))
