"""Makers for attention, normalisation, resizing and the other layers without a state."""

from tests.support.random_layers import maker

KERAS3_ACTIVATIONS = (
    *("celu", "glu", "hard_silu", "hard_tanh", "log_sigmoid", "soft_shrink", "sparse_plus"),
    *("sparse_sigmoid", "sparsemax", "squareplus", "tanh_shrink"),
)


def _switches(draw):
    return {"center": draw.chance(0.7), "scale": draw.chance(0.7)}


def _like(draw, x, same):
    return draw.one_of(*[other for other in draw.tensors if same(other.shape) == same(x.shape)])


def _calling(draw, layer, x, other, **options):
    """A model round a layer whose call takes more than one argument."""
    query, value = (draw.keras.Input(one.shape[1:]) for one in (x, other))
    return draw.keras.Model([query, value], layer(query, value, **options)), [x, other]


@maker(1, generations=(3,))
def rare_activation(draw, x):
    return draw.layers.Activation(draw.one_of(*KERAS3_ACTIVATIONS))


@maker(1)
def layer_norm(draw, x):
    axis = draw.one_of(-1, draw.axis(x), draw.axes(x))
    return draw.layers.LayerNormalization(axis, epsilon=0.05, **_switches(draw))


@maker(0.5, generations=(3,))
def rms_norm(draw, x):
    return draw.layers.RMSNormalization(draw.one_of(-1, draw.axes(x)), epsilon=0.05)


@maker(1)
def group_norm(draw, x):
    groups = draw.one_of(-1, 1, 2, 4)
    return draw.layers.GroupNormalization(groups, draw.axis(x), epsilon=0.05, **_switches(draw))


@maker(0.5)
def unit_norm(draw, x):
    axes = draw.axes(x)
    if any(x.shape[axis] == 1 for axis in axes):
        raise ValueError("the sign of a number near zero is not stable")
    return draw.layers.UnitNormalization(axes)


@maker(1, ranks=(3, 4))
def einsum_dense(draw, x):
    given = "bcd"[: len(x.shape) - 1]
    kept = draw.rng.sample(given, draw.rng.randrange(len(given)))
    kernel = [c for c in given if c not in kept or draw.chance(0.3)] + ["e"]
    output = [*kept, "e"]
    draw.rng.shuffle(kernel)
    draw.rng.shuffle(output)
    sizes = dict(zip(given, x.shape[1:])) | {"e": draw.width()}
    equation = f"a{given},{''.join(kernel)}->a{''.join(output)}"
    shape = [sizes[c] for c in output]
    return draw.layers.EinsumDense(equation, shape, bias_axes=draw.one_of(None, "e"))


@maker(0.7, ranks=(2, 3, 4))
def dot(draw, x):
    axis = draw.axis(x)
    return draw.layers.Dot(axis), [x, _like(draw, x, lambda shape: tuple(shape))]


@maker(1.5, ranks=(3, 4))
def multi_head_attention(draw, x):
    layer = draw.layers.MultiHeadAttention(
        draw.one_of(1, 2, 4),
        draw.width(),
        value_dim=draw.one_of(None, None, 3),
        use_bias=draw.chance(0.7),
        output_shape=draw.one_of(None, None, (5,)),
        attention_axes=draw.one_of(None, None, (1,)),
    )
    causal = len(x.shape) == 3 and draw.chance()
    return _calling(draw, layer, x, _like(draw, x, len), use_causal_mask=causal)


@maker(1, ranks=(3,))
def attention(draw, x):
    kind = draw.one_of(draw.layers.Attention, draw.layers.AdditiveAttention)
    return kind(use_scale=draw.chance()), [x, _like(draw, x, lambda shape: (len(shape), shape[-1]))]


@maker(1, ranks=(4,))
def resizing(draw, x):
    options = {"crop_to_aspect_ratio": draw.chance(0.3)}
    if draw.generation == 3:
        options |= {"antialias": draw.chance(0.3), "pad_to_aspect_ratio": draw.chance(0.3)}
    if None in x.shape[1:]:
        return draw.layers.Resizing(*draw.per_axis(x, 2, 12))
    method = draw.one_of("bilinear", "bilinear", "bicubic", "lanczos3")
    return draw.layers.Resizing(*draw.per_axis(x, 1, 12), method, **options)


@maker(0.5, ranks=(4,))
def center_crop(draw, x):
    if None in x.shape[1:]:
        raise ValueError("whether it crops or enlarges depends on the size")
    return draw.layers.CenterCrop(*draw.per_axis(x, 1, 9))


@maker(0.5)
def rescaling(draw, x):
    normalization = draw.layers.Normalization(None, 0.5, 2.0, invert=draw.chance())
    return draw.one_of(draw.layers.Rescaling(0.7, draw.one_of(0, -1)), normalization)


@maker(0.7, ranks=(3, 4, 5), generations=(3,))
def adaptive_pool(draw, x):
    if None in x.shape[1:] or min(x.shape[1:]) < 2:
        raise ValueError("it needs a fixed size, and TensorFlow crashes on a window past the end")
    kind = draw.of_rank(draw.one_of("AdaptiveAveragePooling{}D", "AdaptiveMaxPooling{}D"), x)
    return kind(draw.per_axis(x, 2, 3), data_format=draw.data_format())
