"""Random Keras sequence models: ids or masked vectors, recurrent layers and their wrappers.

For a long run: python -m tests.support.random_all --sequences --count 300 --generation 3
These have their own generator, since masks show only on inputs that have padding in them.
"""

import random

import numpy as np

import nnconv
from tests.support import keras_models
from tests.support.random_keras import random_options
from tests.support.random_layers import Draw

_ACTIVATIONS = ("relu", "sigmoid", "hard_sigmoid", "softsign", "elu", "linear", "softmax")
_GATES = ("hard_sigmoid", "hard_sigmoid", "softsign", "tanh")
_VOCABULARY = 7


def _cell_options(draw, kind):
    options = {"use_bias": draw.chance(0.8), "dropout": draw.one_of(0.0, 0.0, 0.2)}
    if draw.chance(0.2):
        options["activation"] = draw.one_of(*_ACTIVATIONS)
    if kind != "SimpleRNN" and draw.chance(0.2):
        options["recurrent_activation"] = draw.one_of(*_GATES)
    if kind == "GRU":
        options["reset_after"] = draw.chance(0.75)
    if kind in ("GRU", "LSTM"):
        options["implementation"] = draw.one_of(1, 2)
    return options


def _recurrent(draw, units, **loop):
    """A layer, and how many states it takes from a flat list (0 if it takes none)."""
    kinds = [draw.one_of("SimpleRNN", "GRU", "LSTM") for _ in range(draw.one_of(1, 1, 1, 1, 2))]
    count = 1 + (kinds[0] == "LSTM")
    if len(kinds) == 1 and draw.chance(0.8):
        return getattr(draw.layers, kinds[0])(units, **_cell_options(draw, kinds[0]), **loop), count
    cells = [
        getattr(draw.layers, f"{kind}Cell")(units, **_cell_options(draw, kind)) for kind in kinds
    ]
    if len(cells) == 1:
        return draw.layers.RNN(cells[0], **loop), count
    return draw.layers.RNN(cells, **loop | {"return_state": False}), 0


def recurrent(draw, x, whole):
    units, backwards = draw.width(), draw.chance(0.25)
    loop = {"return_sequences": whole, "return_state": draw.chance(0.3)}
    loop["zero_output_for_mask"] = draw.chance(0.3)
    layer, count = _recurrent(draw, units, go_backwards=backwards, **loop)
    if count and draw.chance(0.45):
        other = None
        if draw.chance(0.3) or (backwards and draw.generation == 3):
            while (made := _recurrent(draw, units, go_backwards=not backwards, **loop))[1] != count:
                pass
            other = made[0]
        mode = draw.one_of("concat", "concat", "sum", "mul", "ave", None)
        layer, count = draw.layers.Bidirectional(layer, mode, backward_layer=other), 2 * count
    if count and draw.chance(0.25):
        states = [draw.keras.Input((units,), batch_size=x.shape[0]) for _ in range(count)]
        draw.tensors += states
        return layer(x, initial_state=states)
    return layer(x)


def conv_lstm(draw, x, whole):
    rank = len(x.shape) - 3
    stride = draw.one_of(1, 1, 2)
    options = _cell_options(draw, "ConvLSTM") | {
        "strides": stride,
        "dilation_rate": draw.one_of(1, 1, 2) if stride == 1 and rank < 3 else 1,
        "padding": "same" if min(x.shape[2:]) < 5 else draw.one_of("same", "valid"),
        "go_backwards": draw.chance(0.3),
        "return_state": draw.chance(0.3),
    }
    window = [draw.one_of(1, 2, 3) for _ in range(rank)]
    kind = getattr(draw.layers, f"ConvLSTM{rank}D")
    layer = kind(draw.one_of(1, 2, 4), window, return_sequences=whole, **options)
    if draw.generation == 2 and draw.chance(0.2):
        layer = draw.layers.Bidirectional(layer, draw.one_of("concat", "sum"))
    return layer(x)


def distributed(draw, x, whole):
    layers, rank = draw.layers, len(x.shape) - 3
    choices = [layers.Dense(draw.width(), "tanh"), layers.BatchNormalization()]
    if rank >= 1:
        choices += [
            getattr(layers, f"Conv{rank}D")(
                draw.width(), 3, draw.one_of(1, 2), "same", activation="relu"
            ),
            getattr(layers, f"Conv{rank}DTranspose")(2, 2, draw.one_of(1, 2), "same"),
            getattr(layers, f"MaxPooling{rank}D")(2, padding="same"),
            getattr(layers, f"GlobalAveragePooling{rank}D")(),
            layers.Flatten(),
        ]
    if rank == 1:
        choices.append(layers.LSTM(3, return_sequences=draw.chance()))
    return layers.TimeDistributed(draw.one_of(*choices))(x)


def _start(draw, length):
    """The first sequence, and a function that draws an input for it with padding in it."""
    batch = 2 if draw.chance(0.15) else None
    kind = draw.one_of("ids", "ids", "masked", "plain", "images")
    shape, dtype, pad = [draw.width()], "float32", draw.one_of(0.0, -1.0)
    if kind == "ids":
        shape, dtype, pad = [], draw.one_of("int32", "int64", "float32"), 0
    elif kind == "images":
        shape = [draw.one_of(3, 5, 6) for _ in range(draw.one_of(1, 2, 2, 3))] + [draw.one_of(1, 3)]
    x = draw.keras.Input([length, *shape], batch_size=batch, dtype=dtype, name="steps")
    draw.tensors.append(x)
    if kind == "ids":
        x = draw.layers.Embedding(_VOCABULARY, draw.width(), mask_zero=draw.chance())(x)
    elif kind == "masked":
        x = draw.layers.Masking(pad)(x)

    def sample(rng, steps):
        size = batch or 1, steps, *shape
        values = rng.integers(0, _VOCABULARY, size) if kind == "ids" else rng.normal(0, 1, size)
        values[rng.random(size[:2]) < 0.35] = pad
        return values.astype(dtype)

    return x, sample


def random_case(seed, generation):
    """A model, its inputs, and conversion options."""
    import tensorflow as tf

    keras = keras_models.keras2() if generation == 2 else keras_models.keras3()
    draw, steps = Draw(random.Random(seed), keras, generation), 1 + seed % 6
    x, sample = _start(draw, None if draw.chance(0.25) else steps)
    outputs = []
    for _ in range(draw.one_of(1, 2, 2, 3)):
        if len(x.shape) == 2:
            x = draw.layers.RepeatVector(3)(x)
        main = recurrent if len(x.shape) == 3 else conv_lstm
        make = draw.one_of(main, main, distributed)
        x, *others = tf.nest.flatten(make(draw, x, make is conv_lstm or draw.chance(0.7)))
        # An initial state that reaches no output would show as one.
        outputs += [other for other in others if draw.chance(0.6) or draw.tensors[1:]]
    model = keras.Model(draw.tensors, [x, *outputs])
    rng = np.random.default_rng(seed)
    first = sample(rng, steps)
    states = [rng.normal(0, 1, (len(first), t.shape[1])).astype("f") for t in draw.tensors[1:]]
    return model, [first, *states], random_options(draw.rng)


def _verdict(if_right, model, inputs, **options):
    try:
        keras_models.check(model, inputs=inputs, **options)
    except nnconv.UnsupportedError as error:
        if "axes, and ncnn's tensors have at most 4" not in str(error):
            raise
        return "too many axes"
    return if_right


def check_case(seed, generation, **options):
    """Gives the verdict, unless the result is wrong or refused for no good reason."""
    model, inputs, chosen = random_case(seed, generation)
    options = {"suffix": ".h5" if generation == 2 else ".keras", **chosen, **options}
    try:
        return _verdict("right", model, inputs, **options)
    except nnconv.UnsupportedError as error:
        if "--input-shape" not in str(error):
            raise
    shapes = {"steps": inputs[0].shape}
    return _verdict("right with a fixed length", model, inputs, input_shapes=shapes, **options)
