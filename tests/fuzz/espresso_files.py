"""Espresso: the net and shape JSON, the table of weights, the preprocessing file and LZFSE."""

import json
import shutil
import struct

import lzfse

from tests.fuzz.harness import SHAPES
from tests.fuzz.mutations import change_tree, changed_json, damage_file, damaged, integer
from tests.support.espresso_files import PARAMETERS

NET, SHAPE, WEIGHTS = (f"model.espresso.{part}" for part in ("net", "shape", "weights"))


def write_input(rng, seeds, folder):
    source, donor = shutil.copytree(rng.choice(seeds), folder / "model"), rng.choice(seeds)
    draw = rng.random()
    if rng.random() < 0.4:
        _resize(rng, source, folder)
    if (source / PARAMETERS).exists() and rng.random() < 0.7:
        damage_file(rng, source / PARAMETERS)
    elif draw < 0.55:
        _change_layers(rng, source, donor)
    elif draw < 0.8:
        name = rng.choice([NET, SHAPE, SHAPE])
        texts = (source / name).read_text(), (donor / name).read_text()
        (source / name).write_text(changed_json(rng, *texts))
    elif draw < 0.92:
        damage_file(rng, source / rng.choice([NET, SHAPE, WEIGHTS, WEIGHTS, WEIGHTS]))
    else:
        path = source / rng.choice([NET, SHAPE])
        # The size of the text decides the kind of LZFSE block.
        plain = path.read_bytes() + b" " * rng.choice([0, 5000, 100_000])
        packed = damaged(rng, lzfse.compress(plain))
        sizes = len(plain) if rng.random() < 0.9 else abs(integer(rng, bits=64)), len(packed)
        path.write_bytes(b"pbze" + struct.pack(">QQQ", 2**20, *sizes) + packed)
    return source


def _change_layers(rng, source, donor):
    net, lent = (json.loads((model / NET).read_text()) for model in (source, donor))
    layer = rng.choice(net["layers"])
    links = ("name", "top", "bottom", "weights") if rng.random() < 0.8 else ()
    change_tree(rng, layer, lent["layers"], lambda key: key in links)
    (source / NET).write_text(json.dumps(net))


def _resize(rng, source, folder):
    """Recorded shapes refuse most changes, but are not checked at other sizes."""
    recorded = json.loads((source / SHAPE).read_text())["layer_shapes"]
    axis, size = rng.choice("nhww"), rng.choice([2, 3, 12, 16, 2**20, 2**31 - 1])
    shapes = {
        name: [(sizes | {axis: size})[key] for key in "nkhw"][-sizes.get("_rank", 4) :]
        for name, sizes in recorded.items()
        if not name.startswith("t")
    }
    (folder / SHAPES).write_text(json.dumps(shapes))
