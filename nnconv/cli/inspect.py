"""`nnconv inspect`"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from nnconv.cli.arrays import save_arrays, show_array
from nnconv.cli.options import add_source_options, add_traceback_option, load_plugins, load_source
from nnconv.cli.summary import print_notes
from nnconv.cli.tables import table
from nnconv.cli.vocabulary import save_vocabulary
from nnconv.errors import printable
from nnconv.inspection.layer import read_layer
from nnconv.inspection.summary import Count, Inspection, TargetInfo, TensorInfo, inspect
from nnconv.ir import Graph
from nnconv.rewrite.refusals import by_cause

_MAX_ATTRIBUTE_LENGTH = 400
_MAX_FORMULA = 48


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nnconv inspect", description="List a model's layers, and what it converts to."
    )
    parser.add_argument("model", metavar="MODEL")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--json", action="store_true", help="print JSON, for scripts")
    view.add_argument("--layer", metavar="NAME", help="show one layer's attributes and weights")
    parser.add_argument("--save", type=Path, metavar="FILE", help="save its weights or vocabulary")
    add_source_options(parser)
    add_traceback_option(parser)
    args = parser.parse_intermixed_args(arguments)
    if args.save and args.layer is None:
        parser.error("--save needs --layer NAME")
    load_plugins(args.plugin)
    graph = load_source(args, args.model)
    if args.layer is not None:
        _show_layer(graph, args.layer, args.save)
    elif args.json:
        print(inspect(graph).to_json())
    else:
        _show(inspect(graph))
    return 0


def _show(model: Inspection) -> None:
    print(printable(f"{model.path}: {model.format}"))
    ports = [("input", x.name, _type(x)) for x in model.inputs]
    ports += [("output", x.name, _type(x)) for x in model.outputs]
    print(table(ports, "<<<"), end="\n\n")
    rows = [("layer", "kind", "output shape", "parameters", "multiply-adds")]
    for layer in model.layers:
        shapes = " ".join(map(_shape, layer.outputs))
        counts = _number(layer.parameters), _number(layer.multiply_adds)
        rows.append((layer.name, layer.kind + ("*" if layer.quantised else ""), shapes, *counts))
    layers = f"{len(model.layers):,} layer" + ("" if len(model.layers) == 1 else "s")
    rows.append(("total", layers, "", _number(model.parameters), _number(model.multiply_adds)))
    print(table(rows, "<<<>>"))
    if count := sum(layer.quantised is not None for layer in model.layers):
        print(f"* is quantised: {count:,} of {layers}.")
    if sum(layer.parameters for layer in model.layers) > model.parameters:
        print("Shared weights count once in the total.")
    if any(layer.multiply_adds is None for layer in model.layers):
        print("? is unknown, and is left out of the total.")
    print()
    for name, target in model.targets.items():
        same = next(other for other, found in model.targets.items() if found == target)
        if target.converts:
            print(f"converts to {name}")
        elif same != name:
            print(f"does not convert to {name}, for the same reasons as {same}")
        else:
            print(printable(f"does not convert to {name}: {_verdict(target)}"))
    print_notes(model.notes)


def _verdict(target: TargetInfo) -> str:
    if target.reason:
        return " ".join(line.strip() for line in target.reason.split("\n")[:2])
    first, *others = by_cause(target.blockers)
    causes = [*dict.fromkeys((problem.kind, problem.reason) for problem in target.blockers)]
    kinds = ", ".join(dict.fromkeys(kind for kind, _ in causes[1:]))
    return f"{first}; converting lists {len(others)} more, in {kinds}" if others else first


def _show_layer(graph: Graph, name: str, save: Path | None) -> None:
    layer = read_layer(graph, name)
    if save and "vocabulary" in layer.attributes:
        save_vocabulary(layer.attributes["vocabulary"], save, graph.info.files)
    elif save:
        save_arrays(layer.weights, save, graph.info.files)
    print(printable(f"{layer.name} ({layer.kind})"))
    for key, value in layer.attributes.items():
        text = repr(value)
        more = "..." if len(text) > _MAX_ATTRIBUTE_LENGTH else ""
        print(printable(f"  {key} = {text[:_MAX_ATTRIBUTE_LENGTH]}{more}"))
    for role, array in layer.weights.items():
        show_array(role, array)
    if not layer.weights:
        print("It has no weights.")
    if save:
        print(f"wrote {save}")


def _shape(tensor: TensorInfo) -> str:
    return "?" if tensor.shape is None else f"[{', '.join(map(_size, tensor.shape))}]"


def _type(tensor: TensorInfo) -> str:
    return (tensor.dtype or "") + _shape(tensor)


def _number(count: Count | None) -> str:
    return f"{count:,}" if isinstance(count, int) else _size(count or "?")


def _size(size: Count) -> str:
    """--json has whole formulas, and tells sizes that depend on the data apart."""
    text = "?" if "?" in str(size) else str(size)
    return text if len(text) <= _MAX_FORMULA else f"{text[:_MAX_FORMULA]}..."
