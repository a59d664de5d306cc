"""The table of functions, and how a call finds its entry."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from inspect import CO_VARARGS, unwrap
from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.frontend.rules import Function
from nnconv.ops import Builder

FUNCTIONS: dict[str, Callable[..., Any]] = {}

# A name is a family and a function. Submodules that only repeat their parent's names are dropped.
_PREFIXES = (
    (r"tensorflow\.", "tf."),
    (r"tf\.compat\.v2\.", "tf."),
    (r"tf\.compat\.v1\.", "v1."),
    (r"((tf|v1)\.keras|keras|tf_keras)\.(src\.)?", ""),
    (r"backend\.", "K."),
    (r"numpy\.", "np."),
    (r"(tf|v1)\.(math|nn|linalg|dtypes|manip|__operators__|debugging)\.", r"\1."),
    (r"(ops|np)\.(numpy|nn|math|core|linalg)\.", r"\1."),
)

# The parameters of the table, and what the libraries also call them.
_SYNONYMS = {
    "x": "input inputs input_tensor tensor features logits value values a x1 t images image "
    "params reference input_ xs array variable m tensors indices arr",
    "y": "a b x2",
    "axis": "axes dim dims reduction_indices dimension squeeze_dims",
    "keepdims": "keep_dims",
    "shape": "newshape dims",
    "perm": "axes pattern",
    "repeats": "multiples reps rep n",
    "low": "clip_value_min x_min min_value a_min",
    "high": "clip_value_max x_max max_value a_max",
    "alpha": "negative_slope",
    "pads": "paddings pad_width",
    "depth": "num_classes",
    "dtype": "out_type output_type",
    "kernel": "filters filter",
    "window": "ksize pool_size",
    "dilations": "dilation_rate rate",
}


def function(*names: str) -> Callable[[Function], Function]:
    """Declare `function(build, ...)` for names such as "tf.reduce_mean" or "K,ops,np.mean".

    Its parameters follow the library's order. A keyword-only `generation` gets Keras's version.
    """

    def register(entry: Function) -> Function:
        for name in " ".join(names).split():
            families, _, leaf = name.partition(".")
            FUNCTIONS.update({f"{family}.{leaf}": entry for family in families.split(",")})
        return entry

    return register


def find(name: str) -> Callable[..., Any] | None:
    """TensorFlow 1's functions are TensorFlow 2's unless the table says otherwise."""
    for prefix, replacement in _PREFIXES:
        name = re.sub(f"^{prefix}", replacement, name)
    return FUNCTIONS.get(name) or FUNCTIONS.get(re.sub(r"^v1\.", "tf.", name))


def call(
    build: Builder, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], generation: int
) -> Any:
    entry = find(name)
    if entry is None:
        raise UnsupportedError(f"the function {name} is not supported")
    code = unwrap(entry).__code__
    parameters = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    takes_any_number = code.co_flags & CO_VARARGS
    if len(args) >= code.co_argcount and not takes_any_number:
        if any(arg is not None for arg in args[code.co_argcount - 1 :]):
            raise UnsupportedError(f"{name} is supported with {code.co_argcount - 1} arguments")
        args = args[: code.co_argcount - 1]
    unbound = parameters[min(len(args), code.co_argcount - 1) :]
    options = {"generation": generation} if "generation" in parameters else {}
    for key, value in kwargs.items():
        meant = (own for own in unbound if key in _SYNONYMS.get(own, "").split())
        own = key if key in unbound else next(meant, None)
        if own is None and key != "name" and value is not None and value is not False:
            raise UnsupportedError(f"the argument {key!r} of {name} is not supported")
        if own is not None and (value is not None or own not in options):
            options[own] = value
    return entry(build, *args, **options)
