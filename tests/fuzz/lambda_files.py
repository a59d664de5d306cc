"""The marshalled functions of Lambda layers, from every version of Python."""

import base64
import json
from pathlib import Path

from tests.fuzz.mutations import change_tree, damaged, repeats
from tests.support.handmade_h5 import layer, write_sequential

_STORED = json.loads(
    (Path(__file__).parents[1] / "formats/keras/lift/lambdas/bytecode.json").read_text()
)
_VERSIONS = [list(functions.values()) for functions in _STORED.values()]


def write_input(rng, seeds, folder):
    (text, defaults, closure), (other, *_) = rng.choices(rng.choice(_VERSIONS), k=2)
    code, draw = base64.b64decode(text), rng.random()
    if draw < 0.4:
        code = damaged(rng, code)
    elif draw < 0.85:
        code = _with_other_steps(rng, code, base64.b64decode(other))
    is_text = rng.random() < 0.1
    text = code.decode("latin-1") if is_text else base64.b64encode(code).decode()
    config = {"function": [text, defaults, closure], "function_type": "lambda", "arguments": {}}
    config = json.loads(json.dumps(config | {"module": "__main__", "output_shape": None}))
    if draw >= 0.85:
        change_tree(rng, config, {"arguments": {"a": [1, 2.0], "k": "a", "n": 2}, "mask": None})
    if rng.random() < 0.2 and isinstance(config.get("function"), list):  # as Keras 3 stores it
        parts = dict(zip(["code", "defaults", "closure"], config["function"]))
        config["function"] = {"class_name": "__lambda__", "config": parts}
    return write_sequential(folder / "model.h5", (4, 6), [layer("Lambda", "f", **config)])


def _steps(code):
    """Where the instructions lie: they are the first run of bytes in a code object."""
    start = next(at for at in range(17, 30, 4) if code[at] & 0x7F == ord("s")) + 5
    return range(start, start + int.from_bytes(code[start - 4 : start], "little"))


def _with_other_steps(rng, code, donor):
    changed = bytearray(code)
    for _ in repeats(rng):
        at = rng.choice([at for at in _steps(code) if code[at] or code[at - 1]])
        changed[at] = rng.choice([rng.randrange(8), donor[rng.choice(_steps(donor))]])
    return bytes(changed)
