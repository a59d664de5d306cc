"""Options that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from nnconv import formats

if TYPE_CHECKING:
    from nnconv.formats.interface import Format
    from nnconv.ir import Graph


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE_OR_MODULE",
        help="load custom passes, layer rules and formats",
    )


def add_traceback_option(parser: argparse.ArgumentParser) -> None:
    """For the commands in which -v has no other meaning."""
    parser.add_argument("-v", "--verbose", action="store_true", help="show a plug-in's traceback")


def load_plugins(plugins: Iterable[str]) -> None:
    for plugin in plugins:
        from nnconv.api import load_plugin

        load_plugin(plugin)


def chosen_target(parser: argparse.ArgumentParser, given: str) -> Format:
    """What `--to` names, by name or suffix. Plug-ins have to be loaded first."""
    for format in formats.every_format():
        if format.target and given in (format.name, format.suffixes[0].removeprefix(".")):
            return format
    known = ", ".join(format.name for format in formats.targets())
    return parser.error(f"argument --to: invalid choice: {given!r} (choose from {known})")


def add_source_options(parser: argparse.ArgumentParser, cuts: bool = True) -> None:
    """Commands that edit have no `cuts`, since they make those as edits."""
    add_plugin_option(parser)
    group = parser.add_argument_group("reading the source")
    if cuts:
        _add_cut_options(group)
    else:
        parser.set_defaults(input_shape=[], inputs=[], outputs=[])
    add = group.add_argument
    add("--architecture", metavar="FILE.json", help="the Keras model that weights belong to")
    add("--keras-backend", choices=("tensorflow", "theano"), help="what trained an old model")
    add("--no-preprocessing", action="store_true", help="leave out Espresso's pixel scaling")


def _add_cut_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--input-shape",
        action="append",
        default=[],
        type=input_shape,
        metavar="NAME=1,224,224,3",
        help="fix free sizes or resize an Espresso model, in the source's layout",
    )
    for side in ("inputs", "outputs"):
        text = f"cut the model: the tensors or layers that become its {side}, by name or pattern"
        add(f"--{side}", action="append", default=[], metavar="A,B", help=text)


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `load`."""
    return {
        "inputs": args.inputs,
        "outputs": args.outputs,
        "input_shapes": dict(args.input_shape),
        "architecture": args.architecture,
        "keras_backend": args.keras_backend,
        "preprocessing": not args.no_preprocessing,
    }


def load_source(args: argparse.Namespace, path: str, without_data: bool = False) -> Graph:
    from nnconv.api import load

    return load(path, without_data=without_data, **reading_options(args))


def add_check_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running models").add_argument
    add("--data", metavar="PATH", help="inputs for the source: .npy, .npz or a folder of images")
    add("--seed", type=count, default=0, metavar="N", help="for made-up inputs")
    add("--tolerance", type=float, metavar="X", help="the largest error; by default 1e-3")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="when a run counts as hung")
    add("--no-framework", action="store_true", help="do not load the source in Keras")


def add_pixel_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mean", type=numbers, metavar="R,G,B", help="build in (pixel - mean) / std")
    add("--std", type=numbers, metavar="R,G,B", help="in the units of pixels, from 0 to 255")
    add("--bgr", action="store_true", help="the source takes blue first; the result takes RGB")


def apply_weights_and_pixels(args: argparse.Namespace) -> None:
    """Add the passes that those options stand for, and say how `--data` is prepared."""
    from nnconv.api.shorthands import BOTH_KINDS, pixels_of, prepared_data, with_shorthands
    from nnconv.errors import OptionError

    if args.weights and args.int8:
        raise OptionError(BOTH_KINDS)
    args.pixels = pixels_of(args.mean, args.std, args.bgr)
    if args.pixels or args.weights:
        passes = "default" if args.passes is None else args.passes
        args.passes = ",".join(with_shorthands(passes, args.pixels, args.weights))
    if args.pixels and args.data is not None:
        args.data = prepared_data(args.data, args.pixels)


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def add_half_tolerance(parser: argparse.ArgumentParser) -> None:
    text = "for ncnn on a simulated phone; by default 0.05, and inf skips that check"
    parser.add_argument("--half-tolerance", type=float, metavar="X", help=text)


def input_shape(text: str) -> tuple[str, list[int | None]]:
    """NAME=1,224,224,3, where a size that is not a number stays as it is."""
    name, _, sizes = text.rpartition("=")
    try:
        kept = ("?", "-1", "none", "n")
        return name, [None if s.strip().lower() in kept else int(s) for s in sizes.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=1,224,224,3") from None


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
