"""Random branching Keras models, converted with random options and compared in the runtime.

For a long run: python -m tests.support.random_keras --count 2000 --seed 0
A failure names its seed, and `--count 1 --seed SEED --keep FOLDER` makes that model again.
Check it with TF_ENABLE_ONEDNN_OPTS=0 too: oneDNN gets a rare batched convolution wrong.
"""

import argparse
import random
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nnconv
from tests.support import keras_models, random_feedforward  # noqa: F401
from tests.support.random_layers import MAKERS, Draw

PASSES = (
    *("prune", "fold", "pool-reshape", "fuse", "fuse-batchnorm", "fuse-pad", "fuse-activation"),
    *("layout", "split", "toposort"),
)
_MAX_ELEMENTS = 20_000


class Case(NamedTuple):
    model: Any
    sizes: list[tuple[int, ...]]
    options: dict[str, Any]


class _Growth:
    """Keeps a real array for each tensor at each size, so only layers that run are added."""

    def __init__(self, draw, sizes):
        self.draw, self.sizes, self.samples, self.used = draw, sizes, {}, set()

    def add_input(self, shape, batch):
        import tensorflow as tf

        x = self.draw.keras.Input(shape, batch_size=batch)
        shapes = [keras_models.filled_shape(x.shape, free) for free in self.sizes]
        self._keep(x, list(map(tf.ones, shapes)))
        return x

    def try_layer(self, makers):
        import tensorflow as tf

        draw = self.draw
        x = draw.tensors[-1] if draw.chance(0.65) else draw.one_of(*draw.tensors)
        makers = [m for m in makers if len(x.shape) in m.ranks and draw.generation in m.generations]
        (maker,) = draw.rng.choices(makers, [m.weight for m in makers])
        try:
            made = maker.make(draw, x)
            layer, inputs = made if isinstance(made, tuple) else (made, x)
            y = layer(inputs)
            if hasattr(layer, "dilation_rate"):  # TensorFlow may run a window that does not fit
                for sample in self.samples[id(x)]:
                    if min(layer.compute_output_shape(tuple(sample.shape))) < 1:
                        return False
            samples = [
                layer(tf.nest.map_structure(lambda t, run=run: self.samples[id(t)][run], inputs))
                for run in range(len(self.sizes))
            ]
        except (ValueError, TypeError, IndexError, RuntimeError, tf.errors.OpError):
            return False
        if not all(_is_usable(sample, y) for sample in samples):
            return False
        self.used.update(map(id, tf.nest.flatten(inputs)))
        if inputs is x:
            draw.used_layers.append(layer)
        self._keep(y, samples)
        return True

    def _keep(self, tensor, samples):
        self.draw.tensors.append(tensor)
        self.samples[id(tensor)] = samples


def _is_usable(sample, tensor):
    return (
        0 < np.prod(sample.shape) <= _MAX_ELEMENTS
        and len(sample.shape) == len(tensor.shape)
        and all(size in (None, real) for size, real in zip(tensor.shape, sample.shape))
    )


def random_options(rng):
    passes = rng.choices(PASSES, k=rng.randint(1, 6))
    return {
        "passes": rng.choice(["default", "default", "none", passes, passes]),
        "max_rewrites": rng.choice([None, None, None, rng.randint(0, 8)]),
        "io_layout": rng.choice(["native", "source"]),
    }


def random_case(seed, generation=2, makers=MAKERS):
    rng = random.Random(seed)
    keras = keras_models.keras2() if generation == 2 else keras_models.keras3()
    draw = Draw(rng, keras, generation)
    rank = rng.choice([0, 1, 1, 2, 2, 2, 2, 2, 3])
    space = [rng.randint(3, 12 if rank < 3 else 6) for _ in range(rank)]
    sizes = [()]
    if rank and draw.chance(0.3):
        space = [size if draw.chance(0.2) else None for size in space]
        sizes = [tuple(rng.randint(6, 14) for _ in space) for _ in range(3)]
    batch = rng.choice([2, 3]) if rank < 3 and draw.chance(0.1) else None
    is_first = draw.data_format() == "channels_first"

    growth, inputs = _Growth(draw, sizes), []
    for _ in range(rng.choice([1, 1, 1, 2])):
        shape = [draw.width(), *space] if is_first else [*space, draw.width()]
        inputs.append(growth.add_input(shape, batch))
    for _ in range(rng.randint(2, 12)):
        while not growth.try_layer(makers):
            pass
    outputs = [x for x in draw.tensors if id(x) not in growth.used or draw.chance(0.05)]
    return Case(keras.Model(inputs, outputs), sizes, random_options(rng))


def check_case(case, **options):
    return keras_models.check(
        case.model, sizes=case.sizes, tolerance=1e-3, **case.options | options
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="the first model's seed")
    parser.add_argument("--generation", type=int, choices=(2, 3), default=2)
    parser.add_argument("--suffix", default=".h5")
    parser.add_argument("--target", default=".param")
    parser.add_argument("--keep", type=Path, help="a folder for the models that are not right")
    args = parser.parse_args()
    tally = Counter()
    for seed in range(args.seed, args.seed + args.count):
        case = random_case(seed, args.generation)
        try:
            check_case(case, suffix=args.suffix, target=args.target)
            tally["right"] += 1
        except Exception as error:
            verdict = "refused" if isinstance(error, nnconv.UnsupportedError) else "failed"
            tally[verdict] += 1
            print(f"seed {seed} {verdict}: {error!r} {case.sizes} {case.options}", flush=True)
            if args.keep:
                keras_models.save_model(case.model, args.keep / f"{seed}{args.suffix}")
    print(dict(tally))
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main())
