"""Single nodes with seeded random options. A maker gives a model and values for its free sizes."""

import numpy as np

from tests.support.onnx_models import ints, node, weights


def pick(rng, *options):
    return options[rng.integers(len(options))]


def numbers(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def image(rng, rank, channels, free):
    space, names = numbers(rng, 8, 12, rank), "DHW"[-rank:]
    shape = [1 if free or rank == 3 else pick(rng, 1, 1, 2), channels, *(names if free else space)]
    return shape, [dict(zip(names, space)), dict(zip(names, [size + 1 for size in space]))]


def window(rng, rank):
    kernel = numbers(rng, 1, 3, rank)
    options = {"kernel_shape": kernel, "strides": numbers(rng, 1, 3, rank)}
    if padding := pick(rng, None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER"):
        return options | {"auto_pad": padding}
    pads = [int(rng.integers(size)) for size in kernel * 2]
    return options | {"pads": pads, "dilations": numbers(rng, 1, pick(rng, 1, 3), rank)}


def pool(rng, free):
    rank, kind = pick(rng, 1, 2, 3), pick(rng, "MaxPool", "AveragePool", "AveragePool", "LpPool")
    shape, sizes = image(rng, rank, pick(rng, 3, 8), free)
    options = window(rng, rank) | {"ceil_mode": pick(rng, 0, 1)}
    if "SAME" in options.get("auto_pad", ""):  # onnxruntime's pads turn negative otherwise
        options["strides"] = list(map(min, options["kernel_shape"], options["strides"]))
    if kind == "AveragePool":
        options["count_include_pad"] = pick(rng, 0, 1)
    return node(kind, shape, opset=22 if kind == "LpPool" else 19, **options), sizes


def convolution(rng, free):
    rank, kind, group = pick(rng, 1, 2, 3), pick(rng, "Conv", "ConvTranspose"), pick(rng, 1, 2, 8)
    shape, sizes = image(rng, rank, 8, free)
    options = window(rng, rank) | {"group": group}
    kernel, strides = [8, 8 // group, *options["kernel_shape"]], options["strides"]
    if kind == "ConvTranspose":
        options["output_padding"] = [int(rng.integers(step)) for step in strides]
        if not free and "pads" not in options and pick(rng, 0, 1):
            options["output_shape"] = [(n - 1) * step + 1 for n, step in zip(shape[2:], strides)]
    weight = kernel if rank < 3 and pick(rng, 0, 1) else weights(*kernel)
    return node(kind, shape, weight, pick(rng, None, [8], weights(8)), **options), sizes


def resize(rng, free):
    rank = pick(rng, 1, 2, 2, 2, 3)
    shape, sizes = image(rng, rank, 3, free)
    mode = pick(rng, "nearest", "linear", "cubic" if rank == 2 and not free else "nearest")
    places = ["asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel"]
    if free:
        places = places[:1] if mode == "nearest" else places[1:]
        options = {"nearest_mode": "floor"}
        scales = [pick(rng, 0.25, 0.5, 1, 2, 3) for _ in range(rank)]
    else:
        places.append("half_pixel_symmetric")
        options = {
            "nearest_mode": pick(rng, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
            "antialias": pick(rng, 0, 0, int(mode != "nearest" and rank > 1)),
            "exclude_outside": pick(rng, 0, int(mode == "cubic")),
            "cubic_coeff_a": pick(rng, -0.75, -0.5),
        }
        scales = [pick(rng, 0.3, 0.5, 0.6, 0.7, 1, 1.5, 1.7, 2, 3) for _ in range(rank)]
    options |= {"mode": mode, "coordinate_transformation_mode": pick(rng, *places)}
    scales = [1, 1, *scales]
    if rank == 2 and mode != "cubic" and pick(rng, 0, 0, 1):
        shape, scales = ([each[axis] for axis in (0, 2, 3, 1)] for each in (shape, scales))
    if free or pick(rng, 0, 1):
        if not free and pick(rng, 0, 0, 1) and mode != "cubic":
            return node("Resize", shape, np.float32(scales), opset=10, mode=mode), sizes
        return node("Resize", shape, None, np.float32(scales), opset=19, **options), sizes
    new = ints(*[int(size * scale) for size, scale in zip(shape, scales)])
    return node("Resize", shape, None, None, new, opset=19, **options), sizes


def recurrent(rng, free):
    kind, gates, functions = pick(rng, ("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    options = {"direction": pick(rng, "forward", "reverse", "bidirectional"), "hidden_size": 4}
    count, batch = 1 + (options["direction"] == "bidirectional"), 1 if free else pick(rng, 1, 3)
    if kind == "GRU":
        options["linear_before_reset"] = 1 if free else pick(rng, 0, 1)

    def sometimes(value):
        return None if free else pick(rng, None, None, value)

    options["clip"] = sometimes(0.7)
    options["activations"] = sometimes(["HardSigmoid", "Softsign", "Tanh"][:functions] * count)
    if options["activations"]:
        options |= {"activation_alpha": [0.3] * count, "activation_beta": [0.4] * count}
    state = [count, batch, 4]
    operands = [
        ["T" if free else 5, batch, 3],
        weights(count, gates * 4, 3),
        weights(count, gates * 4, 4),
        pick(rng, None, weights(count, gates * 8)),
        sometimes(np.int32(numbers(rng, 0, 5, batch))),
        pick(rng, None, state, weights(*state)),
    ]
    if kind == "LSTM":
        operands += [pick(rng, None, state), sometimes(weights(count, 12))]
        options["input_forget"] = sometimes(1)
    return node(kind, *operands, outputs=2 + (kind == "LSTM"), **options), [{"T": 2}, {"T": 7}]


def grid_sample(rng, free):
    rank = pick(rng, 2, 2, 3)
    shape, sizes = image(rng, rank, pick(rng, 3, 8), free)
    mode = pick(rng, "linear", "nearest", "cubic" if rank == 2 else "linear")
    padding = pick(rng, "zeros", "border", "zeros" if mode == "cubic" else "reflection")
    grid = [shape[0], *numbers(rng, 1, 9, rank), rank]
    options = {"mode": mode, "padding_mode": padding, "align_corners": pick(rng, 0, 1)}
    return node("GridSample", shape, grid, opset=20, **options), sizes


MAKERS = [pool, convolution, resize, recurrent, grid_sample]
