"""Edit scripts that name the parts of a sound model of any format."""

import base64
import io
import json

import numpy as np
import onnx

import nnconv
from nnconv.edit.apply import OPERATIONS
from tests.fuzz.harness import SCRIPT
from tests.fuzz.mutations import change_tree, damaged
from tests.support.random_edits import random_edit

_KINDS = [schema.name for schema in sorted(onnx.defs.get_all_schemas(), key=lambda s: s.name)]
_LENT = {
    "attributes": {"axis": 1, "perm": [1, 0], "to": 7},
    "outputs": ["a", "b"],
    "domain": "mine",
    "dtype": "int64",
    "shape": [1, "n"],
    "file": "values.npy",
    "type": "Split",
}


def write_input(rng, seeds, folder):
    seed = rng.choice(seeds)
    source = seed / "a.param" if (seed / "a.param").exists() else seed
    graph = nnconv.load(source)
    operations = [*sorted(OPERATIONS), *["set_attribute", "add_node", "delete", "set_weight"] * 2]
    count = rng.choice([1, 1, 2, 2, 3, 4])
    edits = [random_edit(rng, graph, op) for op in rng.choices(operations, k=count)]
    for edit in edits:
        if edit["op"] == "add_node" and rng.random() < 0.5:
            edit["type"] = rng.choice(_KINDS)
        if edit["op"] == "set_attribute" and source.suffix == ".param":
            edit["name"] = str(rng.randrange(12))
    for edit in edits:
        if "values" in edit and rng.random() < 0.4:
            _store_values(rng, edit, folder)
    script = json.loads(json.dumps({"format_version": 1, "edits": edits}))
    if rng.random() < 0.5:
        is_whole = rng.random() < 0.1
        tree = script if is_whole else rng.choice(script["edits"])
        change_tree(rng, tree, _LENT, lambda key: key == "op" and not is_whole)
    text = json.dumps(script).encode()
    (folder / SCRIPT).write_bytes(damaged(rng, text) if rng.random() < 0.03 else text)
    return source


def _store_values(rng, edit, folder):
    dtype = rng.choice(["f4", "f4", "f8", ">f4", "f2", "i8", "u1", "?", "c8", "U1", "g"])
    np.save(stored := io.BytesIO(), np.array(edit.pop("values")).astype(dtype))
    data = damaged(rng, stored.getvalue()) if rng.random() < 0.5 else stored.getvalue()
    (folder / "values.npy").write_bytes(data)
    edit |= rng.choice([{"file": "values.npy"}, {"npy": base64.b64encode(data).decode()}])
