"""PyTorch's .pt2: the calls, the recorded types and formulas, the tables of weights and the zip."""

import json
import zipfile

from tests.fuzz.harness import SHAPES
from tests.fuzz.mutations import change_tree, damage_file, damaged, integer
from tests.support.pt2_files import CONSTANTS, PROGRAM, WEIGHTS, body_of, members_of, write_archive

_FUNCTIONS = ("Add", "Mul", "Pow", "FloorDiv", "Mod", "Max", "Min", "exec")


def write_input(rng, seeds, folder):
    members, donor = members_of(rng.choice(seeds)), members_of(rng.choice(seeds))
    body, draw = body_of(members), rng.random()
    node = _keep_one_result(rng, members)
    if draw < 0.4:
        links = ("name", "as_name", "kind") if rng.random() < 0.8 else ()
        lent = rng.choice(body_of(donor)["nodes"])
        change_tree(rng, node["inputs"], lent["inputs"], lambda key: key in links)
    elif draw < 0.5:
        node["target"] = rng.choice(body_of(donor)["nodes"])["target"]
    elif draw < 0.6:
        sizes = body["tensor_values"][rng.choice(["x", *body["tensor_values"]])]["sizes"]
        sizes[:1] = [{"as_expr": {"expr_str": _formula(rng, rng.randint(0, 7)), "hint": None}}]
    elif draw < 0.85:
        name = rng.choice([PROGRAM, PROGRAM, WEIGHTS, CONSTANTS])
        change_tree(rng, members[name], donor[name], lambda key: key == "device")
    elif draw < 0.92:
        name = rng.choice([name for name, data in members.items() if isinstance(data, bytes)])
        members[name] = damaged(rng, members[name] or b"0")
    if rng.random() < 0.15:
        shape = [rng.choice([1, 2, 3, 6, 2**20]) for _ in range(rng.randint(2, 4))]
        (folder / SHAPES).write_text(json.dumps({"x": shape}))
    method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    path = write_archive(folder / "model.pt2", members, method)
    if draw >= 0.92:
        damage_file(rng, path)
    return path


def _keep_one_result(rng, members):
    """A seed holds many cases side by side. Gives one of the last nodes of the one that stays."""
    specs = members[PROGRAM]["graph_module"]["signature"]["output_specs"]
    specs[:] = [rng.choice([spec for spec in specs if "user_output" in spec])]
    nodes, result = body_of(members)["nodes"], json.dumps(specs[0]["user_output"]["arg"])
    last = next((at for at, node in enumerate(nodes) if result in json.dumps(node["outputs"])), 0)
    return nodes[max(last - rng.choice([0, 0, 1, 2, 3, 5]), 0)]


def _formula(rng, depth):
    if depth:
        parts = (_formula(rng, rng.randrange(depth)) for _ in range(rng.choice([1, 2, 2, 2, 3])))
        return f"{rng.choice(_FUNCTIONS)}({', '.join(parts)})"
    return rng.choice([f"Integer({integer(rng)})", "Symbol('s77', positive=True)", "Symbol('s53')"])
