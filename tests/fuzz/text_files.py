"""The IR as text: damaged bytes, and well-formed lines with other ops, operands and attributes."""

import ast
import re
import shutil

from nnconv import formats, ops
from tests.fuzz.harness import SUFFIX
from tests.fuzz.mutations import FLOATS, TEXTS, damage_file, integer, repeats, resized

_OTHERS = [
    *["None", "True", "...", "()", "[]", "{}", "[[]]", "b'x'", "inf", "nan", "int64", "float16"],
    *["Any[...]", "float32[0]", "bool[2]", "n", "size('m', low=0)", "unknown(0)", "Relu()"],
    *["random(2, 3)", "weight(float32[40])", "int64([0, -1])", "Ratio(1, 2)"],
]
_MARKS = ["layer()", "layer('a', 'b', 3)", "position(-1)", "label('a', (1, 0))", "as_typed()"]


def write_input(rng, seeds, folder):
    source = shutil.copytree(rng.choice(seeds), folder / "model") / "a.nnir"
    if target := re.match(r"model\(version=1, target='(\w+)'", source.read_text()):
        (folder / SUFFIX).write_text(formats.target_format(target[1]).suffixes[0])
    if rng.random() < 0.1:
        damage_file(rng, rng.choice(sorted(source.parent.iterdir())))
        return source
    tree = ast.parse(source.read_text())
    donor = ast.parse((rng.choice(seeds) / "a.nnir").read_text())
    if rng.random() < 0.6:
        tree = _WithoutTypes().visit(tree)
    for _ in repeats(rng):
        _change(rng, tree, donor)
    source.write_text(ast.unparse(ast.fix_missing_locations(tree)))
    return source


class _WithoutTypes(ast.NodeTransformer):
    """The types that a dump states would refuse most changes before any pass saw them."""

    def visit_AnnAssign(self, line):
        if line.value is None or ast.unparse(line.value).startswith(("Input(", "onnx", "ncnn")):
            return line
        return ast.Assign([line.target], line.value)


def _expression(text):
    return ast.parse(text, mode="eval").body


def _all(tree, kind):
    return [part for part in ast.walk(tree) if isinstance(part, kind)]


def _change(rng, tree, donor):
    line = rng.choice(tree.body) if tree.body else tree
    calls, numbers = _all(line, ast.Call), _all(line, ast.Constant)
    lists = _all(line, ast.Tuple | ast.List)
    match rng.randrange(12):
        case 0:
            tree.body = resized(rng, tree.body, rng.choice(donor.body))
        case 1 if calls:
            rng.choice(calls).func = ast.Name(rng.choice(sorted(ops.CORE_OPS)))
        case 2 if calls:
            call = rng.choice(calls)
            call.args = resized(rng, call.args, ast.Constant(1))
        case 3 if calls:
            call = rng.choice(calls)
            lent = rng.choice([*_all(donor, ast.keyword), ast.keyword("axis", ast.Constant(1))])
            call.keywords = rng.choice([call.keywords[1:], [*call.keywords, lent]])
        case 4 if lists:
            items = rng.choice(lists)
            items.elts = resized(rng, items.elts, ast.Constant(1))
        case 5 if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            line.value = ast.BinOp(line.value, ast.MatMult(), _expression(rng.choice(_MARKS)))
        case 6 | 7 | 8 if numbers:
            constant = rng.choice(numbers)
            constant.value = _other_constant(rng, constant.value)
        case _:
            _replace_expression(rng, line, _all(rng.choice([tree, tree, donor]), ast.expr))


def _other_constant(rng, old):
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return integer(rng, old)
    return rng.choice(FLOATS if isinstance(old, float) else TEXTS)


def _replace_expression(rng, line, lent):
    lent_text = ast.unparse(rng.choice(lent)) if lent else "0"
    new = _expression(rng.choice([lent_text, rng.choice(_OTHERS)]))
    keywords = _all(line, ast.keyword)
    lists = [call.args for call in _all(line, ast.Call) if call.args]
    lists += [items.elts for items in _all(line, ast.Tuple | ast.List) if items.elts]
    if keywords and (not lists or rng.random() < 0.5):
        rng.choice(keywords).value = new
    elif lists:
        items = rng.choice(lists)
        items[rng.randrange(len(items))] = new
