"""ncnn: the words of a .param file, and the bytes of both files."""

import shutil

from tests.fuzz.mutations import FLOATS, TEXTS, damage_file, integer, integers, repeats, resized

_EXPRESSIONS = ['"0w,-1"', '"*(0w,0h),1c"', '"/(0w,0)"', '"+("', '"9w"', '"pow(99,0w)"', '""']


def write_input(rng, seeds, folder):
    source = shutil.copytree(rng.choice(seeds), folder / "model") / "a.param"
    if rng.random() < 0.15:
        damage_file(rng, rng.choice([source, source.with_suffix(".bin")]))
        return source
    layers, lent = _layers(source), _layers(rng.choice(seeds) / "a.param")
    blobs = [blob for _, _, inputs, outputs, _ in layers for blob in inputs + outputs]
    for _ in repeats(rng):
        layer = rng.choice(layers)
        match rng.randrange(14):
            case 0:
                layer[0], layer[4] = rng.choice(lent)[::4]
            case 1:
                layer[rng.randrange(2)] = rng.choice([rng.choice(lent)[0], rng.choice(TEXTS)])
            case 2:
                side = rng.choice([2, 3])
                others = rng.choices(blobs, k=len(layer[side]))
                layer[side] = rng.choice([resized(rng, layer[side], blobs[0]), others])
            case 3:
                layers = resized(rng, layers, None) or layers
            case _:
                _change_params(rng, layer[4])
    lines = ["7767517", f"{len(layers)} {sum(len(layer[3]) for layer in layers)}"]
    for kind, name, inputs, outputs, params in layers:
        words = [kind, name, len(inputs), len(outputs), *inputs, *outputs]
        lines.append(" ".join([*map(str, words), *[f"{k}={v}" for k, v in params.items()]]))
    source.write_text("\n".join(lines) + "\n", "utf-8")
    return source


def _layers(path):
    layers = []
    for line in path.read_text().splitlines()[2:]:
        kind, name, reads, writes, *rest = line.split()
        reads, blobs = int(reads), int(reads) + int(writes)
        params = {int(key): text for key, text in (word.split("=") for word in rest[blobs:])}
        layers.append([kind, name, rest[:reads], rest[reads:blobs], params])
    return layers


def _change_params(rng, params):
    spare = rng.choice([rng.randrange(8), rng.randrange(8), rng.randrange(32)])
    key = rng.choice([*params, *params, spare, spare, -23300 - spare])
    old = params.pop(key, "1")
    numbers = [int(word) for word in old.split(",") if word.lstrip("-").isdecimal()]
    if rng.random() < 0.1:
        return
    if key < 0:
        items = integers(rng, numbers[1:], 32) if rng.random() < 0.8 else rng.choices(FLOATS, k=2)
        params[key] = ",".join(map(str, [len(items), *items]))
    elif old.startswith('"') or rng.random() < 0.03:
        params[key] = rng.choice(_EXPRESSIONS)
    elif not numbers or rng.random() < 0.1:
        params[key] = f"{rng.choice(FLOATS):e}"
    else:
        params[key] = str(rng.choice([integer(rng, numbers[0], 32)] * 9 + [-233, -234]))
