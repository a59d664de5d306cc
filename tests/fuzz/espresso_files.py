"""Espresso: the net and shape JSON, the table of weights, and LZFSE."""

import json
import shutil
import struct

import lzfse

from tests.fuzz.mutations import change_tree, changed_json, damage_file, damaged, integer

NET, SHAPE, WEIGHTS = (f"model.espresso.{part}" for part in ("net", "shape", "weights"))


def write_input(rng, seeds, folder):
    source, donor = shutil.copytree(rng.choice(seeds), folder / "model"), rng.choice(seeds)
    draw = rng.random()
    if draw < 0.55:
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
    layer, is_loose = rng.choice(net["layers"]), rng.random() < 0.5
    if is_loose:  # recorded shapes would refuse most changes before the passes see them
        shapes = json.loads((source / SHAPE).read_text())
        for top in [top for each in net["layers"] for top in each["top"].split(",")]:
            shapes["layer_shapes"].pop(top, None)
        (source / SHAPE).write_text(json.dumps(shapes))
    links = ("name", "top", "bottom", "weights") if rng.random() < 0.8 else ()
    change_tree(rng, layer, lent["layers"], lambda key: key in links)
    (source / NET).write_text(json.dumps(net))
