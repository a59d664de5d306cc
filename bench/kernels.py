"""Times the gather kernel alone, on one thread, against NumPy."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.tables import print_table
from nnconv.tensor._kernels import HAS_SIMD, gather

Array = NDArray[Any]
Rivals = dict[str, Callable[[], object]]

ELEMENTS = 2**25
BLOCKS = (32, 64, 128, 256)
TRANSPOSES = {
    (25088, 4096): (1, 0),
    (4096, 4096): (1, 0),
    (5001, 3003): (1, 0),
    (3, 3, 512, 512): (3, 2, 0, 1),
    (3, 3, 1024, 2048): (3, 2, 0, 1),
}


def blocked_copy(source: Array, out: Array, block: int) -> None:
    """Copy in tiles over the two leading axes, which are the long ones of a transposed weight."""
    for row, column in product(*(range(0, size, block) for size in out.shape[:2])):
        tile = np.s_[row : row + block, column : column + block]
        out[tile] = source[tile]


def _seconds(contenders: list[Callable[[], object]], runs: int) -> list[float]:
    """Medians over turns, less the first, which maps the pages."""
    times: list[list[float]] = [[] for _ in contenders]
    for _, (contender, own) in product(range(runs + 1), zip(contenders, times)):
        start = perf_counter()
        contender()
        own.append(perf_counter() - start)
    return [median(own[1:]) for own in times]


def _row(job: str, ours: float, rival: str, theirs: float) -> list[str]:
    return [job, f"{ours * 1e3:.1f}", rival, f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}x"]


def _race(source: Array, out: Array, rivals: Rivals, runs: int) -> tuple[float, dict[str, float]]:
    gather(source, out)
    assert np.array_equal(out, source.astype(out.dtype)), "the kernel disagrees with NumPy"
    ours, *theirs = _seconds([partial(gather, source, out), *rivals.values()], runs)
    return ours, dict(zip(rivals, theirs))


def _casts(random: np.random.Generator, runs: int) -> Iterator[list[str]]:
    values = random.standard_normal(ELEMENTS, np.float32)
    for stored, wanted in (("float16", "float32"), ("float32", "float16")):
        source, done = values.astype(stored), values.astype(wanted)
        out = np.empty_like(done)
        rivals: Rivals = {
            "`astype`": partial(source.astype, wanted),
            "NumPy's cast into the same buffer": partial(np.copyto, out, source),
            "plain copy of the output": partial(np.copyto, out, done),
        }
        ours, theirs = _race(source, out, rivals, runs)
        for rival, seconds in theirs.items():
            yield _row(f"{stored} to {wanted}, {ELEMENTS >> 20} Mi values", ours, rival, seconds)


def _transposes(random: np.random.Generator, runs: int) -> Iterator[list[str]]:
    for shape, order in TRANSPOSES.items():
        source = random.random(shape, np.float32).transpose(order)
        out = np.empty(source.shape, np.float32)
        rivals: Rivals = {
            f"NumPy in blocks of {block}": partial(blocked_copy, source, out, block)
            for block in BLOCKS
        }
        ours, theirs = _race(source, out, rivals, runs)
        best = min(theirs, key=theirs.__getitem__)
        yield _row(f"transpose {'x'.join(map(str, shape))}", ours, best, theirs[best])


def run(options: Namespace) -> bool:
    random = np.random.default_rng(0)
    print_table(
        f"The kernel alone ({'SIMD' if HAS_SIMD else 'plain C'}, NumPy {np.__version__})",
        ["Job", "nnconv ms", "Against", "ms", "Speed-up"],
        [*_casts(random, options.runs), *_transposes(random, options.runs)],
    )
    return True
