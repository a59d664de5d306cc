"""The structure of HDF5 files: bytes changed in place, near those that are not zero."""

import re
from functools import cache

import h5py

from tests.fuzz.mutations import integer, repeats

_BULK = re.compile(rb"[^\0]{32,}")
_LAYOUTS = {
    "newest": ({"libver": "latest"}, {}),
    "user-block": ({"userblock_size": 512}, {}),
    "gzip": ({}, {"compression": "gzip", "shuffle": True}),
    "newest-lzf": ({"libver": "latest", "track_order": True}, {"compression": "lzf"}),
}
"""As other tools repack a file: the options of the file, and those of its datasets."""


def write_input(rng, seeds, folder):
    seed = rng.choice(seeds)
    if seed.suffix == ".h5" and (layout := rng.choice([None, None, *_LAYOUTS])):
        seed = _repacked(seed, layout, folder.parent)
    data, places = bytearray(seed.read_bytes()), _structure(seed)
    for _ in repeats(rng):
        at = rng.choice(places) + rng.choice([0, 0, 0, 1, 2, 4])
        size = rng.choice([1, 1, 2, 4, 8])
        other = rng.choice(places) // 8 * 8
        number = integer(rng, data[min(at, len(data) - 1)], 8 * size)
        news = [rng.randbytes(1), number.to_bytes(size, "little", signed=True)]
        new = rng.choice([*news, *news, other.to_bytes(4, "little"), data[other : other + 8]])
        data[at : at + len(new)] = new
    (source := folder / f"model{seed.suffix}").write_bytes(data)
    return source


@cache
def _repacked(seed, layout, folder):
    of_file, of_datasets = _LAYOUTS[layout]
    path = folder / f"{layout}-{seed.name}"
    with h5py.File(seed) as old, h5py.File(path, "w", **of_file) as new:

        def copy(name, item):
            if isinstance(item, h5py.Group):
                new.require_group(name).attrs.update(item.attrs)
            else:
                options = of_datasets if item.shape and item.size else {}
                new.create_dataset(name, data=item[()], track_times=False, **options)

        copy("/", old)
        old.visititems(copy)
    return path


@cache
def _structure(path):
    """Long runs without a zero are weights or JSON."""
    data = _BULK.sub(lambda run: bytes(len(run[0])), path.read_bytes())
    return [at for at, byte in enumerate(data) if byte]
