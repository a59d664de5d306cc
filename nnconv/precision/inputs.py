"""Likely inputs. A model's first layers are made to bring them to a size of about 1."""

from __future__ import annotations

from math import prod

import numpy as np

from nnconv import ops
from nnconv.ir import Node, Trait, Value
from nnconv.precision.miniature import SAMPLES, Sizes, corner, fitted, noise, shrunk, sizes_of
from nnconv.tensor.half import Array

_SPREAD = 0.7
"""Between that of standardised inputs and that of inputs from 0 to 1."""
_OCTAVES = 5
_MAX_STEPS = 8
_MAX_PLACES = 2**10
_MAX_FEATURES = 2**14
_WEIGHTS_READ = (128, 2**12)
_USUAL_GAIN = 1 / 8
"""A first layer that shrinks its input more than this expects a large one."""


def likely_input(value: Value, seed: int) -> Array:
    sizes, steps = sizes_of(value), _first_steps(value)
    held = _held(sizes, steps)
    texture = _texture(held, seed)
    if (choices := _compared_with(steps)) is not None:
        return choices[np.arange(texture.size) * 37 % choices.size].reshape(held)
    if value.type.dtype is not None and value.dtype.kind != "f" and not _is_measure(steps):
        return (np.arange(texture.size) % 4 < 3).astype(np.float32).reshape(held)  # as a mask is
    x = unstandardised(value, texture * _SPREAD)
    is_raw = value.type.dtype == np.uint8 or (x.mean() > -8 and 16 < max(x.std(), x.mean()) < 256)
    return np.clip(120 + 60 * texture, 0, 255) if is_raw and is_picture(sizes) else x


def unstandardised(value: Value, x: Array) -> Array:
    """The input that the model's first layers turn into numbers like `x`."""
    with np.errstate(all="ignore"):
        for node in reversed(_first_steps(value)):
            x = _undone(node, x, sizes_of(value))
    return np.nan_to_num(x, posinf=0, neginf=0)


def is_picture(sizes: Sizes) -> bool:
    return len(sizes) > 3 and min(sizes[-3], sizes[-1]) <= 4


def _first_steps(value: Value) -> list[Node]:
    """The layers up to the first with weights, as long as each reads nothing else of the input."""
    steps: list[Node] = []
    while len(steps) < _MAX_STEPS and value.uses:
        node = next((user for user in value.users if is_weighted(user)), value.users[0])
        is_affine = node.op in (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.BatchNorm, ops.Cast)
        is_move = node.op in (ops.Reshape, ops.Transpose, ops.Identity, ops.Pad)
        is_alone = sum(x.const is None for x in node.inputs) == 1
        if is_weighted(node):
            return [*steps, node]
        if not (is_alone and (is_affine or is_move)):
            break
        steps.append(node)
        value = node.output
    return steps


def is_weighted(node: Node) -> bool:
    op = ops.steps_of(node)[0].op
    return (Trait.WEIGHTED in op.traits or op is ops.Gemm) and node.inputs[1].const is not None


def _is_measure(steps: list[Node]) -> bool:
    """Whether integers are pixels or the like."""
    return any(map(is_weighted, steps))


def _compared_with(steps: list[Node]) -> Array | None:
    """The classes of a one-hot code, which is expanded into a difference from all of them."""
    for node in steps:
        grows = prod(sizes_of(node.output)) > prod(sizes_of(node.inputs[0]))
        if node.op is ops.Sub and grows and (classes := node.inputs[1].const) is not None:
            return corner(classes, shrunk(classes.shape, _MAX_PLACES)).ravel()
    return None


def _held(sizes: Sizes, steps: list[Node]) -> Sizes:
    """An image has room for a large first kernel. Anything else has whole rows."""
    if not sizes:
        return ()
    is_image = any(Trait.IMAGE in ops.steps_of(node)[0].op.traits for node in steps)
    if is_image and sizes[1:] and sizes[1] <= sizes[-1]:
        channels = min(sizes[1], _MAX_FEATURES)
        return (1, channels, *shrunk(sizes[2:], max(3 * _MAX_PLACES // channels, SAMPLES)))
    width = min(sizes[-1], _MAX_FEATURES)
    return (*shrunk(sizes[:-1], max(3 * _MAX_PLACES // width, SAMPLES)), width)


def _texture(sizes: Sizes, seed: int) -> Array:
    """A picture or a signal has detail on every scale, much of which its channels share."""
    if len(sizes) < 3 or sizes[1] > 4:
        return noise(sizes, seed)
    x = np.zeros(sizes, np.float32)
    for octave in range(_OCTAVES):
        coarse = [(size >> octave) + 1 for size in sizes[2:]]
        places = np.ix_(*[np.arange(size) >> octave for size in sizes[2:]])
        for channels, weight in ((1, 1), (sizes[1], 0.5)):
            seed += 1
            x += weight * np.stack([plane[places] for plane in noise((channels, *coarse), seed)])
    return (x - x.mean()) / max(x.std(), 1e-3)


def _gain_after(layer: Node) -> float:
    """That of a norm or a scale that was not folded into the layer."""
    for user in layer.output.users:
        if user.op in (ops.BatchNorm, ops.Mul) and (scale := user.inputs[1].const) is not None:
            return float(np.median(np.abs(corner(scale, shrunk(scale.shape, _MAX_PLACES)))))
    return 1


def _undone(node: Node, y: Array, sizes: Sizes) -> Array:
    """An input for which a step gives `y`."""
    constants = [x.const for x in node.inputs if x.const is not None]
    if not constants or not all(k.size for k in constants):
        return y
    if is_weighted(node):
        weight = constants[0]
        rows = corner(weight, _WEIGHTS_READ)
        gains = np.sqrt(np.square(rows).mean(0) * prod(weight.shape[1:]))
        gains *= _gain_after(node)
        if rows.ndim > 2 or y.shape[-1:] != gains.shape:
            gains = np.sqrt(np.square(gains).mean())
        return y / np.where((gains > 0) & (gains < _USUAL_GAIN), gains, 1)

    def along(k: Array) -> Array:
        """A constant's axis is the input's axis of the same size, wherever a move has put it."""
        if k.size == 1 or k.size not in sizes:
            return k.mean()
        axis = max(i for i, size in enumerate(sizes) if size == k.size)
        return fitted(k.ravel(), [y.shape[axis]]).reshape(-1, *[1] * (y.ndim - 1 - axis))

    k, *shift = (along(corner(k, shrunk(k.shape, _MAX_FEATURES))) for k in constants)
    is_first = node.inputs[0].const is None
    if node.op is ops.BatchNorm:
        return (y - shift[0]) / k if shift else y
    if node.op is ops.Add:
        return y - k
    if node.op is ops.Sub:
        return y + k if is_first else k - y
    return y / k if node.op is ops.Mul else y * k if is_first else y
