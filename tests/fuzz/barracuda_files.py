"""Barracuda: damaged bytes, and well-formed files with other fields, links and datasets."""

import numpy as np

from nnconv.formats.barracuda.file.codes import ACTIVATIONS, LAYERS
from nnconv.formats.barracuda.file.records import parse
from nnconv.tensor import MappedFile
from tests.fuzz.mutations import FLOATS, TEXTS, damaged, integer, integers, repeats, resized
from tests.support.barracuda_files import layer, pack


def write_input(rng, seeds, folder):
    seed, source = rng.choice(seeds), folder / "model.nn"
    data = damaged(rng, seed.read_bytes()) if rng.random() < 0.2 else _changed(rng, seed)
    source.write_bytes(data)
    return source


def _unpacked(name, kind, fields, inputs, datasets):
    fields = fields._asdict()
    activation = ACTIVATIONS[fields.pop("activation")]
    data = {key: tensor.numpy() for key, tensor in datasets}
    return layer(LAYERS[kind], " ".join(inputs), name, data, act=activation, **fields)


def _changed(rng, seed):
    model = parse(MappedFile(seed))
    layers, inputs = [_unpacked(*each) for each in model.layers], dict(model.inputs)
    names = [*inputs, *[each["name"] for each in layers]]
    outputs, memories, version = model.outputs, list(model.memories), model.version
    for _ in repeats(rng):
        match rng.randrange(16):
            case 0 | 1:
                name = rng.choice(list(inputs))
                inputs[name] = integers(rng, inputs[name], 32)
            case 2:
                outputs = rng.choice([resized(rng, outputs, "y"), rng.choices(names, k=2)])
            case 3:
                shape = integers(rng, [1, 1, 1, 4], 32)
                memories.append((shape, rng.choice([*names, "state"]), rng.choice(names)))
            case 4:
                version = rng.randint(16, 20)
            case _:
                _change_layer(rng, rng.choice(layers), names)
    return pack(layers, inputs, outputs, memories, version)


def _change_layer(rng, chosen, names):
    used = [key for key in ("pad", "stride", "pool", "data") if chosen[key]]
    key = rng.choice([*chosen, "kind", "kind", *used * 3])
    old = chosen[key]
    if key in ("kind", "act"):
        chosen[key] = rng.choice([*(LAYERS if key == "kind" else ACTIVATIONS).values(), 99])
    elif key in ("pad", "stride", "pool"):
        chosen[key] = integers(rng, old, 32)
    elif key == "axis":
        chosen[key] = integer(rng, old, 32)
    elif key in ("alpha", "beta"):
        chosen[key] = rng.choice([number for number in FLOATS if number != 1e300])
    elif key == "name":
        chosen[key] = rng.choice(names + TEXTS)
    elif key == "inputs":
        chosen[key] = rng.choice([resized(rng, old, names[0]), rng.choices(names, k=len(old))])
    else:
        name = rng.choice([*old, *old, *old, "spare"])
        array = old.pop(name, None) if rng.random() < 0.1 else old.get(name, np.ones((1, 1, 1, 4)))
        if array is not None:
            old[name] = _changed_array(rng, array)


def _changed_array(rng, array):
    if not array.size or rng.random() < 0.5:
        return np.resize(array, [abs(size) % 9 for size in integers(rng, array.shape)[:5]])
    array = array.copy()
    number = rng.choice([rng.choice(FLOATS), integer(rng)])
    array.flat[rng.randrange(array.size)] = np.inf if number == 1e300 else number
    return array
